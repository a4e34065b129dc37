//! One machine of the lab.

use std::time::Duration;

use serde_json::Value;

use crate::process::{Output, Running, lab_sh};

const DEFAULT_LIMIT: Duration = Duration::from_secs(120);

/// A host of the lab. Scripts run there as root under `bash -e`, for at most 120 s.
#[derive(Clone, Debug)]
pub struct Host {
    name: String,
    ip: String,
    limit: Duration,
    with_product: bool,
}

impl Host {
    pub(crate) fn new(name: &str, ip: &str, with_product: bool) -> Self {
        Self { name: name.to_owned(), ip: ip.to_owned(), limit: DEFAULT_LIMIT, with_product }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn ip(&self) -> &str {
        &self.ip
    }

    /// The same host, with another time limit for its commands.
    pub fn within(&self, limit: Duration) -> Self {
        Self { limit, ..self.clone() }
    }

    /// Runs a script that has to succeed, and returns its trimmed stdout.
    #[track_caller]
    pub fn sh(&self, script: impl AsRef<str>) -> String {
        self.spawn(script).succeed()
    }

    #[track_caller]
    pub fn try_sh(&self, script: impl AsRef<str>) -> Output {
        self.spawn(script).finish()
    }

    pub fn spawn(&self, script: impl AsRef<str>) -> Running {
        Running::on_host(&self.name, script.as_ref(), Vec::new(), self.limit)
    }

    #[track_caller]
    pub fn json(&self, script: impl AsRef<str>) -> Value {
        let script = script.as_ref();
        let text = self.sh(script);
        match serde_json::from_str(&text) {
            Ok(value) => value,
            Err(error) => panic!("`{script}` on {} printed no JSON ({error}):\n{text}", self.name),
        }
    }

    /// Writes a file and any missing folders above it. An existing file keeps its owner and mode.
    #[track_caller]
    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = format!("'{}'", path.replace('\'', r"'\''"));
        let script = format!(r#"mkdir -p "$(dirname {path})"; cat >{path}"#);
        Running::on_host(&self.name, &script, bytes.as_ref().to_vec(), self.limit).succeed();
    }

    /// Cuts the power and boots from the same disk. Services may still be starting on return.
    #[track_caller]
    pub fn reboot(&self) {
        lab_sh(&["reboot", &self.name]);
    }

    #[track_caller]
    pub fn poweroff(&self) {
        lab_sh(&["poweroff", &self.name]);
    }

    #[track_caller]
    pub fn boot(&self) {
        lab_sh(&["boot", &self.name]);
    }

    /// Reinstalls the host: the same DMI UUID, and a disk as the test first found it.
    #[track_caller]
    pub fn reset(&self) {
        lab_sh(&["reset", &self.name]);
        if self.with_product {
            lab_sh(&["install", &self.name]);
        }
    }

    /// Installs stress-ng, fio and iperf3.
    #[track_caller]
    pub fn install_tools(&self) {
        lab_sh(&["tools", &self.name]);
    }

    /// Installs Ansible, apt, dnf, cloud-init and Prometheus. A worker also starts sshd.
    #[track_caller]
    pub fn install_admin_tools(&self) {
        lab_sh(&["admin-tools", &self.name]);
    }

    /// Cuts the power, and boots the same disk under a new DMI UUID.
    #[track_caller]
    pub fn swap_board(&self) {
        lab_sh(&["swap-board", &self.name]);
    }

    /// Boots from a copy of the disk of `original`, which goes on running.
    #[track_caller]
    pub fn boot_clone_of(&self, original: &Self) {
        lab_sh(&["clone", &self.name, &original.name]);
    }

    /// Installs the product under test over whatever the host has. Only `kube` restarts anything.
    #[track_caller]
    pub fn install(&self) {
        lab_sh(&["install", &self.name]);
    }

    /// Joins the host to NodeSet `cpu` without the agent, and waits until its node is idle.
    #[track_caller]
    pub fn join_by_hand(&self) {
        lab_sh(&["by-hand", &self.name]);
    }

    /// Plugs the worker's `eth1` into a switch, both with lldpd. `-` pulls the cable.
    #[track_caller]
    pub fn cable(&self, switch: &str) {
        lab_sh(&["cable", &self.name, switch]);
    }

    /// Makes the worker a Kubernetes Node that has the product's image, and puts the chart in `/lab/chart`.
    #[track_caller]
    pub fn start_kubelet(&self) {
        lab_sh(&["kubelet", &self.name]);
    }
}
