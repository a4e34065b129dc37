//! `check --root`, on copies of machines.
#![cfg(test)]

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

fn check(root: &Path, format: &str) -> (Option<i32>, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_slurm-node-agent"));
    let output = command.args(["check", "-o", format, "--root"]).arg(root).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn every_check_is_listed_and_a_fault_fails_the_command() {
    let root = TempDir::new().unwrap();
    let (code, said) = check(root.path(), "text");
    assert!(code == Some(1) && said.contains("has no sys/"), "{said}");

    ["sys", "dev"].iter().for_each(|name| fs::create_dir(root.path().join(name)).unwrap());
    let line = "EXT4-fs (md0): Remounting filesystem read-only";
    fs::write(root.path().join("dev/kmsg"), format!("[    5.000000] {line} \x1b[2J\n")).unwrap();
    let (code, said) = check(root.path(), "text");
    assert!(
        code == Some(1) && said.contains("Faults: storage.") && said.contains(line) && !said.contains('\x1b'),
        "{said}"
    );

    let report: Value = serde_json::from_str(&check(root.path(), "json").1).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let of = |name: &str| checks.iter().find(|check| check["name"] == name).unwrap();
    assert_eq!(checks.len(), sna_plan::health::Check::ALL.len());
    assert_eq!(
        ["storage", "pcie", "bmc", "mount"].map(|name| &of(name)["verdict"]),
        ["fault", "ok", "skipped", "skipped"]
    );
    assert_eq!(of("storage")["findings"][0]["device"], "the file system on md0");
}

#[test]
#[ignore = "needs SNA_SHARED"]
fn shared_data_has_no_healthy_machine_with_a_fault() {
    let data = Path::new(&env::var_os("SNA_SHARED").unwrap()).join("hardware");
    let machines: Vec<_> =
        data.join("machines").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(machines.len() > 20);
    for archive in machines.into_iter().chain([data.join("fragments/h100-host-infiniband.tar.gz")]) {
        let copy = TempDir::new().unwrap();
        assert!(
            Command::new("tar")
                .arg("-xf")
                .arg(&archive)
                .arg("-C")
                .arg(copy.path())
                .status()
                .unwrap()
                .success()
        );
        let mut root = copy.path().to_owned();
        while !root.join("sys").exists() {
            root = root
                .read_dir()
                .unwrap()
                .map(|entry| entry.unwrap().path())
                .find(|path| path.is_dir())
                .unwrap();
        }
        let (code, said) = check(&root, "text");
        assert!(code == Some(0) && said.contains("No check found a fault."), "{}: {said}", archive.display());
    }
}
