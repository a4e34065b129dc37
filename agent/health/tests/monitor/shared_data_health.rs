//! The samples in `$SNA_SHARED/health`, which are not part of the project.
//!
//! Where a sample is a tool's output, its values are put into what the agent reads in place of that tool.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::bmc::with_bmc;
use crate::host::*;
use crate::storage::with_drive;

fn shared(path: &str) -> PathBuf {
    PathBuf::from(env::var_os("SNA_SHARED").expect("SNA_SHARED is not set")).join(path)
}

fn sample(path: &str) -> String {
    fs::read_to_string(shared(&format!("health/{path}"))).unwrap()
}

fn unpack(archive: &str, host: &Host) {
    succeed(Command::new("tar").arg("-xf").arg(shared(archive)).arg("-C").arg(host.path("")));
}

#[tokio::test]
#[ignore = "needs SNA_SHARED"]
async fn recorded_drives_get_the_right_verdicts() {
    for (file, expected) in [
        ("healthy", None),
        ("worn-75", None),
        ("media-errors", Some("report storage: drive nvme0 has had media errors")),
        (
            "critical-warning-16",
            Some("drain storage: drive nvme0 has a critical warning: its power-loss protection has failed"),
        ),
    ] {
        let (host, output) = (Host::new(), sample(&format!("nvme/smartctl-{file}.json")));
        let log = &serde_json::from_str::<Value>(&output).unwrap()["nvme_smart_health_information_log"];
        let [warning, used, errors] = ["critical_warning", "percentage_used", "media_errors"]
            .map(|key| log[key].as_u64().unwrap() as u8);
        with_drive(&host, "nvme0");
        host.devices.state().set_smart("nvme0", warning, used, errors);
        host.start_showing(expected.as_slice()).await;
    }
}

#[tokio::test]
#[ignore = "needs SNA_SHARED"]
async fn a_recorded_event_log_and_recorded_sensors_get_the_right_verdicts() {
    let host = with_bmc();
    let monitor = host.start_showing(&[]).await;
    for line in sample("ipmi/sel-bus-fatal.txt").lines().filter(|line| line.contains("| Asserted")) {
        let fields: Vec<_> = line.split('|').map(str::trim).collect();
        let (kind, number) = fields[3].split_once(" #0x").unwrap();
        let (sensor_type, event_type, offset) = match (kind, fields[4]) {
            ("Voltage", "Upper Non-critical going high") => (0x02, 0x01, 0x7),
            ("Critical Interrupt", "Bus Fatal Error") => (0x13, 0x6f, 0xa),
            other => panic!("{other:?}"),
        };
        host.devices.state().add_event(
            sensor_type,
            u8::from_str_radix(number, 16).unwrap(),
            event_type,
            offset,
        );
    }
    until_shows(&monitor, &["latch bmc: bus #0x90 had a fatal error, says the BMC's event log"]).await;

    let host = with_bmc();
    for line in sample("ipmi/sensors-psu-lost.csv").lines() {
        let fields: Vec<_> = line.split(',').collect();
        let (event_type, states) = match fields[5].split('\'').nth(1).unwrap() {
            "At or Below (<=) Lower Critical Threshold" => (0x01, 0b11),
            "OK" => (0x01, 0),
            "Presence detected" => (0x6f, 0b1),
            "Redundancy Degraded" => (0x0b, 0b100),
            "Redundancy Lost" => (0x0b, 0b1010),
            other => panic!("{other}"),
        };
        host.devices.state().add_sensor(fields[1], 0x08, event_type, states);
    }
    // The last two sensors have one name.
    let redundancy = "report bmc: power supply REDUNDANCY_PSU has lost its redundancy";
    host.start_showing(&["report bmc: power supply PWR_PSU0 is critically low", redundancy]).await;
}

#[tokio::test]
#[ignore = "needs SNA_SHARED"]
async fn a_recorded_link_that_has_slowed_drains() {
    let host = Host::new();
    let install = |file| {
        for (path, text) in serde_json::from_str::<BTreeMap<String, String>>(&sample(file)).unwrap() {
            // The sample reaches a function's link through its bus, and leaves out its class.
            let (_, path) = path.split_once("/device/").or(path.split_once("/devices/")).unwrap();
            let (function, file) = path.split_once('/').unwrap();
            let dir = format!("sys/bus/pci/devices/{function}");
            host.write_all(&dir, &[(file, &text)]);
            for (_, class) in [("infiniband/", "0x020700"), ("nvme/", "0x010802")]
                .iter()
                .filter(|(kind, _)| file.starts_with(kind))
            {
                host.write_all(&dir, &[("class", class)]);
            }
        }
    };
    install("sysfs/gcm-link-good.json");
    let monitor = host.start_showing(&[]).await;
    install("sysfs/gcm-link-downgraded.json");
    until_shows(&monitor, &["drain pcie: adapter 0000:8d:00.0 has a PCIe link of 8 GT/s instead of 16"])
        .await;
}

#[tokio::test]
#[ignore = "needs SNA_SHARED"]
async fn the_downgraded_links_of_a_healthy_h100_host_are_no_finding() {
    let (host, output) = (Host::new(), sample("pcie/h100-host-lspci-links.txt"));
    let (mut dir, mut parents, mut gpus) = (String::new(), BTreeMap::new(), 0);
    for line in output.lines() {
        let after =
            |word: &str, end: char| line.split_once(word).map(|(_, rest)| rest.split(end).next().unwrap());
        if let Some((address, kind)) = line.split_once(' ').filter(|_| !line.starts_with('\t')) {
            let parent = parents
                .get(address.split(':').next().unwrap())
                .map_or("sys/devices/pci0000:00", String::as_str);
            dir = format!("{parent}/0000:{address}");
            let classes = [("Ethernet", "0x020000"), ("Non-Volatile", "0x010802")];
            host.write_all(
                &dir,
                &[(
                    "class",
                    classes.iter().find(|(name, _)| kind.starts_with(name)).map_or("0x060400", |it| it.1),
                )],
            );
            host.link(&format!("sys/bus/pci/devices/0000:{address}"), &dir.replacen("sys", "../../..", 1));
            if kind.starts_with("3D") {
                host.plug_gpu(&format!("0000:{address}"), gpus);
                gpus += 1;
            }
        } else if let Some(bus) = after("secondary=", ',') {
            parents.insert(bus.to_owned(), dir.clone());
        } else if let Some(speed) = after("LnkSta:\tSpeed ", 'G') {
            let files = [
                ("current_link_speed", &*format!("{speed} GT/s PCIe")),
                ("current_link_width", after("Width x", ' ').unwrap()),
            ];
            host.write_all(&dir, &files);
        }
    }
    let monitor = host.start_showing(&[]).await;
    assert_eq!(after_a_reading(&host, &monitor).await, [""; 0]);
    let links = report(&monitor).tracker.baseline.unwrap().pcie;
    assert_eq!(
        links.iter().filter(|link| (&*link.id, link.width, link.speed) == ("10de:2330", 16, 32_000)).count(),
        8
    );
}

#[tokio::test]
#[ignore = "needs SNA_SHARED"]
async fn recorded_arrays_links_and_counters_get_the_right_verdicts() {
    let host = Host::new();
    unpack("health/sysfs/procfs-aer-link-nvme-amdgpu-ib.tar.gz", &host);
    let degraded =
        ["md6", "md7", "md42"].map(|name| format!("report storage: RAID array {name} is degraded"));
    let monitor = host.start_showing(&degraded.each_ref().map(String::as_str)).await;
    assert_eq!(report(&monitor).tracker.baseline.unwrap().pcie.len(), 2);
    let counts = "sys/bus/pci/devices/0000:01:00.0/aer_dev_fatal";
    host.write(counts, &fs::read_to_string(host.path(counts)).unwrap().replace("FATAL 0", "FATAL 1"));
    assert_eq!(
        after_a_reading(&host, &monitor).await[0],
        "latch pcie: PCIe device 0000:01:00.0 had a fatal PCIe error"
    );
}

#[tokio::test]
#[ignore = "needs SNA_SHARED"]
async fn recorded_dimms_and_throttle_counts_get_the_right_verdicts() {
    let host = Host::new();
    unpack("health/sysfs/node-exporter-edac-hwmon-throttle.tar.gz", &host);
    let uncorrected = "latch memory: memory controller mc0 had an uncorrected error";
    let monitor = host.start_showing(&[uncorrected]).await;
    assert!(report(&monitor).findings[0].part.starts_with("mc0csrow0channel0, mc0csrow0channel1"));
    host.write("sys/devices/system/edac/mc/mc0/csrow2/ch1_ce_count", "100");
    let corrected = "report memory: DIMM mc0csrow2channel1 has many corrected errors";
    until_shows(&monitor, &[uncorrected, corrected]).await;
    host.write("sys/devices/system/cpu/cpu0/thermal_throttle/package_throttle_count", "130");
    until(&monitor, |report| summary(report).last().unwrap().ends_with("is slowed by heat")).await;
}

#[tokio::test]
#[ignore = "needs SNA_SHARED"]
async fn recorded_roce_counters_are_read_by_their_names() {
    let host = Host::new();
    for port in
        serde_json::from_str::<Vec<BTreeMap<String, Value>>>(&sample("rdma/rdma-statistic.json")).unwrap()
    {
        let dir = format!("sys/class/infiniband/{}/ports/{}", port["ifname"].as_str().unwrap(), port["port"]);
        host.write_all(&dir, &[("state", "4: ACTIVE"), ("link_layer", "Ethernet")]);
        port.iter()
            .for_each(|(name, count)| host.write(&format!("{dir}/hw_counters/{name}"), &count.to_string()));
    }
    let monitor = host.start_showing(&[]).await;
    let mut expected = Vec::new();
    for (adapter, counter) in [
        ("ionic_0", "req_tx_retry_excd_err"),
        ("ionic_1", "tx_rdma_ack_timeout"),
        ("mlx5_0", "rx_icrc_encapsulated"),
    ] {
        let file = format!("sys/class/infiniband/{adapter}/ports/1/hw_counters/{counter}");
        assert!(host.path(&file).exists());
        host.write(&file, "5000");
        expected.push(format!("report rdma: RDMA port {adapter}/1 has a rising count of {counter}"));
        until(&monitor, |report| summary(report) == expected).await;
    }
}

#[tokio::test]
#[ignore = "needs SNA_SHARED"]
async fn recorded_amd_gpus_are_healthy() {
    let host = Host::new();
    let mut cards: BTreeMap<String, BTreeMap<String, String>> =
        serde_json::from_str(&sample("amd/rocm-smi-mi100.json")).unwrap();
    cards.retain(|name, _| name.starts_with("card"));
    for (card, minor) in cards.values().zip(128..) {
        let dir = format!("sys/bus/pci/devices/{}", card["PCI Bus"].to_lowercase());
        let junction = card["Temperature (Sensor junction) (C)"].replace('.', "") + "00";
        host.write_all(
            &dir,
            &[
                ("vendor", "0x1002"),
                ("class", "0x038000"),
                ("device", &card["Device ID"]),
                ("vbios_version", &card["VBIOS version"]),
                ("pcie_replay_count", &card["PCIe Replay Count"]),
                ("gpu_busy_percent", &card["GPU use (%)"]),
                ("mem_info_vram_used", &card["VRAM Total Used Memory (B)"]),
                ("hwmon/hwmon1/temp2_input", &junction),
                ("hwmon/hwmon1/temp2_crit", "100000"),
                (&format!("drm/renderD{minor}/dev"), ""),
            ],
        );
        host.link(&format!("{dir}/driver"), "../../drivers/amdgpu");
        host.write(&format!("dev/dri/renderD{minor}"), "");
    }
    fs::create_dir_all(host.path("sys/class/kfd/kfd/proc")).unwrap();
    let gpus = report(&host.start_showing(&[]).await).inventory.unwrap().gpus;
    assert!(!gpus.is_empty() && gpus.len() == cards.len());
    assert!(gpus.iter().all(|gpu| gpu.family.as_deref() == Some("mi100") && gpu.firmware_version.is_some()));
}
