use std::time::Duration;

use serde_json::json;

use crate::host::*;

const FATAL: &str = "latch bmc: bus #0x90 had a fatal error, says the BMC's event log";

pub fn with_bmc() -> Host {
    let host = Host::new();
    host.devices.state().has_bmc = true;
    host
}

#[tokio::test]
async fn each_new_entry_counts_once_whatever_happens_to_the_log() {
    let mut host = with_bmc();
    host.devices.state().add_event(0x0c, 1, 0x6f, 1);
    let monitor = host.start_showing(&[]).await;
    // The end of a condition, a boot, and then a fault.
    for (sensor_type, event_type, offset) in [(0x13, 0xef, 0xa), (0x12, 0x6f, 1), (0x13, 0x6f, 0xa)] {
        host.devices.state().add_event(sensor_type, 0x90, event_type, offset);
    }
    until_shows(&monitor, &[FATAL]).await;
    assert!(report(&monitor).findings[0].evidence.starts_with("entry 0x4: 04 00 02"));
    resume_shows(&monitor, &[]).await;
    let monitor = host.restart(monitor).await;
    assert_shows(&monitor, &[]);

    // While the agent is away, the log is cleared and fills to the same id.
    host.stop(monitor).await;
    host.devices.state().log.clear();
    host.devices.state().add_event(0x13, 0x90, 0x6f, 0xa);
    (0..3).for_each(|_| host.devices.state().add_event(0x12, 0, 0x6f, 1));
    host.start_showing(&[FATAL]).await;
}

#[tokio::test]
async fn a_redundant_part_that_fails_is_reported_by_its_name() {
    let host = with_bmc();
    host.devices.state().add_sensor("PS2 Status", 0x08, 0x6f, 0b1);
    host.devices.state().add_sensor("Fan 3", 0x04, 0x01, 0b1);
    host.devices.state().add_sensor("Inlet Temp", 0x01, 0x01, 0b01_1000);
    let monitor = host.start_showing(&["report bmc: temperature sensor Inlet Temp is critically high"]).await;
    [0b1001, 0b11, 0]
        .iter()
        .enumerate()
        .for_each(|(at, states)| host.devices.state().sensors[at].1 = *states);
    let supply = "report bmc: power supply PS2 Status has lost its input power";
    until_shows(&monitor, &[supply, "report bmc: fan Fan 3 is critically low"]).await;
    monitor.set_policy(policy(json!({"ignoreDevices": ["Fan 3"]})), host.expect.clone());
    host.devices.state().has_overflowed = true;
    until_shows(&monitor, &[supply, "report bmc: BMC has a full event log, and drops new events"]).await;
}

#[tokio::test]
#[allow(clippy::await_holding_lock, reason = "the lock is the hang")]
async fn a_bmc_that_hangs_holds_up_nothing_and_in_the_end_is_a_fault() {
    let host = with_bmc();
    let monitor = host.start_showing(&[]).await;
    let hang = host.devices.gate.write().unwrap();
    until_shows(&monitor, &["report bmc: BMC does not answer"]).await;
    host.memory(32_768);
    until(&monitor, |report| report.findings.iter().any(|finding| finding.device == "memory")).await;
    host.memory(65_536);
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(1800)).await;
    tokio::time::resume();
    until(&monitor, |report| summary(report).contains(&"drain bmc: BMC does not answer".into())).await;
    drop(hang);
    until_shows(&monitor, &[]).await;
}
