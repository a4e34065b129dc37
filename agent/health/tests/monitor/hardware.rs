use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use sna_health::{Monitor, MonitorSetup};
use sna_plan::health::{Expect, Policy};

use crate::host::*;

#[tokio::test]
async fn a_host_with_nothing_to_check_is_healthy() {
    let host = Host::with(Policy::default());
    let none = host.path("none");
    let monitor = Monitor::start(MonitorSetup { root: none.clone(), kernel_log: none, ..host.setup() });
    until(&monitor, |report| report.complete).await;
    assert_shows(&monitor, &[]);
}

#[tokio::test]
async fn checks_that_find_nothing_new_send_no_report() {
    let host = Host::new();
    let monitor = host.start().await;
    let mut reports = monitor.reports();
    reports.mark_unchanged();
    resume(&monitor).await;
    assert!(monitor.accept_hardware().await);
    assert!(!reports.has_changed().unwrap());
}

#[tokio::test]
async fn one_mib_less_is_no_fault_but_a_lost_dimm_is() {
    let mut host = Host::new();
    let monitor = host.start().await;
    host.memory(65_535);
    until(&monitor, |report| report.inventory.as_ref().unwrap().memory.host_mib == 65_535).await;
    assert_shows(&monitor, &[]);

    host.memory(57_344);
    host.boot = "second";
    let monitor = host.restart(monitor).await;
    let fault = ["drain hardware: the host has 57344 MiB of memory instead of 65536 MiB"];
    assert_shows(&monitor, &fault);
    resume_shows(&monitor, &fault).await;
    assert!(monitor.accept_hardware().await);
    assert_shows(&monitor, &[]);
    assert_shows(&host.restart(monitor).await, &[]);
}

#[tokio::test]
async fn lost_cores_and_gpus_are_named() {
    let host = Host::new();
    host.plug_gpu("0000:1b:00.0", 0);
    host.plug_gpu("0000:9a:00.0", 1);
    let monitor = host.start().await;
    host.remove("proc/driver/nvidia/gpus/0000:9a:00.0");
    host.remove("sys/bus/pci/devices/0000:9a:00.0");
    let gpus = "drain hardware: the number of GPUs is 1 instead of 2; the host has lost 0000:9a:00.0";
    until_shows(&monitor, &[gpus]).await;
    host.write("sys/devices/system/cpu/online", "0");
    let cpus = "drain hardware: the number of online CPU cores is 1 instead of 2";
    until_shows(&monitor, &[gpus, cpus]).await;
    host.plug_gpu("0001:00:00.0", 1);
    until_shows(&monitor, &[cpus]).await;
}

#[tokio::test]
async fn expect_takes_the_place_of_the_baseline() {
    let mut host = Host::new();
    host.expect = Expect { gpus: Some(8), cpus: Some(4), memory_mib: Some(131_072), ..Expect::default() };
    let monitor = host.start().await;
    assert!(monitor.accept_hardware().await);
    let gpus = "drain hardware: the number of GPUs is 0 instead of 8";
    let cpus = "drain hardware: the number of online CPU threads is 2 instead of 4";
    let memory = "drain hardware: the host has 65536 MiB of memory instead of 131072 MiB";
    assert_shows(&monitor, &[gpus, cpus, memory]);
    // What the kernel shows of 64 GiB.
    host.memory(63_700);
    monitor.set_policy(host.policy.clone(), Expect { memory_mib: Some(65_536), ..Expect::default() });
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn after_a_resume_only_a_further_memory_error_counts() {
    let mut host = Host::new();
    let counter = "sys/devices/system/edac/mc/mc1/ue_count";
    host.write(counter, "0\n");
    host.write("sys/devices/system/edac/mc/mc1/ce_count", "900\n");
    let monitor = host.start_showing(&[]).await;
    host.write(counter, "1\n");
    let fault = ["latch memory: memory controller mc1 had an uncorrected error"];
    until_shows(&monitor, &fault).await;
    resume_shows(&monitor, &[]).await;
    let monitor = host.restart(monitor).await;
    assert_shows(&monitor, &[]);
    host.write(counter, "2\n");
    until_shows(&monitor, &fault).await;
}

#[tokio::test]
async fn discovery_that_hangs_is_a_fault_and_is_not_repeated() {
    let host = Host::new();
    host.plug_gpu("0000:1b:00.0", 0);
    let (calls, mut called) = tokio::sync::mpsc::unbounded_channel();
    let nvml = move || -> Command {
        _ = calls.send(());
        loop {
            std::thread::park();
        }
    };
    let monitor = Monitor::start(MonitorSetup { nvml: Some(Arc::new(nvml)), ..host.setup() });
    called.recv().await;
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(600)).await;
    assert!(
        summary(&report(&monitor)).contains(&"drain hardware: hardware discovery does not finish".into())
    );
    assert!(!monitor.accept_hardware().await);
    assert!(called.is_empty());
}
