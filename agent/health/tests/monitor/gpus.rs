use std::fs;
use std::process::Command;
use std::sync::Arc;

use serde_json::{Value, json};
use sna_hardware::nvml::{NvmlFailure, NvmlReport};
use sna_health::{Monitor, MonitorSetup};
use sna_plan::health::{Expect, Policy};

use crate::host::*;

const AT: &str = "0000:1b:00.0";

fn set(host: &Host, mut gpu: Value) {
    (gpu["pciAddress"], gpu["minor"], gpu["model"]) = (json!(AT), json!(0), json!("NVIDIA H100"));
    host.nvml(json!({"gpus": [gpu]}));
}

fn host_with(gpu: Value) -> Host {
    let host = Host::new();
    host.plug_gpu(AT, 0);
    set(&host, gpu);
    host
}

/// A monitor whose NVML child always gives `answer`.
fn answering(host: &Host, answer: NvmlReport) -> Monitor {
    let nvml = move || {
        let mut echo = Command::new("echo");
        echo.arg(json!(answer).to_string());
        echo
    };
    Monitor::start(MonitorSetup { nvml: Some(Arc::new(nvml)), ..host.setup() })
}

#[tokio::test]
async fn a_late_device_node_is_waited_for_without_waiting_for_the_interval() {
    let mut host = host_with(json!({}));
    host.policy = Policy { interval_seconds: Some(86_400), damping_seconds: Some(3600), ..Policy::default() };
    host.remove("dev/nvidia0");
    let monitor = host.start_showing(&["drain gpu: GPU 0000:1b:00.0 is waiting for /dev/nvidia0"]).await;
    assert_eq!(report(&monitor).inventory.unwrap().gpus.len(), 1);
    host.write("dev/nvidia0", "");
    until_shows(&monitor, &[]).await;
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    assert!(!maps.contains("libsna_nvml_stand_in"));
}

#[tokio::test]
async fn a_pool_that_expects_no_gpu_is_not_drained_for_one() {
    let mut host = host_with(json!({}));
    host.remove("dev/nvidia0");
    host.expect = Expect { gpus: Some(0), ..Expect::default() };
    assert_shows(&host.start().await, &["report gpu: GPU 0000:1b:00.0 is waiting for /dev/nvidia0"]);
}

#[tokio::test]
async fn a_version_mismatch_drains_and_keeps_the_count() {
    let host = host_with(json!({}));
    let monitor = host.start().await;
    host.nvml(json!({"init": "versionMismatch"}));
    until_shows(&monitor, &["drain gpu: NVIDIA driver has a version mismatch with its libraries"]).await;
    assert_eq!(report(&monitor).inventory.unwrap().gres().len(), 1);
    set(&host, json!({}));
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn a_hung_driver_drains_but_a_missing_library_does_not() {
    for (failure, shown) in [
        (NvmlFailure::TimedOut, "drain gpu: NVIDIA driver did not answer NVML in time"),
        (NvmlFailure::NoLibrary, "report gpu: NVIDIA driver cannot be checked without NVML"),
    ] {
        let host = host_with(json!({}));
        until_shows(&answering(&host, failure.into()), &[shown]).await;
    }
}

#[tokio::test]
async fn nvml_that_has_answered_must_go_on_answering() {
    for answer in [NvmlFailure::NoLibrary.into(), NvmlFailure::NoPermission.into(), NvmlReport::default()] {
        let mut host = host_with(json!({}));
        let monitor = host.start().await;
        host.stop(monitor).await;
        let monitor = answering(&host, answer);
        until(&monitor, |report| report.complete).await;
        let shown = summary(&report(&monitor));
        assert!(matches!(&shown[..], [one] if one.starts_with("drain gpu: ")), "{shown:?}");
    }
}

#[tokio::test]
async fn a_lost_gpu_latches_until_a_reboot_with_clean_checks() {
    let mut host = host_with(json!({"state": "lost"}));
    let lost = "latch gpu: GPU 0000:1b:00.0 has fallen off the bus";
    let monitor = host.start().await;
    resume_shows(&monitor, &[lost]).await;
    set(&host, json!({}));
    let monitor = host.restart(monitor).await;
    assert_shows(&monitor, &[lost]);
    host.stop(monitor).await;

    host.boot = "second";
    host.nvml(json!({"gpus": []}));
    let unlisted = "drain gpu: GPU 0000:1b:00.0 is on the PCI bus, but NVML does not list it";
    let monitor = host.start_showing(&[lost, unlisted]).await;
    set(&host, json!({}));
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn a_mig_change_is_told_from_a_lost_gpu() {
    let instances = |count| json!({"mig": vec![json!({"model": "NVIDIA H100 MIG 1g.20gb"}); count]});
    let mut host = host_with(instances(4));
    host.partition(0, 4);
    let monitor = host.start_showing(&[]).await;
    host.stop(monitor).await;
    set(&host, instances(3));
    host.remove("proc/driver/nvidia/capabilities/gpu0/mig/gi4");
    let changed = "drain hardware: GPU 0000:1b:00.0 has the MIG layout 3x1g.20gb instead of 4x1g.20gb";
    let monitor = host.start_showing(&[changed]).await;
    assert!(monitor.accept_hardware().await);
    assert_shows(&monitor, &[]);
}

#[tokio::test]
async fn nvlinks_are_compared_with_those_seen_active() {
    let links = |links| json!({"nvlinks": links, "computeCapability": [9, 0]});
    let host = host_with(links([true, true, false]));
    let fabric = |state| {
        format!("GPU 00000000:1B:00.0\n    Fabric\n        State : {state}\n        Status : Success\n")
    };
    host.install_smi(&fabric("In Progress"));
    let monitor =
        host.start_showing(&["drain nvlink: GPU 0000:1b:00.0 is waiting for the fabric manager"]).await;
    host.write("smi.txt", &fabric("Completed"));
    until_shows(&monitor, &[]).await;
    set(&host, links([true, false, false]));
    until_shows(&monitor, &["drain nvlink: GPU 0000:1b:00.0 has 1 NVLink links active instead of 2"]).await;
}

#[tokio::test]
async fn each_state_has_its_verdict() {
    for (state, shown) in [
        (json!({"slowdowns": ["idle", "powerCap"]}), ""),
        (json!({"ecc": {"volatileCorrected": 9, "aggregateUncorrected": 9}}), ""),
        (json!({"slowdowns": ["softwareThermal"]}), "report slowdown: GPU is slowed to stay cool"),
        (
            json!({"slowdowns": ["hardware", "hardwareThermal"]}),
            "drain slowdown: GPU is slowed by overheating",
        ),
        (json!({"ecc": {"volatileUncorrected": 1}}), "latch gpu: GPU has uncorrected ECC errors"),
        (json!({"remappedRows": {"failed": true}}), "latch gpu: GPU failed to remap a memory row"),
        (json!({"state": "resetRequired"}), "latch gpu: GPU needs a reset"),
        (json!({"mig": []}), "drain gpu: GPU is in MIG mode without instances"),
    ] {
        let report = report(&host_with(state).start().await);
        assert_eq!(summary(&report).concat().replace(&format!(" {AT}"), ""), shown);
    }
}
