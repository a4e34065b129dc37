//! CPUs, DIMMs and stuck processes.

use crate::host::*;

pub fn process(host: &Host, pid: u32, name: &str, parent: u32, state: char, cgroup: &str) {
    let status = format!(
        "Name:\t{name}\nState:\t{state} (x)\nPPid:\t{parent}\nUid:\t1000\t1000\nvoluntary_ctxt_switches:\t5\n"
    );
    host.write_all(&format!("proc/{pid}"), &[("cgroup", &format!("0::{cgroup}\n")), ("status", &status)]);
}

#[tokio::test]
async fn a_package_drains_when_heat_slows_it_half_of_the_time() {
    let host = Host::new();
    let throttled = |milliseconds| {
        let files = [("package_throttle_count", "9"), ("package_throttle_total_time_ms", milliseconds)];
        host.write_all("sys/devices/system/cpu/cpu0/thermal_throttle", &files);
    };
    host.write("sys/devices/system/cpu/cpu0/topology/physical_package_id", "0");
    throttled("1000000");
    let monitor = host.start_showing(&[]).await;
    throttled("1030000");
    until_shows(&monitor, &["report cpu: CPU package 0 is slowed by heat"]).await;
    throttled("1300000");
    until_shows(&monitor, &["latch cpu: CPU package 0 is slowed by heat"]).await;
    resume_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn memory_errors_name_their_dimm() {
    let (host, mc) = (Host::new(), "sys/devices/system/edac/mc/mc1");
    host.write_all(mc, &[("ue_count", "0"), ("dimm2/dimm_label", "B3"), ("dimm2/dimm_ce_count", "900")]);
    let monitor = host.start_showing(&[]).await;
    host.write_all(mc, &[("dimm2/dimm_ce_count", "1000"), ("dimm2/dimm_ue_count", "1"), ("ue_count", "1")]);
    let uncorrected = "latch memory: memory controller mc1 had an uncorrected error";
    until_shows(&monitor, &[uncorrected, "report memory: DIMM B3 has many corrected errors"]).await;
    assert_eq!(report(&monitor).findings[0].part, "B3");
    host.write_all(mc, &[("ue_count", "junk")]);
    assert!(
        after_a_reading(&host, &monitor)
            .await
            .contains(&"report memory: memory controller mc1 does not report its errors".into())
    );
}

#[tokio::test]
async fn a_process_that_stays_blocked_is_reported_until_it_wakes() {
    let host = Host::new();
    process(&host, 40, "jbd2", 2, 'D', "/");
    process(&host, 41, "cat", 1, 'D', "/");
    let monitor = host.start_showing(&[]).await;
    until_shows(&monitor, &["report kernel: a process is stuck in the kernel (state D)"]).await;
    assert_eq!(report(&monitor).findings[0].evidence, "41 (cat)");
    process(&host, 41, "cat", 1, 'R', "/");
    until_shows(&monitor, &[]).await;
}
