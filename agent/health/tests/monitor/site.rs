//! Mounts, disks, units, users and the clock.

use std::fs;
use std::time::Duration;

use serde_json::json;
use sna_health::UnitState;

use crate::host::*;

/// A host that needs the directory `my home` mounted.
fn needing_home() -> (Host, String) {
    let mut host = Host::new();
    host.write("my home/file", "");
    let home = fs::canonicalize(host.path("my home")).unwrap().display().to_string();
    host.policy = policy(json!({"mounts": [home], "dampingSeconds": 2}));
    (host, home)
}

fn mount(host: &Host, path: &str, kind: &str) {
    let line = format!("36 35 0:40 / {} rw shared:1 - {kind} server:/home rw\n", path.replace(' ', "\\040"));
    host.write("proc/self/mountinfo", &line);
}

#[tokio::test]
async fn a_host_that_boots_without_a_mount_never_looks_healthy() {
    let (host, home) = needing_home();
    mount(&host, &home, "autofs");
    let missing = format!("drain mount: {home} is not mounted");
    let monitor = host.start_showing(&[&missing]).await;
    mount(&host, &home, "nfs4");
    until_shows(&monitor, &[]).await;

    // Now it ends through damping.
    mount(&host, "/elsewhere", "nfs4");
    until_shows(&monitor, &[&missing]).await;
    mount(&host, &home, "nfs4");
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn the_real_mount_table_is_the_fallback() {
    let host = Host::with(policy(json!({"mounts": ["/proc/", "/no/such/place"]})));
    let monitor = host.start_showing(&["drain mount: /no/such/place is not mounted"]).await;
    monitor.set_policy(policy(json!({})), host.expect.clone());
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn a_hung_mount_is_a_fault_and_holds_up_nothing_else() {
    let (host, home) = needing_home();
    mount(&host, &home, "nfs4");
    let monitor = host.start().await;
    // Opening it blocks, as a dead server would make the probe do.
    host.fifo("proc/self/mountinfo");
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(300)).await;
    tokio::time::resume();
    host.log("NVRM: Xid (PCI:0000:2a:00): 79, GPU has fallen off the bus.\n");
    let lost = "latch xid: GPU 0000:2a:00.0 logged Xid 79: fallen off the bus";
    until_shows(&monitor, &[lost, &format!("drain mount: {home} does not answer")]).await;
}

#[tokio::test]
async fn a_full_disk_drains_at_once() {
    let host = Host::with(unhurried(json!({"disks": [{"path": "/", "minFreeMiB": 0}, {"path": "/proc"}]})));
    let monitor = host.start_showing(&[]).await;
    let disks = json!([{"path": "/", "minFreeMiB": 1_000_000_000}, {"path": "/proc"}]);
    monitor.set_policy(unhurried(json!({"disks": disks})), host.expect.clone());
    until_shows(&monitor, &["drain disk: / has less than 1000000000 MiB free"]).await;
}

#[tokio::test]
async fn a_stopped_unit_drains_on_its_signal_and_reopens_slowly() {
    let mut host = Host::with(unhurried(json!({"units": ["sssd"]})));
    let monitor = host.start().await;
    let stopped = ["drain unit: sssd.service is not active"];
    host.sssd.0.send_replace(UnitState::NotActive);
    until_shows(&monitor, &stopped).await;
    host.sssd.0.send_replace(UnitState::Active);
    let monitor = host.restart(monitor).await;
    assert_shows(&monitor, &stopped);
    resume_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn a_shutdown_gives_no_verdict_on_a_unit() {
    for (before, shown) in
        [(UnitState::Active, &[][..]), (UnitState::NotActive, &["drain unit: sssd.service is not active"])]
    {
        let host = Host::with(policy(json!({"units": ["sssd"]})));
        host.sssd.0.send_replace(before);
        let monitor = host.start().await;
        host.sssd.0.send_replace(UnitState::ShuttingDown);
        resume_shows(&monitor, shown).await;
    }
}

#[tokio::test]
async fn a_unit_that_cannot_be_checked_neither_drains_nor_recovers() {
    let host = Host::with(policy(json!({"units": ["sssd"]})));
    let set = |state| _ = host.sssd.0.send_replace(state);
    let stopped = "drain unit: sssd.service is not active";
    let unknown = "report unit: sssd.service cannot be checked, because systemd does not answer";
    set(UnitState::Unknown);
    let monitor = host.start_showing(&[unknown]).await;
    set(UnitState::NotActive);
    until_shows(&monitor, &[stopped]).await;
    set(UnitState::Unknown);
    until_shows(&monitor, &[stopped, unknown]).await;
    set(UnitState::Active);
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn users_must_resolve() {
    let host = Host::with(policy(json!({"users": ["root", "no-such-user-here"]})));
    assert_shows(&host.start().await, &["drain user: user no-such-user-here does not resolve"]);
}

#[tokio::test]
async fn clock_skew_is_reported_without_its_size() {
    let host = Host::new();
    let monitor = host.start().await;
    monitor.set_clock_skew(Some(i64::MIN));
    until_shows(&monitor, &["report clock: the clock is more than 60 s from the API server's"]).await;
    monitor.set_clock_skew(Some(60));
    until_shows(&monitor, &[]).await;
}
