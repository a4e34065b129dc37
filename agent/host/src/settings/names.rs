//! The names of the settings, taken from their types: for the manual, and for mending a typo.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use toml::de::{DeTable, DeValue};

/// The part of a JSON schema that names things.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Schema {
    description: String,
    properties: BTreeMap<String, Schema>,
    items: Option<Box<Schema>>,
}

/// The health settings are shared with the HostPool, which spells them in camel case.
pub fn snake_case(name: &str) -> String {
    let word =
        |c: char| if c.is_ascii_uppercase() { format!("_{}", c.to_ascii_lowercase()) } else { c.to_string() };
    name.replace("MiB", "Mib").chars().map(word).collect()
}

impl Schema {
    fn of<T: JsonSchema>() -> Self {
        let generator =
            SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true).into_generator();
        serde_json::from_value(generator.into_root_schema_for::<T>().to_value()).unwrap_or_default()
    }

    fn fields(&self) -> &BTreeMap<String, Schema> {
        &self.items.as_deref().unwrap_or(self).properties
    }

    /// Every table and setting below this one, by its dotted name.
    fn flatten(&self, prefix: &str) -> Vec<(String, &Schema)> {
        let below = |(name, schema): (&String, _)| {
            let path = format!("{prefix}{}", snake_case(name));
            let inner = Self::flatten(schema, &format!("{path}."));
            std::iter::once((path, schema)).chain(inner)
        };
        self.fields().iter().flat_map(below).collect()
    }

    /// Adds the offset and dotted name of each key that is not a setting.
    fn find_unknown(&self, value: &DeValue, prefix: &str, found: &mut Vec<(usize, String)>) {
        match value {
            DeValue::Array(items) => {
                items.iter().for_each(|item| self.find_unknown(item.get_ref(), prefix, found))
            }
            DeValue::Table(table) if !self.fields().is_empty() => {
                for (key, value) in table {
                    let (name, path) = (key.get_ref(), format!("{prefix}{}", key.get_ref()));
                    match self.fields().iter().find(|(known, _)| *known == name || snake_case(known) == *name)
                    {
                        Some((_, schema)) => schema.find_unknown(value.get_ref(), &format!("{path}."), found),
                        None => found.push((key.span().start, path)),
                    }
                }
            }
            _ => {}
        }
    }
}

/// The offset of the first unknown setting, and a message with the nearest known name.
pub fn first_unknown<T: JsonSchema>(text: &str) -> Option<(usize, String)> {
    let (schema, mut found) = (Schema::of::<T>(), Vec::new());
    schema.find_unknown(&DeValue::Table(DeTable::parse(text).ok()?.into_inner()), "", &mut found);
    let (offset, path) = found.into_iter().min()?;
    let typed: String = snake_case(&path).replace('-', "_").chars().take(80).collect();
    let last = |path: &str| path.rsplit('.').next().unwrap_or_default().to_owned();
    // The last part counts most, so that a right name under the wrong table is found.
    let likeness = |known: &String| {
        2.0 * strsim::jaro_winkler(&last(known), &last(&typed))
            + strsim::normalized_levenshtein(known, &typed) / 2.0
    };
    let known = schema.flatten("").into_iter().map(|(name, _)| name);
    let nearest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b)))?;
    let path = sna_plan::one_line(&path, 60);
    Some((offset, format!("unknown setting `{path}`; the nearest known one is `{nearest}`")))
}

/// The rows of the manual's table. The health settings have a page of their own.
pub fn reference<T: JsonSchema>() -> String {
    let schema = Schema::of::<T>();
    let settings =
        schema.flatten("").into_iter().filter(|(name, _)| name.contains('.') && !name.starts_with("health."));
    settings
        .map(|(name, schema)| format!("| `{name}` | {} |\n", schema.description.replace('\n', " ")))
        .collect()
}
