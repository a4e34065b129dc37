//! Real mounts, in a mount namespace of the test's own.

use std::{env, fs, os::fd::AsRawFd, path::Path, process::Command};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use serde_json::json;
use sna_health::Monitor;

use crate::host::*;

/// Runs the test again in a new namespace, and is true there.
fn is_unshared(test: &str) -> bool {
    if env::var_os("UNSHARED").is_some() {
        return true;
    }
    let mut again = Command::new("unshare");
    again.args(["--user", "--map-root-user", "--mount"]).arg(env::current_exe().unwrap());
    let output = again
        .args(["--include-ignored", "--exact", &format!("mount_events::{test}")])
        .env("UNSHARED", "1")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    false
}

fn tmpfs(at: &Path) {
    fs::create_dir_all(at).unwrap();
    mount(Some("tmpfs"), at, Some("tmpfs"), MsFlags::empty(), None::<&str>).unwrap();
}

/// Any change makes the monitor read the pretended host's table.
fn raise_event(host: &Host) {
    tmpfs(&host.path("other"));
    umount2(&host.path("other"), MntFlags::MNT_DETACH).unwrap();
}

async fn start(host: &mut Host, mounts: &[&Path]) -> Monitor {
    host.policy = unhurried(json!({"mounts": mounts}));
    let monitor = host.start().await;
    assert_shows(&monitor, &[]);
    monitor
}

#[tokio::test]
async fn a_lost_mount_drains_on_its_event() {
    if !is_unshared("a_lost_mount_drains_on_its_event") {
        return;
    }
    let mut host = Host::new();
    let (real, link) = (host.path("real"), host.path("scratch"));
    tmpfs(&real);
    std::os::unix::fs::symlink(&real, &link).unwrap();
    let monitor = start(&mut host, &[&link]).await;
    for _ in 0..3 {
        (0..100).for_each(|_| raise_event(&host));
        umount2(&real, MntFlags::MNT_DETACH).unwrap();
        until_shows(&monitor, &[&format!("drain mount: {} is not mounted", link.display())]).await;
        tmpfs(&real);
        resume(&monitor).await;
        assert_shows(&monitor, &[]);
    }
}

#[tokio::test]
async fn events_neither_ask_other_mounts_nor_blame_an_expired_one() {
    if !is_unshared("events_neither_ask_other_mounts_nor_blame_an_expired_one") {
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
    let monitor = start(&mut host, &paths.each_ref().map(|path| path.as_path())).await;

    // To ask its file system would now find a fault.
    host.remove("steady");
    host.write("proc/self/mountinfo", &(automounts + &mounted[2]));
    raise_event(&host);
    until(&monitor, |report| !report.findings.is_empty()).await;
    assert!(monitor.accept_hardware().await);
    assert_shows(&monitor, &[&format!("drain mount: {} is not mounted", paths[3].display())]);
}

#[tokio::test]
#[ignore = "needs /dev/fuse"]
async fn a_mount_is_followed_while_its_old_probe_hangs() {
    if !is_unshared("a_mount_is_followed_while_its_old_probe_hangs") {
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
    let monitor = host.start().await;
    assert_shows(&monitor, &[&format!("drain mount: {} does not answer", at.display())]);
    umount2(&at, MntFlags::MNT_DETACH).unwrap();
    until_shows(&monitor, &[&format!("drain mount: {} is not mounted", at.display())]).await;
    tmpfs(&at);
    until_shows(&monitor, &[]).await;
}
