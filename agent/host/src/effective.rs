//! Each setting that is in force on a host, and where it comes from.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sna_api::Bundle;
use sna_plan::health::{Check, Policy};

use crate::paths::CONFIG_DIR;
use crate::settings::{Settings, snake_case};
use crate::state::{NotJoined, StateFile, StateStore};

/// Every layer adds to these. Any other setting replaces the lower ones.
const ADDED_UP: [&str; 4] = ["node.features", "health.xids", "health.sxids", "health.kernel_rules"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EffectiveSetting {
    pub name: String,
    pub value: Value,
    pub source: String,
}

pub fn settings() -> anyhow::Result<Vec<EffectiveSetting>> {
    let store = StateStore::system();
    let state = store.state()?.ok_or(NotJoined)?;
    let mut layers = vec![("default".to_owned(), defaults())];
    layers.extend(
        store.pool_config()?.map(|pool| (format!("pool {}", state.pool), of_pool(&state, &pool.bundle))),
    );
    if Settings::system().is_ok() {
        for file in Settings::files(Path::new(CONFIG_DIR))? {
            layers.push((file.display().to_string(), json!(Settings::load_file(&file)?)));
        }
    } else {
        layers.push((format!("the last valid files in {CONFIG_DIR}"), json!(state.host.settings)));
    }
    let spec = &state.host.spec;
    layers
        .push(("member".to_owned(), json!({"node": {"features": spec.features, "topology": spec.topology}})));
    // Later edits of these two change nothing.
    layers
        .push(("join".to_owned(), json!({"node": {"name": state.node}, "slurm": {"mode": state.host.mode}})));
    Ok(merge(layers))
}

fn defaults() -> Value {
    let (settings, policy) = (Settings::default(), Policy::default());
    let checks: BTreeMap<_, _> =
        Check::ALL.iter().map(|check| (check.name(), policy.action(*check))).collect();
    json!({
        "host": {"root": settings.root(), "kernel_log": settings.kernel_log()},
        "node": {"offer_gpus": settings.offers_gpus()},
        "reserved": {"cores": 0, "memory_mib": 0},
        "slurm": {"conf_dir": settings.conf_dir()},
        "kubernetes": {"heartbeat_seconds": settings.heartbeat().as_secs()},
        "http": {"listen": settings.listen()},
        "health": {
            "checks": checks,
            "resume_after_outage": policy.resumes_after_outage(),
            "max_clock_skew_seconds": policy.max_clock_skew().as_secs(),
            "interval_seconds": policy.interval().as_secs(),
            "damping_seconds": policy.damping().as_secs(),
            "gpu_timeout_seconds": sna_hardware::nvml::DEADLINE.as_secs(),
            "script_interval_seconds": policy.script_interval().as_secs(),
            "script_timeout_seconds": policy.script_timeout().as_secs(),
        },
    })
}

fn of_pool(state: &StateFile, bundle: &Bundle) -> Value {
    let mut without_files = state.clone();
    without_files.host.settings = Settings::default();
    // A bundle does not say whether the pool has set a zero.
    let (node, unless_zero) = (&bundle.node, |value: u64| Some(value).filter(|value| *value > 0));
    json!({
        "node": {"features": node.features, "weight": node.weight, "topology": node.topology},
        "reserved": {"cores": unless_zero(node.reserved_cores.into()), "memory_mib": unless_zero(node.reserved_memory_mib)},
        "health": without_files.health_policy(Some(bundle)),
        "expect": bundle.expect,
        "gpus": bundle.gpus,
        "tests": bundle.tests,
        "repair": bundle.repair,
        "rollout": bundle.rollout,
    })
}

/// The lowest layer comes first.
fn merge(layers: Vec<(String, Value)>) -> Vec<EffectiveSetting> {
    let mut all = BTreeMap::<String, Vec<EffectiveSetting>>::new();
    for (source, layer) in layers {
        for (name, value) in flatten("", layer) {
            let adds_up = ADDED_UP.contains(&name.as_str());
            if adds_up && value == json!([]) {
                continue;
            }
            let found = all.entry(name.clone()).or_default();
            found.retain(|_| adds_up);
            found.push(EffectiveSetting { name, value, source: source.clone() });
        }
    }
    all.into_values().flatten().collect()
}

fn flatten(name: &str, value: Value) -> Vec<(String, Value)> {
    let below = |key: &str| format!("{name}.{}", snake_case(key)).trim_start_matches('.').to_owned();
    match value {
        Value::Null => Vec::new(),
        Value::Object(fields) => {
            fields.into_iter().flat_map(|(key, value)| flatten(&below(&key), value)).collect()
        }
        value => vec![(name.to_owned(), value)],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_layer_wins_and_features_add_up() {
        let layers = [
            (
                "pool",
                json!({"node": {"features": ["ib"], "weight": 3}, "health": {"mounts": ["/a"], "intervalSeconds": 5}}),
            ),
            ("file", json!({"node": {"features": ["fast"], "weight": null}, "health": {"mounts": []}})),
            ("member", json!({"node": {"features": []}})),
        ];
        let merged = merge(layers.map(|(source, layer)| (source.to_owned(), layer)).into());
        let rows: Vec<_> =
            merged.iter().map(|it| format!("{} {} {}", it.name, it.value, it.source)).collect();
        let expected = [
            "health.interval_seconds 5 pool",
            "health.mounts [] file",
            r#"node.features ["ib"] pool"#,
            r#"node.features ["fast"] file"#,
            "node.weight 3 pool",
        ];
        assert_eq!(rows, expected);
    }
}
