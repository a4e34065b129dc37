//! What nvml-wrapper has no safe call for, read from `nvidia-smi -q`: a GPU's fabric registration and health,
//! the ids of its MIG instances, and the margin to its temperature limit.

use std::io::Read;
use std::process::{Command, Stdio};

use super::report::{FabricState, MigIds, NvmlFabric, NvmlGpu, RecoveryAction};
use crate::sysfs::field;

const OUTPUT_LIMIT: u64 = 4 << 20;

pub(super) fn run() -> Option<String> {
    // It inherits standard error, by which `query` notices one that outlives the child.
    let mut smi =
        Command::new("nvidia-smi").arg("-q").stdin(Stdio::null()).stdout(Stdio::piped()).spawn().ok()?;
    let mut output = Vec::new();
    let read = smi.stdout.take().map(|stdout| stdout.take(OUTPUT_LIMIT).read_to_end(&mut output));
    // It exits with an error if any GPU is sick, yet still describes the others.
    smi.wait().ok()?;
    read?.ok().map(|_| String::from_utf8_lossy(&output).into_owned())
}

/// Adds what the output of `nvidia-smi -q` says to the GPUs at the same PCI addresses.
pub fn apply(output: &str, gpus: &mut [NvmlGpu]) {
    for (title, body) in sections(output) {
        let Some(address) = title.strip_prefix("GPU ").and_then(|address| address.parse().ok()) else {
            continue;
        };
        let Some(gpu) = gpus.iter_mut().find(|gpu| gpu.pci_address == Some(address)) else { continue };
        gpu.recovery_action = gpu.recovery_action.or(match field(&body, "GPU Recovery Action") {
            Some("Reset" | "GPU Reset" | "Drain and Reset") => Some(RecoveryAction::Reset),
            Some("Reboot" | "Node Reboot") => Some(RecoveryAction::Reboot),
            Some("Drain P2P") => Some(RecoveryAction::DrainPeerTraffic),
            _ => None,
        });
        for (title, body) in sections(&body) {
            match title {
                "Fabric" => gpu.fabric = fabric(&body),
                "Temperature" => gpu.thermal_margin = thermal_margin(&body).or(gpu.thermal_margin),
                "MIG Device" => _ = add_mig_ids(&body, gpu),
                _ => {}
            }
        }
    }
}

fn add_mig_ids(body: &str, gpu: &mut NvmlGpu) -> Option<()> {
    let number = |key| field(body, key)?.parse::<u32>().ok();
    let instance = gpu.mig.as_mut()?.instances.iter_mut().find(|one| Some(one.index) == number("Index"))?;
    let ids = number("GPU Instance ID").zip(number("Compute Instance ID"));
    instance.ids = ids.map(|(gpu_instance, compute_instance)| MigIds { gpu_instance, compute_instance });
    Some(())
}

fn fabric(body: &str) -> Option<NvmlFabric> {
    let get = |key| field(body, key).filter(|value| *value != "N/A");
    let state = match (get("State")?, get("Status")) {
        ("Not Started", _) => FabricState::NotStarted,
        ("In Progress", _) => FabricState::InProgress,
        ("Completed", Some("Success")) => FabricState::Registered,
        ("Completed", Some(status)) => FabricState::Failed(status.to_owned()),
        _ => return None,
    };
    let clique_id = get("CliqueId").or(get("Clique Id")).and_then(|id| id.parse().ok());
    let cluster_uuid = get("ClusterUUID").or(get("Cluster UUID")).map(str::to_owned);
    // Older drivers have no summary.
    let flagged = [("Route Unhealthy", "True", "Unhealthy"), ("Bandwidth", "Degraded", "Limited Capacity")];
    let implied = flagged.iter().find(|(key, bad, _)| get(key) == Some(bad)).map(|(.., summary)| *summary);
    let summary =
        get("Summary").or(implied).filter(|summary| matches!(*summary, "Unhealthy" | "Limited Capacity"));
    Some(NvmlFabric { state, cluster_uuid, clique_id, ill_health: summary.map(str::to_owned) })
}

/// Both figures count down toward the highest operating temperature.
fn thermal_margin(body: &str) -> Option<i64> {
    let degrees = |key| field(body, key)?.strip_suffix(" C")?.parse::<i16>().ok().map(i64::from);
    Some(degrees("GPU T.Limit Temp")? - degrees("GPU Slowdown T.Limit Temp")?)
}

/// Each unindented line, with the lines below it moved one level to the left.
fn sections(text: &str) -> Vec<(&str, String)> {
    let mut sections: Vec<(&str, String)> = Vec::new();
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        match (line.strip_prefix("    "), sections.last_mut()) {
            (Some(inner), Some((_, body))) => body.extend([inner, "\n"]),
            _ => sections.push((line.trim(), String::new())),
        }
    }
    sections
}
