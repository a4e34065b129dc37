//! File systems that are present and yet unusable, and those that fstab names.

use std::fs;

use nix::mount::{MsFlags, mount};
use serde_json::json;

use crate::host::*;

#[tokio::test]
async fn a_file_system_that_turns_read_only_drains_unless_it_always_was() {
    if !is_unshared("--mount") {
        return;
    }
    let mut host = Host::new();
    let [scratch, software] = ["scratch", "software"].map(|name| host.path(name));
    for (at, flags) in [(&scratch, MsFlags::empty()), (&software, MsFlags::MS_RDONLY)] {
        fs::create_dir(at).unwrap();
        mount(Some("tmpfs"), at, Some("tmpfs"), flags, None::<&str>).unwrap();
    }
    host.policy =
        unhurried(json!({"mounts": [scratch, software], "disks": [{"path": scratch}, {"path": software}]}));
    let monitor = host.start_showing(&[]).await;
    mount(None::<&str>, &scratch, None::<&str>, MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY, None::<&str>)
        .unwrap();
    let turned =
        ["mount", "disk"].map(|check| format!("drain {check}: {} has turned read-only", scratch.display()));
    until_shows(&monitor, &[&turned[0]]).await;
    let monitor = host.restart(monitor).await;
    assert_shows(&monitor, &[&turned[0], &turned[1]]);
    host.write("etc/fstab", &format!("nas:/ {}/ nfs ro\n", scratch.display()));
    resume(&monitor).await;
    resume_shows(&monitor, &[&turned[1]]).await;
    assert!(monitor.accept_hardware().await);
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn shared_file_systems_in_fstab_are_watched_with_no_setting() {
    let mut host = Host::new();
    let names = ["my home", "gpfs", "backup", "retired", "local"];
    names.iter().for_each(|name| host.write(&format!("{name}/file"), ""));
    let paths = names.map(|name| fs::canonicalize(host.path(name)).unwrap().display().to_string());
    let [home, gpfs, backup, retired, local] = paths.each_ref().map(|path| path.replace(' ', "\\040"));
    host.write("etc/fstab", &format!(
        "\u{feff}#old:/a /a nfs defaults\r\n  nas:/home\t{home}\tnfs4\r\nfs0 {gpfs} gpfs rw,noauto 0 0\nnas:/b {backup} nfs ro,noauto\n\
         old:/ {retired} lustre _netdev,nofail\n/dev/sda2 {local} xfs defaults 0 2\nbroken\n"
    ));
    let table = [&home, &gpfs, &backup, &local].map(|at| format!("36 35 0:40 / {at} rw - nfs4 source rw\n"));
    host.write("proc/self/mountinfo", &table.concat());
    let missing = |verdict, at: usize| format!("{verdict} mount: {} is not mounted", paths[at]);
    let monitor = host.start_showing(&[&missing("report", 3)]).await;

    host.stop(monitor).await;
    (host.boot, host.policy) = ("second", policy(json!({"ignoreDevices": [format!("{}/", paths[3])]})));
    host.write("proc/self/mountinfo", "");
    let monitor = host.start().await;
    let mut found = summary(&report(&monitor));
    found.sort();
    assert_eq!(found, [missing("drain", 1), missing("drain", 0)]);
    host.write("etc/fstab", "");
    until_shows(&monitor, &[]).await;
}
