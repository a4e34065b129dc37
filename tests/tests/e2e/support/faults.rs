//! Things to break on a host, in ways that leave the rest of a shared lab alone.

use sna_tests::{Host, wait_for};

use super::{Site, wait_for_status};

pub const CONFIG: &str = "/etc/slurm-node-agent/config.toml";
pub const CHECKS: &str = "/etc/slurm-node-agent/checks.d";
/// Lines for [`CONFIG`]: every check runs each second, and a mended fault ends at once.
pub const EAGER: &str =
    "health.interval_seconds = 1\nhealth.script_interval_seconds = 1\nhealth.damping_seconds = 0\n";
/// It is gone after a boot.
pub const MOUNT_SCRATCH: &str = "mkdir -p /scratch; mount -t tmpfs tmpfs /scratch; touch /scratch/input";

impl Site {
    /// Joins a worker whose kernel log is a FIFO, for [`log_xid_on`].
    #[track_caller]
    pub fn join_with_kernel_log(&self, number: usize) -> Host {
        let host = self.host(number);
        host.write("/etc/slurm-node-agent/conf.d/10-log.toml", "host.kernel_log = '/run/kmsg'");
        host.sh("echo 'p /run/kmsg' >/etc/tmpfiles.d/kmsg.conf; mkfifo /run/kmsg");
        self.join(number)
    }
}

#[track_caller]
pub fn log_xid_on(host: &Host, gpu: u32, code: u32) {
    host.sh(format!(
        "echo 'NVRM: Xid (PCI:0000:1{gpu}:00): {code}, pid=4321, name=train, stand-in' >/run/kmsg"
    ));
}

#[track_caller]
pub fn wait_for_finding(host: &Host, part: &str) {
    wait_for_status(host, &format!("to find {part:?}"), |report| {
        report["findings"].to_string().contains(part)
    });
}

/// Starts a service `sssd`, which also runs before the agent at every boot.
#[track_caller]
pub fn add_sssd(host: &Host) {
    add_service(host, "sssd", "ExecStart=sleep infinity");
    host.sh("systemctl start sssd");
}

#[track_caller]
fn add_service(host: &Host, name: &str, settings: &str) {
    host.write(
        &format!("/etc/systemd/system/{name}.service"),
        format!("[Unit]\nBefore=slurm-node-agent.service\n[Service]\n{settings}\n[Install]\nWantedBy=multi-user.target\n"),
    );
    host.sh(format!("systemctl enable --quiet --no-reload {name}"));
}

/// Replaces the file in one step, so that no run sees half of it.
#[track_caller]
pub fn install_script(host: &Host, path: &str, body: &str) {
    host.write("/run/script", format!("#!/bin/sh\n{body}\n"));
    host.sh(format!("new=$(dirname {path})/.new; install -D /run/script $new; mv $new {path}"));
}

#[track_caller]
pub fn count_lines(host: &Host, path: &str) -> usize {
    host.sh(format!("touch {path}; wc -l <{path}")).parse().unwrap()
}

/// Adds a passing site script, for [`wait_for_script_rounds`].
#[track_caller]
pub fn count_script_rounds(host: &Host) {
    install_script(host, &format!("{CHECKS}/rounds"), "echo >>/run/rounds");
}

/// Waits until every site script has had a whole turn, and the agent has its outcome.
#[track_caller]
pub fn wait_for_script_rounds(host: &Host) {
    let before = count_lines(host, "/run/rounds");
    wait_for("three rounds of site scripts", || {
        let rounds = count_lines(host, "/run/rounds") - before;
        if rounds >= 3 { Ok(()) } else { Err(format!("{rounds} rounds")) }
    });
}

/// From its next boot, the API server refuses the host as if it were down.
#[track_caller]
pub fn boot_without_kubernetes(host: &Host) {
    host.write("/etc/outage.nft", outage("reject with tcp reset"));
    add_service(host, "outage", "Type=oneshot\nExecStart=nft -f /etc/outage.nft");
}

#[track_caller]
pub fn drop_packets_to_kubernetes(host: &Host) {
    host.sh(format!("nft '{}'", outage("drop")));
}

#[track_caller]
pub fn end_outage(host: &Host) {
    host.sh("nft delete table ip outage");
}

fn outage(verdict: &str) -> String {
    format!(
        "table ip outage {{ chain out {{ type filter hook output priority 0; ip daddr 10.77.0.1 tcp dport 6443 {verdict}; }}; }}\n"
    )
}
