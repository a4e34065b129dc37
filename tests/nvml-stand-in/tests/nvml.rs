//! Runs nvml-wrapper against the stand-in, in a child process as the agent does.
#![cfg(test)]

use std::{env, fs, os::unix::fs::symlink, path::PathBuf, process::Command, time::Duration};

use serde_json::{Value, json};
use sna_hardware::{
    GresDevice, Inventory, NvmlSource, discover,
    nvml::{self, *},
};
use tempfile::TempDir;

/// The child's whole job. The tests run this binary again with only this test selected.
#[test]
fn child() {
    if env::var_os("NVML_STAND_IN").is_some() {
        println!("\n{}", serde_json::to_string(&nvml::read()).unwrap());
    }
}

/// A root directory, which also holds the library, its JSON and perhaps an `nvidia-smi`.
struct Host(TempDir);

impl Host {
    fn new(nvml: Value) -> Self {
        let host = Self(TempDir::new().unwrap());
        let library = env::current_exe().unwrap().with_file_name("libsna_nvml_stand_in.so");
        assert!(library.exists(), "{} was not built", library.display());
        symlink(library, host.path("libnvidia-ml.so.1")).unwrap();
        host.write("nvml.json", &nvml.to_string());
        host
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn write(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
    }

    fn plug(&self, address: &str, minor: u32, model: &str) {
        for (file, text) in [("class", "0x030200"), ("vendor", "0x10de"), ("device", "0x2330")] {
            self.write(&format!("sys/bus/pci/devices/{address}/{file}"), text);
        }
        let information = format!("Model: \t\t {model}\nDevice Minor: \t {minor}\n");
        self.write(&format!("proc/driver/nvidia/gpus/{address}/information"), &information);
        self.write(&format!("dev/nvidia{minor}"), "");
    }

    /// Gives GPU 1 these GPU instances. Instance N has the capabilities N0 and N1.
    fn partition(&self, instances: &[u32]) {
        let mut minors = String::from("config 1\nmonitor 2\n");
        for id in instances {
            minors += &format!("gpu1/gi{id}/access {id}0\ngpu1/gi{id}/ci0/access {id}1\n");
            self.write(&format!("proc/driver/nvidia/capabilities/gpu1/mig/gi{id}/ci0/access"), "");
            self.write(&format!("dev/nvidia-caps/nvidia-cap{id}0"), "");
            self.write(&format!("dev/nvidia-caps/nvidia-cap{id}1"), "");
        }
        self.write("proc/driver/nvidia-caps/mig-minors", &minors);
    }

    fn install_smi(&self, output: &str) {
        self.write("smi.txt", output);
        // A shell writes it: a file that this process held open could be "busy" when run.
        let script = r#"printf '#!/bin/sh\nexec /bin/cat "${0%%/*}/smi.txt"\n' >"$0" && chmod +x "$0""#;
        assert!(
            Command::new("sh").args(["-c", script]).arg(self.path("nvidia-smi")).status().unwrap().success()
        );
    }

    fn command(&self) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "child", "--nocapture"]).env("NVML_STAND_IN", self.path("nvml.json"));
        command.env("LD_LIBRARY_PATH", self.0.path()).env("PATH", self.0.path());
        command
    }

    fn report(&self) -> NvmlReport {
        nvml::query(self.command(), DEADLINE)
    }

    fn discover(&self) -> Inventory {
        discover(self.0.path(), NvmlSource::Child(self.command(), sna_hardware::nvml::DEADLINE))
    }
}

const H100: &str = "NVIDIA H100 80GB HBM3";

fn h100(address: &str, minor: u32) -> Value {
    json!({"pciAddress": address, "minor": minor, "model": H100, "uuid": format!("GPU-{minor}"),
           "memoryMiB": 81559, "computeCapability": [9, 0], "nvlinks": [true, true, false]})
}

fn mig_host(profiles: &[Option<&str>], instances: &[u32]) -> Host {
    let mut gpu = h100("0000:1b:00.0", 1);
    let slot =
        |profile: &Option<&str>| profile.map(|profile| json!({"model": format!("{H100} MIG {profile}")}));
    gpu["mig"] = profiles.iter().map(slot).collect();
    let host = Host::new(json!({"gpus": [gpu]}));
    host.plug("0000:1b:00.0", 1, H100);
    host.partition(instances);
    host
}

fn gres(kind: &str, files: &[&str]) -> GresDevice {
    let files = files.iter().map(|file| format!("/dev/{file}")).collect();
    GresDevice { kind: Some(kind.into()), files, ready: true }
}

#[track_caller]
fn assert_warns(inventory: &Inventory, text: &str) {
    assert!(inventory.warnings.iter().any(|warning| warning.contains(text)), "{:#?}", inventory.warnings);
}

#[test]
fn the_report_carries_health_data() {
    let host = Host::new(json!({"driverVersion": "550.1", "gpus": [
        {"pciAddress": "0000:1b:00.0", "serial": "123",
         "ecc": {"volatileCorrected": 1, "volatileUncorrected": 2, "aggregateCorrected": 3, "aggregateUncorrected": 4},
         "remappedRows": {"correctable": 1, "uncorrectable": 4, "pending": true},
         "slowdowns": ["idle", "hardware", "powerBrake"]},
        {"retiredPages": {"doubleBit": 2, "pending": true}},
        {"state": "lost"},
        {"state": "resetRequired"},
    ]}));
    let report = host.report();
    assert_eq!((report.failure, report.driver_version.as_deref()), (None, Some("550.1")));
    let [new, old, lost, reset] = &report.gpus[..] else { panic!("{:?}", report.gpus) };
    assert_eq!((&new.fault, &old.fault, new.serial.as_deref()), (&None, &None, Some("123")));
    let ecc = new.ecc.unwrap();
    assert_eq!(
        [
            ecc.volatile_corrected,
            ecc.volatile_uncorrected,
            ecc.aggregate_corrected,
            ecc.aggregate_uncorrected
        ],
        [1, 2, 3, 4].map(Some)
    );
    assert_eq!(
        new.remapped_rows,
        Some(RemappedRows { correctable: 1, uncorrectable: 4, pending: true, failed: false })
    );
    assert_eq!(new.slowdowns, Some(vec![Slowdown::Hardware, Slowdown::PowerBrake]));
    assert_eq!((new.retired_pages, old.remapped_rows, old.ecc), (None, None, None));
    assert_eq!(old.retired_pages, Some(RetiredPages { single_bit: 0, double_bit: 2, pending: true }));
    assert_eq!((&lost.fault, &lost.slowdowns), (&Some(GpuFault::Lost), &None));
    assert_eq!(reset.fault, Some(GpuFault::ResetRequired));
}

#[test]
fn failures_are_told_apart() {
    let failure = |init| Host::new(json!({"init": init})).report().failure;
    assert_eq!(failure("ok"), None);
    assert_eq!(failure("driverNotLoaded"), Some(NvmlFailure::DriverNotLoaded));
    assert_eq!(failure("versionMismatch"), Some(NvmlFailure::VersionMismatch));
    assert!(matches!(failure("crash"), Some(NvmlFailure::Other(_))));

    let host = Host::new(json!({}));
    fs::remove_file(host.path("libnvidia-ml.so.1")).unwrap();
    host.write("libnvidia-ml.so.1", "");
    assert!(
        matches!(host.report().failure, Some(NvmlFailure::BrokenLibrary(why)) if why.contains("too short"))
    );

    fs::remove_file(host.path("libnvidia-ml.so.1")).unwrap();
    // That uncovers the real library, on a machine that has one.
    let installed = std::process::Command::new("/sbin/ldconfig").arg("-p").output().unwrap().stdout;
    let is_missing = !String::from_utf8_lossy(&installed).contains("libnvidia-ml.so");
    assert_eq!(host.report().failure == Some(NvmlFailure::NoLibrary), is_missing);
}

#[test]
fn a_hung_driver_times_out_and_the_next_query_works() {
    for nvml in [json!({"init": "hang"}), json!({"gpus": [{"state": "hang"}]})] {
        let report = nvml::query(Host::new(nvml).command(), Duration::from_millis(300));
        assert_eq!(report.failure, Some(NvmlFailure::TimedOut));
    }
    assert_eq!(Host::new(json!({})).report().failure, None);
}

#[test]
fn gpus_become_gres_in_pci_order_whatever_their_minors() {
    let host = Host::new(json!({"gpus": [h100("0000:9a:00.0", 0), h100("0000:1b:00.0", 1)]}));
    host.plug("0000:1b:00.0", 1, H100);
    host.plug("0000:9a:00.0", 0, H100);
    host.install_smi(
        "GPU 00000000:1B:00.0\n    Fabric\n        State : Completed\n        Status : Success\n        \
         CliqueId : 7\n        ClusterUUID : 12ab-34\n",
    );
    let inventory = host.discover();
    let kind = "nvidia_h100_80gb_hbm3";
    assert_eq!(inventory.gres(), [gres(kind, &["nvidia1"]), gres(kind, &["nvidia0"])]);
    let gpu = &inventory.gpus[0];
    assert_eq!((gpu.uuid.as_deref(), gpu.memory_mib), (Some("GPU-1"), Some(81559)));
    assert_eq!(gpu.nvlinks.map(|links| (links.active, links.total)), Some((2, 3)));
    assert_eq!((gpu.fabric_clique.as_deref(), &inventory.gpus[1].fabric_clique), (Some("12ab-34.7"), &None));
    assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("libsna_nvml_stand_in"));
}

#[test]
fn a_version_mismatch_changes_neither_gres_nor_features() {
    let host = Host::new(json!({"gpus": [h100("0000:1b:00.0", 0)]}));
    host.plug("0000:1b:00.0", 0, H100);
    let before = host.discover();
    host.write("nvml.json", r#"{"init": "versionMismatch"}"#);
    let after = host.discover();
    assert_eq!((after.gres(), after.features()), (before.gres(), before.features()));
    assert_warns(&after, "different versions");
}

#[test]
fn nvml_is_checked_against_pci() {
    let host = Host::new(json!({"gpus": [h100("0000:9a:00.0", 1)]}));
    host.plug("0000:1b:00.0", 0, H100);
    let inventory = host.discover();
    assert_eq!(inventory.gpus.len(), 2);
    assert_warns(&inventory, "0000:1b:00.0: on PCI, but NVML does not list it");
    assert_warns(&inventory, "0000:9a:00.0: known to the NVIDIA driver, but not found on PCI");
}

#[test]
fn a_deleted_mig_instance_is_no_lost_gpu() {
    let one = Some("1g.10gb");
    let four = mig_host(&[one; 4], &[3, 4, 5, 6]).discover();
    let three = mig_host(&[one, None, one, one], &[3, 5, 6]).discover();
    assert_eq!([&four, &three].map(|found| (found.gpus.len(), found.gres().len())), [(1, 4), (1, 3)]);
    let files = ["nvidia1", "nvidia-caps/nvidia-cap50", "nvidia-caps/nvidia-cap51"];
    assert_eq!(three.gres()[1], gres("nvidia_h100_80gb_hbm3_1g.10gb", &files));

    let none = mig_host(&[], &[]).discover();
    assert_eq!(none.gres(), []);
    assert_warns(&none, "MIG is on but has no instance");
}

#[test]
fn unlike_mig_instances_are_never_paired_by_guess() {
    let host = mig_host(&[Some("1g.10gb+me"), Some("3g.40gb")], &[2, 9]);
    let blind = host.discover();
    assert_eq!(blind.gres().iter().map(|gres| gres.ready).collect::<Vec<_>>(), [false; 2]);
    assert_warns(&blind, "nvidia-smi");

    let entry = |index, id| {
        format!(
            "    MIG Device\n        Index : {index}\n        GPU Instance ID : {id}\n        Compute Instance ID : 0\n"
        )
    };
    host.install_smi(&format!("GPU 00000000:1B:00.0\n{}{}", entry(0, 9), entry(1, 2)));
    assert_eq!(
        host.discover().gres(),
        [
            gres(
                "nvidia_h100_80gb_hbm3_1g.10gb",
                &["nvidia1", "nvidia-caps/nvidia-cap90", "nvidia-caps/nvidia-cap91"]
            ),
            gres(
                "nvidia_h100_80gb_hbm3_3g.40gb",
                &["nvidia1", "nvidia-caps/nvidia-cap20", "nvidia-caps/nvidia-cap21"]
            ),
        ]
    );

    // Without NVML, the GPU still does not pass for a whole one.
    host.write("nvml.json", r#"{"init": "versionMismatch"}"#);
    assert_eq!(host.discover().gres(), [GresDevice::default(), GresDevice::default()]);
}
