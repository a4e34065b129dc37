//! The rules themselves.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::imports::Modules;
use crate::source::ItemPath;

/// The crates under `agent/`, each with those that it may depend on.
const CRATES: &[(&str, &[&str])] = &[
    ("plan", &[]),
    ("metrics", &[]),
    ("api", &["plan"]),
    ("hardware", &["plan"]),
    ("health", &["plan", "hardware"]),
    ("slurm", &["plan", "api", "hardware"]),
    ("host", &["plan", "metrics", "api", "hardware", "health", "slurm"]),
    ("burn-in", &["plan", "hardware", "health", "slurm", "host"]),
    ("join", &["plan", "api", "hardware", "slurm", "host"]),
    ("doctor", &["plan", "api", "hardware", "health", "slurm", "host"]),
    ("daemon", &["plan", "metrics", "api", "hardware", "health", "slurm", "host", "join"]),
    ("controller", &["plan", "metrics", "api", "slurm"]),
    (
        "cli",
        &[
            "plan",
            "metrics",
            "api",
            "hardware",
            "health",
            "slurm",
            "host",
            "burn-in",
            "join",
            "doctor",
            "daemon",
            "controller",
        ],
    ),
];

type Imports<'a> = BTreeMap<&'a ItemPath, BTreeSet<ItemPath>>;

/// One sentence for each broken rule in the crates under `agent`.
pub fn violations(agent: &Path) -> anyhow::Result<Vec<String>> {
    let (mut found, mut types) = (Vec::new(), BTreeMap::<String, Vec<String>>::new());
    for folder in std::fs::read_dir(agent)? {
        let folder = folder?;
        let name = folder.file_name().to_string_lossy().into_owned();
        found.extend(stray_dependencies(&name, &std::fs::read_to_string(folder.path().join("Cargo.toml"))?)?);

        let modules = Modules::read(&folder.path().join("src"))?;
        let show = |module: &ItemPath| [std::slice::from_ref(&name), module].concat().join("::");
        let imports = modules.imports();
        for circle in circles(&imports) {
            let step = |from: &ItemPath| {
                let inside = imports.get(from).into_iter().flatten().filter(|to| circle.contains(to));
                format!("\n    {} -> {}", show(from), inside.map(show).collect::<Vec<_>>().join(", "))
            };
            let steps: String = circle.iter().copied().map(step).collect();
            found.push(format!("these files import each other in a circle:{steps}"));
        }
        for (from, to) in imports.iter().flat_map(|(from, all)| all.iter().map(move |to| (*from, to))) {
            found.extend(
                forbidden(&name, from, to)
                    .map(|rule| format!("{} imports {}, but {rule}", show(from), show(to))),
            );
        }
        for (module, file) in &modules.0 {
            file.types
                .iter()
                .for_each(|defined| types.entry(defined.clone()).or_default().push(show(module)));
        }
    }
    for (name, mut places) in types.into_iter().filter(|(_, places)| places.len() > 1) {
        places.sort();
        found.push(format!("the type {name} is defined more than once: in {}", places.join(", ")));
    }
    found.sort();
    Ok(found)
}

fn stray_dependencies(name: &str, manifest: &str) -> anyhow::Result<Vec<String>> {
    let Some((_, allowed)) = CRATES.iter().find(|(known, _)| *known == name) else {
        return Ok(vec![format!("the crate {name} is not part of the layout")]);
    };
    let manifest: toml::Table = manifest.parse()?;
    let dependencies = manifest.get("dependencies").and_then(toml::Value::as_table);
    let ours =
        dependencies.into_iter().flat_map(toml::Table::keys).filter_map(|key| key.strip_prefix("sna-"));
    Ok(ours
        .filter(|other| !allowed.contains(other))
        .map(|other| format!("{name} must not depend on {other}"))
        .collect())
}

/// The rule that an import inside one crate breaks.
fn forbidden(name: &str, from: &ItemPath, to: &ItemPath) -> Option<&'static str> {
    let [from, to] = [from, to].map(|module| module.iter().map(String::as_str).collect::<Vec<_>>());
    match (name, &from[..], &to[..]) {
        ("controller", ["shared", ..], ["reconcilers", ..]) => Some("the shared part imports no reconciler"),
        ("controller", ["reconcilers", one, ..], ["reconcilers", other, ..]) if one != other => {
            Some("no reconciler imports another")
        }
        ("cli", ["args", ..], other) if other.first() != Some(&"args") => Some("arguments import no command"),
        _ => None,
    }
}

fn circles<'a>(imports: &'a Imports) -> BTreeSet<BTreeSet<&'a ItemPath>> {
    let reachable = |start: &'a ItemPath| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(module) = next.pop() {
            next.extend(imports.get(module).into_iter().flatten().filter(|to| seen.insert(*to)));
        }
        seen
    };
    let circle_through = |start: &&'a ItemPath| {
        reachable(start).into_iter().filter(|other| reachable(other).contains(start)).collect::<BTreeSet<_>>()
    };
    imports.keys().map(circle_through).filter(|circle| !circle.is_empty()).collect()
}
