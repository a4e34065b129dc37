//! What follows a fault: the word to its jobs, the tests, the repairs and the history.

mod bmc;
mod burn_in;
mod fabric;
mod incidents;
mod story;

use serde_json::Value;
use sna_tests::Host;

use crate::support::faults::install_script;
use crate::support::*;

const HOOKS: &str = "/etc/slurm-node-agent/hooks.d";

fn install_test(host: &Host, name: &str, body: &str) {
    install_script(host, &format!("/etc/slurm-node-agent/tests.d/{name}"), body);
}

fn incidents(site: &Site, name: &str) -> Vec<Value> {
    site.kube().json(format!("slurm-node-agent history {name} -o json"))["incidents"]
        .as_array()
        .unwrap()
        .clone()
}

/// Waits until the last incident shows these steps, each as the start of `step: outcome`.
#[track_caller]
fn wait_for_steps(site: &Site, name: &str, steps: &[&str]) -> Value {
    sna_tests::wait_for("the steps of the repair", || {
        let incident = incidents(site, name).pop().unwrap_or_default();
        let tried = incident["tried"].as_array().cloned().unwrap_or_default();
        let shown = tried.iter().map(|it| format!("{}: {}", text(&it["step"]), text(&it["outcome"])));
        let is_same = tried.len() == steps.len() && shown.zip(steps).all(|(it, step)| it.starts_with(step));
        if is_same { Ok(incident) } else { Err(incident.to_string()) }
    })
}
