//! Real machines' states from `$SNA_SHARED/hardware`, which are not part of the project.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use serde_json::{Value, json};

use crate::host::*;

fn shared(path: &str) -> PathBuf {
    PathBuf::from(env::var_os("SNA_SHARED").expect("SNA_SHARED is not set")).join("hardware").join(path)
}

/// One GPU's values, by paths such as `/ecc_errors/volatile/dram_uncorrectable`.
type Fields = Vec<(String, String)>;

/// Reads nvidia-smi's XML or its text, which both nest by indentation, one value a line.
fn gpus(output: &str) -> Vec<(String, Fields)> {
    let mut gpus: Vec<(String, Fields)> = Vec::new();
    let mut path: Vec<(usize, String)> = Vec::new();
    for line in output.lines().filter(|line| !line.trim().is_empty() && !line.trim().starts_with("</")) {
        let (depth, line) = (line.len() - line.trim_start().len(), line.trim());
        let title = line.strip_prefix("<gpu id=\"0000").or(line.strip_prefix("GPU 0000"));
        if let Some(address) = title {
            let address: sna_hardware::pci::PciAddress =
                address.trim_end_matches(['"', '>']).parse().unwrap();
            if gpus.iter().any(|(known, _)| *known == address.to_string()) {
                break;
            }
            gpus.push((address.to_string(), Vec::new()));
            path.clear();
            continue;
        }
        let (key, value) = match line.strip_prefix('<').and_then(|line| line.split_once('>')) {
            Some((tag, rest)) => (tag, rest.split('<').next().unwrap()),
            None => line.split_once(" : ").unwrap_or((line, "")),
        };
        path.retain(|(outer, _)| *outer < depth);
        path.push((depth, format!("/{}", key.trim().to_lowercase().replace(' ', "_"))));
        if let Some((_, fields)) = gpus.last_mut() {
            fields.push((path.iter().map(|(_, key)| key.as_str()).collect(), value.trim().into()));
        }
    }
    gpus
}

/// The same state, as the stand-in NVML takes it.
fn stand_in(address: &str, fields: &Fields) -> Value {
    let values = |parts: &[&str]| {
        let matching = fields.iter().filter(|(path, _)| parts.iter().all(|part| path.contains(part)));
        matching.map(|(_, value)| value.as_str()).collect::<Vec<_>>()
    };
    let sum =
        |parts: &[&str]| values(parts).iter().filter_map(|value| value.parse::<u64>().ok()).sum::<u64>();
    let any = |parts: &[&str], word| values(parts).contains(&word);
    let errors = |span| {
        sum(&["/ecc_errors", span, "uncorrectable"]) + sum(&["/ecc_errors", span, "/double_bit/total"])
    };
    let reasons = [
        ("sw_power_cap", "powerCap"),
        ("hw_slowdown", "hardware"),
        ("hw_thermal_slowdown", "hardwareThermal"),
        ("hw_power_brake_slowdown", "powerBrake"),
        ("sw_thermal_slowdown", "softwareThermal"),
    ];
    let is_active = |key| fields.iter().any(|(path, value)| path.ends_with(key) && value == "Active");
    let active = reasons.iter().filter(|(key, _)| is_active(key)).map(|(_, name)| name);
    let model = values(&["/product_name"])[0];
    let instances = values(&["mig_device/index"]).len();
    let instance = json!({"model": format!("{model} MIG 1g.20gb")});
    json!({
        "pciAddress": address,
        "model": model,
        "minor": sum(&["/minor_number"]),
        "ecc": {"volatileUncorrected": errors("/volatile/"), "aggregateUncorrected": errors("/aggregate/")},
        "remappedRows": {
            "uncorrectable": sum(&["/remapped_rows/", "unc"]),
            "pending": any(&["/remapped_rows/", "pending"], "Yes"),
            "failed": any(&["/remapped_rows/", "failure"], "Yes"),
        },
        "retiredPages": {"pending": any(&["/retired_pages/pending"], "Yes")},
        "slowdowns": active.collect::<Vec<_>>(),
        "mig": (instances > 0).then(|| vec![instance; instances]),
        // With these, the fabric's state is read from nvidia-smi's own text.
        "computeCapability": [9, 0],
        "nvlinks": [true],
    })
}

#[tokio::test]
#[ignore = "needs SNA_SHARED"]
async fn recorded_gpus_get_the_right_verdicts() {
    let dir = shared("nvidia-smi");
    let cases: [(&str, usize, &[&str]); 10] = [
        ("a100-sxm4-mig.xml", 4, &[]),
        ("a10g.xml", 1, &[]),
        ("tesla-t4.xml", 1, &[]),
        ("rtx-4000-ada-schema13.xml", 1, &[]),
        // Its double-bit errors are all from before the driver was loaded.
        ("k80x4-minors-out-of-order.xml", 4, &[]),
        ("h100-mig-all-queries.txt", 4, &[]),
        // The power brake is flagged on one GPU, but no hardware slowdown is.
        ("h100x8.txt", 8, &["report slowdown: GPU is slowed by the power brake"]),
        ("h100x8-power-brake.txt", 8, &["drain slowdown: GPU is slowed by the power brake"; 8]),
        ("a10-row-remap-pending.txt", 1, &["latch gpu: GPU has a memory row remapping pending"]),
        (
            "v100-ecc-retirement-pending.xml",
            1,
            &[
                "latch gpu: GPU has a memory page retirement pending",
                "latch gpu: GPU has uncorrected ECC errors",
            ],
        ),
    ];
    for (file, devices, expected) in cases {
        let (host, output) = (Host::new(), fs::read_to_string(dir.join(file)).unwrap());
        let gpus: Vec<_> = gpus(&output).iter().map(|(address, fields)| stand_in(address, fields)).collect();
        for gpu in &gpus {
            let minor = gpu["minor"].as_u64().unwrap();
            host.plug_gpu(gpu["pciAddress"].as_str().unwrap(), minor);
            if let Some(instances) = gpu["mig"].as_array() {
                host.partition(minor, instances.len());
            }
        }
        host.nvml(json!({"gpus": gpus}));
        if file.starts_with("h100x8") {
            host.install_smi(&output);
        }
        let report = report(&host.start().await);
        let nameless =
            |(line, finding): (&String, &sna_plan::health::Finding)| line.replace(&finding.device, "GPU");
        let shown: Vec<_> = summary(&report).iter().zip(&report.findings).map(nameless).collect();
        assert_eq!(shown, expected, "{file}");
        assert_eq!(report.inventory.as_ref().unwrap().gres().len(), devices, "{file}");
    }
}

fn unpacked(fragment: &str) -> Host {
    let (archive, host) = (shared(fragment), Host::new());
    succeed(Command::new("tar").arg("-xzf").arg(archive).arg("-C").arg(host.path("")));
    host
}

#[tokio::test]
#[ignore = "needs SNA_SHARED"]
async fn an_old_count_of_link_failures_is_no_fault() {
    let host = unpacked("fragments/h100-host-infiniband.tar.gz");
    let monitor = host.start_showing(&[]).await;
    assert_eq!(report(&monitor).tracker.baseline.unwrap().rdma.len(), 9);
    host.write("sys/class/infiniband/mlx5_4/ports/1/state", "1: DOWN");
    until_shows(&monitor, &["drain rdma: RDMA port mlx5_4/1 is down"]).await;
}

#[tokio::test]
#[ignore = "needs SNA_SHARED"]
async fn recorded_edac_counters_drain() {
    let host = unpacked("fragments/node-exporter-ib-net-edac.tar.gz");
    assert_shows(&host.start().await, &["latch memory: memory controller mc0 had an uncorrected error"]);
}
