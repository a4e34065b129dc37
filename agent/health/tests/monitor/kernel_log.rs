use std::{fs, thread};

use serde_json::json;
use sna_health::Monitor;
use sna_plan::health::FaultTracker;

use crate::host::*;

const LOST: &str = "latch xid: GPU 0000:2a:00.0 logged Xid 79: fallen off the bus";
const ECC: &str = "latch xid: GPU 0000:2a:00.0 logged Xid 48: double-bit ECC error";
const JOB: &str = "report xid: GPU 0000:2a:00.0 logged Xid 13: usually a job's own fault";

fn xid(sequence: u32, code: u32) -> String {
    format!("4,{sequence},9000,-;NVRM: Xid (PCI:0000:2a:00): {code}, pid={sequence}, name=train, Ch 4\n")
}

#[tokio::test]
async fn an_xid_from_before_the_start_is_in_the_first_report() {
    let host = Host::new();
    host.log(&("6,1,1,-;usb 1-1: new device\n".repeat(50_000) + &xid(2, 13) + &xid(3, 79)));
    let monitor = host.start_showing(&[LOST, JOB]).await;
    assert!(
        report(&monitor).findings[0].next_step.ends_with("`scontrol update nodename=gpu01 state=resume`")
    );
}

#[tokio::test]
async fn a_restart_forgets_nothing_and_repeats_nothing() {
    let mut host = Host::new();
    let monitor = host.start().await;
    host.log(&xid(1, 79));
    until_shows(&monitor, &[LOST]).await;
    let monitor = host.restart(monitor).await;
    assert_shows(&monitor, &[LOST]);

    host.log(&(xid(2, 79) + &xid(3, 13) + &xid(4, 79)));
    until_shows(&monitor, &[LOST, JOB]).await;
    resume_shows(&monitor, &[]).await;
    let monitor = host.restart(monitor).await;
    assert_shows(&monitor, &[]);
    host.log(&xid(5, 79));
    until_shows(&monitor, &[LOST]).await;

    // The file still holds the last boot's lines.
    host.boot = "second";
    assert_shows(&host.restart(monitor).await, &[]);
}

#[tokio::test]
async fn records_that_are_replayed_count_only_in_a_new_boot() {
    let mut host = Host::new();
    host.fifo("kmsg");
    let monitor = host.start().await;
    host.log(&xid(7, 79));
    until_shows(&monitor, &[LOST]).await;
    resume(&monitor).await;
    host.stop(monitor).await;

    host.fifo("kmsg");
    let monitor = host.start().await;
    host.log(&(xid(7, 79) + &xid(8, 48)));
    until_shows(&monitor, &[ECC]).await;
    host.stop(monitor).await;

    host.fifo("kmsg");
    host.boot = "second";
    let monitor = host.start_showing(&[]).await;
    host.log(&xid(7, 79));
    until_shows(&monitor, &[LOST]).await;
}

#[tokio::test]
async fn a_host_without_its_disk_gets_its_latches_back() {
    let mut host = Host::new();
    host.log(&xid(1, 79));
    let monitor = host.start().await;
    resume(&monitor).await;
    host.log(&xid(2, 48));
    until_shows(&monitor, &[ECC]).await;
    host.stop(monitor).await;
    host.saved = FaultTracker::from(host.saved.backup());
    assert_shows(&host.start().await, &[ECC]);
}

#[tokio::test]
async fn the_log_may_be_absent_rotated_truncated_or_written_in_pieces() {
    let host = Host::new();
    host.remove("kmsg");
    let monitor = host.start_showing(&[]).await;
    host.log("\u{feff}NVRM: Xid (PCI:0000:2a:00): 13, x\r\nNVRM: Xid (PCI:0000:2a:00): 7");
    until_shows(&monitor, &[JOB]).await;
    host.log("9\r\n");
    until_shows(&monitor, &[LOST, JOB]).await;
    resume(&monitor).await;
    host.write("kmsg", &xid(1, 48));
    until_shows(&monitor, &[ECC]).await;
    fs::write(host.path("kmsg"), xid(2, 79).repeat(3)).unwrap();
    until_shows(&monitor, &[ECC, LOST]).await;
}

#[tokio::test]
async fn an_unreadable_log_is_reported_on_a_gpu_host() {
    let host = Host::new();
    host.plug_gpu("0000:2a:00.0", 0);
    host.remove("kmsg");
    let monitor = host.start().await;
    let shown = summary(&report(&monitor));
    assert!(matches!(&shown[..], [one] if one.starts_with("report log: ")), "{shown:?}");
    host.fifo("kmsg");
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn the_policy_overrides_codes() {
    let mut host = Host::new();
    let rule = |code, action| json!({"code": code, "action": action});
    host.policy = policy(json!({"xids": [rule(13, "drain"), rule(79, "report"), rule(48, "ignore")]}));
    host.log(&(xid(1, 13) + &xid(2, 79) + &xid(3, 48)));
    let monitor =
        host.start_showing(&[&JOB.replace("report", "latch"), &LOST.replace("latch", "report")]).await;
    monitor.set_policy(policy(json!({"checks": {"xid": "ignore"}})), host.expect.clone());
    until_shows(&monitor, &[]).await;
}

/// Writes 800,000 Xid 95 lines and one Xid 79, and counts the reports until the last shows.
async fn flood(host: &Host, monitor: &Monitor) -> usize {
    let (path, mut reports, mut count) = (host.path("kmsg"), monitor.reports(), 0);
    reports.mark_unchanged();
    let writer = thread::spawn(move || {
        use std::io::Write;
        let mut log = std::io::BufWriter::new(fs::File::options().write(true).open(path).unwrap());
        (1..=800_000).for_each(|sequence| log.write_all(xid(sequence, 95).as_bytes()).unwrap());
        log.write_all(xid(800_001, 79).as_bytes()).unwrap();
    });
    while !summary(&report(monitor)).contains(&LOST.to_owned()) {
        reports.changed().await.unwrap();
        count += 1;
    }
    writer.join().unwrap();
    count
}

#[tokio::test]
async fn a_flood_is_one_finding_and_at_most_a_report_a_second() {
    let host = Host::new();
    host.fifo("kmsg");
    let monitor = host.start().await;
    let start = std::time::Instant::now();
    let reports = flood(&host, &monitor).await;
    // A slower machine only loosens this.
    assert!(reports as u64 <= 2 + start.elapsed().as_secs(), "{reports}");
    assert_eq!(report(&monitor).findings.len(), 2);
}

#[tokio::test]
async fn a_resume_spares_what_came_or_repeated_after_it_was_asked_for() {
    for (later, left) in [(48, ECC), (79, LOST)] {
        let mut host = Host::new();
        host.log(&xid(1, 79));
        let monitor = host.start().await;
        let shown = report(&monitor).sequence;
        let monitor = host.restart(monitor).await;
        host.log(&xid(2, later));
        until(&monitor, |report| report.sequence > shown).await;
        monitor.clear_latched(shown).await;
        assert_shows(&monitor, &[left]);
    }
}
