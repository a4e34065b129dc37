//! Real mounts, in a mount namespace of the test's own.

use std::fs;
use std::os::fd::AsRawFd;
use std::path::Path;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::json;

use crate::host::*;

fn tmpfs(at: &Path) {
    fs::create_dir_all(at).unwrap();
    mount(Some("tmpfs"), at, Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
}

/// Any change makes the monitor read the pretended host's table.
fn raise_event(host: &Host) {
    tmpfs(&host.path("other"));
    umount2(&host.path("other"), MntFlags::MNT_DETACH).unwrap();
}

#[tokio::test]
async fn a_lost_mount_drains_on_its_event() {
    if !is_unshared("--mount") {
        return;
    }
    let mut host = Host::new();
    let (real, link) = (host.path("real"), host.path("scratch"));
    tmpfs(&real);
    std::os::unix::fs::symlink(&real, &link).unwrap();
    host.policy = unhurried(json!({"mounts": [link]}));
    let monitor = host.start_showing(&[]).await;
    for _ in 0..3 {
        (0..100).for_each(|_| raise_event(&host));
        umount2(&real, MntFlags::MNT_DETACH).unwrap();
        until_shows(&monitor, &[&format!("drain mount: {} is not mounted", link.display())]).await;
        tmpfs(&real);
        resume_shows(&monitor, &[]).await;
    }
}

#[tokio::test]
async fn events_neither_ask_other_mounts_nor_blame_an_expired_one() {
    if !is_unshared("--mount") {
        return;
    }
    let mut host = Host::new();
    let names = ["direct", "net/home", "steady", "lost"];
    names.iter().for_each(|name| host.write(&format!("{name}/file"), ""));
    let paths = names.map(|name| fs::canonicalize(host.path(name)).unwrap());
    let line = |at: &Path, kind| format!("36 35 0:40 / {} rw - {kind} source rw\n", at.display());
    let automounts = line(&paths[0], "autofs") + &line(paths[1].parent().unwrap(), "autofs");
    let mounted = paths.each_ref().map(|path| line(path, "nfs4"));
    host.write("proc/self/mountinfo", &(automounts.clone() + &mounted.concat()));
    host.policy = unhurried(json!({"mounts": paths}));
    let monitor = host.start_showing(&[]).await;

    // To ask its file system would now find a fault.
    host.remove("steady");
    host.write("proc/self/mountinfo", &(automounts + &mounted[2]));
    raise_event(&host);
    until(&monitor, |report| !report.findings.is_empty()).await;
    // This brings a hardware discovery, which outlasts any other probe that the event has started.
    host.memory(65_537);
    host.log("pcieport 0000:00:02.0: AER: device recovery failed\n");
    until(&monitor, |report| report.inventory.as_ref().unwrap().memory.host_mib == 65_537).await;
    let marker = "report pcie: PCIe port 0000:00:02.0 could not recover its devices from an error";
    assert_shows(&monitor, &[&format!("drain mount: {} is not mounted", paths[3].display()), marker]);
}

#[tokio::test]
#[ignore = "needs /dev/fuse"]
async fn a_mount_is_followed_while_its_old_probe_hangs() {
    if !is_unshared("--mount") {
        return;
    }
    let mut host = Host::new();
    let at = host.path("scratch");
    fs::create_dir(&at).unwrap();
    // A file system whose server never answers.
    let server = fs::File::options().read(true).write(true).open("/dev/fuse").unwrap();
    let options = format!("fd={},rootmode=40000,user_id=0,group_id=0", server.as_raw_fd());
    mount(Some("dead"), &at, Some("fuse"), MsFlags::empty(), Some(options.as_str())).unwrap();
    host.policy = unhurried(json!({"mounts": [at]}));
    let monitor = host.start_showing(&[&format!("drain mount: {} does not answer", at.display())]).await;
    umount2(&at, MntFlags::MNT_DETACH).unwrap();
    until_shows(&monitor, &[&format!("drain mount: {} is not mounted", at.display())]).await;
    tmpfs(&at);
    until_shows(&monitor, &[]).await;
}
