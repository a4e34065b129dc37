use crate::host::*;

const MIRROR: &str = "md0 : active raid1 nvme1n1p2[1] nvme2n1p2[0]\n      100 blocks super 1.2 [2/2] [UU]\n";

pub fn with_drive(host: &Host, name: &str) {
    host.write_all(
        &format!("sys/class/nvme/{name}"),
        &[("state", "live"), ("model", "Quick 4T"), ("serial", &format!("S-{name}"))],
    );
    host.devices.state().set_smart(name, 0, 3, 0);
}

#[tokio::test]
async fn a_drive_drains_for_what_ends_jobs_and_is_named() {
    let host = Host::new();
    with_drive(&host, "nvme0");
    let monitor = host.start_showing(&[]).await;
    let warns = |verdict, why| format!("{verdict} storage: drive nvme0 has a critical warning: {why}");
    let worn = "report storage: drive nvme0 has used 90% or more of its rated writes".to_owned();
    for (warning, used, expected) in [
        (0x01, 3, vec![warns("report", "it is running out of spare blocks")]),
        (0x04, 3, vec![warns("drain", "it is no longer reliable")]),
        (0x04, 100, vec![warns("report", "it is no longer reliable"), worn]),
        (0x09, 3, vec![warns("drain", "it has turned read-only")]),
    ] {
        host.devices.state().set_smart("nvme0", warning, used, 0);
        until(&monitor, |report| summary(report) == expected).await;
    }
    let finding = &report(&monitor).findings[0];
    assert_eq!(finding.part, "Quick 4T, serial S-nvme0");
    assert_eq!(finding.evidence, "critical_warning 0x09, percentage_used 3, media_errors 0");
    assert!(sna_plan::parse_time(&finding.since).is_some());

    // No answer is no clean bill of health.
    host.devices.state().smart.clear();
    let silent = "drain storage: drive nvme0 does not report its health";
    until_shows(&monitor, &[&warns("drain", "it has turned read-only"), silent]).await;
    host.devices.state().set_smart("nvme0", 0, 3, 0);
    until_shows(&monitor, &[]).await;
}

#[tokio::test]
async fn a_drive_that_could_never_be_asked_is_no_fault() {
    let host = Host::new();
    with_drive(&host, "nvme0");
    host.devices.state().smart.clear();
    host.start_showing(&[]).await;
}

#[tokio::test]
async fn a_mirror_covers_for_its_own_drives_only() {
    let host = Host::new();
    host.write(
        "proc/mdstat",
        &format!("{MIRROR}md1 : active raid0 nvme2n1p3[0] nvme3n1[1]\n      100 blocks\n"),
    );
    let error = |drive| format!("critical medium error, dev {drive}, sector 8 op 0x0:(READ)\n");
    host.log(&["nvme1n1", "nvme2n1", "nvme10n1"].map(error).concat());
    let lost = |verdict, drive| format!("{verdict} storage: drive {drive} has lost data");
    let monitor = host
        .start_showing(&[&lost("latch", "nvme2n1"), &lost("latch", "nvme10n1"), &lost("report", "nvme1n1")])
        .await;
    host.write("proc/mdstat", &MIRROR.replace("[1]", "[1](F)").replace("[2/2] [UU]", "[2/1] [U_]"));
    resume_shows(&monitor, &["report storage: RAID array md0 is degraded"]).await;
    assert_eq!(report(&monitor).findings[0].part, "nvme1n1p2");
}

#[tokio::test]
async fn a_jobs_own_image_is_not_the_hosts_fault() {
    let host = Host::new();
    host.write("sys/class/block/dm-1/slaves/loop3", "");
    host.write_all("sys/class/block/dm-2/slaves", &[("loop3", ""), ("sda", "")]);
    host.write("sys/class/block/sda/size", "8");
    host.log("I/O error, dev loop3, sector 8 op 0x0:(READ)\n");
    for device in ["loop3p1", "dm-1", "dm-2"] {
        host.log(&format!("EXT4-fs ({device}): Remounting filesystem read-only\n"));
    }
    host.start_showing(&["latch storage: the file system on dm-2 has turned read-only after an error"]).await;
}

#[tokio::test]
async fn a_drive_that_is_left_out_takes_its_partitions_with_it() {
    let host = Host::with(policy(serde_json::json!({"ignoreDevices": ["nvme3", "sda"]})));
    for device in ["nvme3n1p1", "sda2", "nvme30n1", "sdaa"] {
        host.log(&format!("BTRFS info (device {device}: state EA): forced readonly\n"));
    }
    let turned =
        |device| format!("latch storage: the file system on {device} has turned read-only after an error");
    host.start_showing(&[&turned("nvme30n1"), &turned("sdaa")]).await;
}
