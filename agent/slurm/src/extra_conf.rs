//! A Slinky NodeSet's `extraConf`, as far as it applies to hosts.

use sna_api::bundle::NodeOptions;
use sna_api::names::Feature;
use sna_plan::one_line;

const MAX_BYTES: usize = 16 * 1024;

#[derive(Debug, Default, PartialEq)]
pub struct ExtraConf {
    pub options: NodeOptions,
    /// Keys that describe pods or that a host works out for itself, such as CPUs and Gres.
    pub ignored: Vec<String>,
}

/// Whether `text` is a Slurm topology that needs no quoting.
pub fn is_topology(text: &str) -> bool {
    text.len() <= 256 && text.chars().all(|c| c.is_ascii_alphanumeric() || "._:,-".contains(c))
}

/// Reads whitespace-separated `Key=Value` items, as Slinky does.
pub fn parse(text: &str) -> Result<ExtraConf, String> {
    if text.len() > MAX_BYTES {
        return Err(format!("it is over {MAX_BYTES} bytes"));
    }
    let mut conf = ExtraConf::default();
    for item in encoding_rs::UTF_8.decode(text.as_bytes()).0.split_whitespace() {
        let shown = one_line(item, 80);
        let (key, value) = item.split_once('=').ok_or_else(|| format!("{shown:?} is not Key=Value"))?;
        let number = || value.parse::<u32>().map_err(|_| format!("{shown:?} needs a whole number"));
        let options = &mut conf.options;
        match key.to_ascii_lowercase().as_str() {
            "feature" | "features" => {
                for name in value.trim_matches('"').split(',').filter(|name| !name.is_empty()) {
                    let feature = Feature::try_from(name.to_owned()).map_err(|error| error.to_string())?;
                    options.features.push(feature);
                }
            }
            "weight" => options.weight = Some(number()?),
            "corespeccount" => options.reserved_cores = number()?,
            "memspeclimit" => options.reserved_memory_mib = number()?.into(),
            "realmemory" => options.max_memory_mib = Some(number()?.into()),
            "tmpdisk" => options.tmp_disk_mib = number()?.into(),
            "topology" if is_topology(value) => options.topology = Some(value.to_owned()),
            "topology" => return Err(format!("{shown:?} may hold only letters, digits and . _ : , -")),
            _ => conf.ignored.push(one_line(key, 40)),
        }
    }
    Ok(conf)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn host_options_are_taken_and_the_rest_named() {
        let conf = parse("features=a,b\r\n Feature=c WEIGHT=5 Gres=gpu:8 State=IDLE").unwrap();
        assert_eq!(conf.options.features.iter().map(Feature::as_str).collect::<Vec<_>>(), ["a", "b", "c"]);
        assert_eq!(conf.options.weight, Some(5));
        assert_eq!(conf.ignored, ["Gres", "State"]);
    }

    #[test]
    fn text_that_would_not_stay_text_is_refused() {
        let features = ["Features=a\"b", "Features=$(id)", "Features=50%", "Features=é"];
        for text in features.into_iter().chain(["Weight=x", "Topology=a;b", "word"]) {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
