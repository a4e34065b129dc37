//! What NVIDIA's driver says beyond errors, and what is left on a GPU.

use serde_json::{Value, json};
use sna_plan::health::FailedLaunches;

use crate::host::*;
use crate::processors::process;

fn set(host: &Host, changes: Value) {
    let mut gpu = json!({
        "pciAddress": "0000:1b:00.0", "minor": 0, "memoryMiB": 81_559, "computeCapability": [9, 0], "nvlinks": [true, true],
        "nvlinkErrors": [90_000, 40], "recoveryAction": 0, "pcieReplays": 120, "temperature": 40, "processes": [],
    });
    gpu.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    host.nvml(json!({"gpus": [gpu]}));
}

fn host() -> Host {
    let host = Host::new();
    host.plug_gpu("0000:1b:00.0", 0);
    set(&host, json!({}));
    host
}

fn named(finding: &str) -> String {
    finding.replace("GPU", "GPU 0000:1b:00.0")
}

#[tokio::test]
async fn each_reading_has_its_verdict() {
    for (change, expected) in [
        (json!({"recoveryAction": 1}), "drain gpu: GPU needs a reset, says its driver"),
        (json!({"recoveryAction": 2}), "drain gpu: GPU needs a reboot, says its driver"),
        (json!({"nvlinkErrors": [90_500, 40]}), "report nvlink: GPU has many NVLink errors"),
        (json!({"nvlinkErrors": [90_000, 45]}), "latch nvlink: GPU has had to retrain its NVLink links"),
        (json!({"pcieReplays": 220}), "report pcie: GPU has many PCIe replays"),
        (json!({"temperature": 88}), "report slowdown: GPU is within 3 °C of its thermal limit"),
        (json!({"usedMiB": 40_000}), "drain leftover: GPU has memory in use that no process owns"),
    ] {
        let host = host();
        let monitor = host.start_showing(&[]).await;
        set(&host, change);
        until_shows(&monitor, &[&named(expected)]).await;
    }
}

#[tokio::test]
async fn the_drivers_own_verdicts_in_nvidia_smi_count() {
    let fabric = "    Fabric\n        State : Completed\n        Status : Success\n        Health\n            Summary : ";
    for (text, expected) in [
        ("    GPU Recovery Action : Reset".to_owned(), Some("drain gpu: GPU needs a reset, says its driver")),
        (format!("{fabric}Unhealthy"), Some("drain nvlink: GPU is in a fabric whose health is Unhealthy")),
        (format!("{fabric}Healthy\n    GPU Recovery Action : None"), None),
    ] {
        let host = host();
        host.install_smi(&format!("GPU 00000000:1B:00.0\n{text}\n"));
        assert_eq!(summary(&report(&host.start().await)), Vec::from_iter(expected.map(named)));
    }
}

#[tokio::test]
async fn a_library_that_has_become_empty_cannot_be_loaded() {
    let host = host();
    let monitor = host.start_showing(&[]).await;
    host.write("libnvidia-ml.so.1", "");
    let broken = "drain gpu: NVIDIA driver has a library, libnvidia-ml.so.1, that cannot be loaded";
    until_shows(&monitor, &[broken]).await;
    assert!(report(&monitor).findings[0].evidence.contains("too short"));
    // It is as broken for a host that has never had it work.
    assert!(monitor.accept_hardware().await);
    assert_shows(&monitor, &[broken]);
}

#[tokio::test]
async fn what_the_fabric_needs_must_stay_running() {
    let host = host();
    host.write("sys/module/nvidia_peermem/refcnt", "0");
    for service in ["nvidia-imex", "nvidia-fabricmanager"] {
        host.write(&format!("etc/systemd/system/multi-user.target.wants/{service}.service"), "");
    }
    // Neither service runs, but this host has no switch and no IMEX domain.
    let monitor = host.start_showing(&[]).await;
    host.write("etc/nvidia-imex/nodes_config.cfg", "192.0.2.1\n");
    host.remove("sys/module/nvidia_peermem");
    let imex = "drain nvlink: nvidia-imex.service is enabled, but not active";
    until_shows(&monitor, &["drain gpu: nvidia-peermem is no longer loaded", imex]).await;
}

#[tokio::test]
async fn only_a_process_that_was_there_without_any_job_is_left_over() {
    let host = host();
    process(&host, 10, "slurmstepd", 1, 'S', "/system.slice/slurmstepd.scope/system");
    process(&host, 11, "slurmstepd", 1, 'S', "/system.slice/slurmstepd.scope/job_7/step_0/slurm");
    process(&host, 12, "python", 11, 'R', "/system.slice/slurmstepd.scope/job_7/step_0/user");
    process(&host, 20, "nv-hostengine", 1, 'S', "/system.slice/nvidia-dcgm.service");
    process(&host, 21, "serve", 1, 'S', "/kubepods.slice/kubepods-pod1.slice/cri.scope");
    process(&host, 22, "python", 1, 'R', "/system.slice/docker-1.scope");
    set(&host, json!({"processes": [12, 20, 21, 22, 99], "usedMiB": 40_000}));
    let monitor = host.start_showing(&[]).await;
    ["proc/12", "proc/11"].iter().for_each(|ended| host.remove(ended));
    let stray = named("drain leftover: GPU is in use by process 22, which no job owns");
    until_shows(&monitor, &[&stray]).await;
    process(&host, 13, "slurmstepd", 1, 'S', "/system.slice/slurmstepd.scope/job_8/step_0/slurm");
    assert_eq!(after_a_reading(&host, &monitor).await, [stray]);
    host.remove("proc/22");
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn failed_launches_latch_and_come_back_only_with_another() {
    let host = Host::new();
    let monitor = host.start().await;
    let hole = "latch launch: the host fails several users' jobs at launch, while they run elsewhere";
    for last_job in [7, 8] {
        monitor.set_failed_launches(Some(FailedLaunches { jobs: 5, users: 3, last_job }));
        until_shows(&monitor, &[hole]).await;
        resume_shows(&monitor, &[]).await;
    }
}
