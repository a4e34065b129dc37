//! Readings from outside the product: /proc, logs and the API server's own counts.

use std::time::UNIX_EPOCH;

use sna_tests::Host;

pub const AGENT: &str = "slurm-node-agent";
pub const CONTROLLER: &str = "sna-controller";

/// Unix seconds. All hosts share the clock.
pub fn now() -> f64 {
    UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

pub fn number(host: &Host, script: impl AsRef<str>) -> f64 {
    let text = host.sh(script);
    text.parse().unwrap_or_else(|_| panic!("{text:?} is not a number"))
}

fn proc_of(unit: &str) -> String {
    format!("/proc/$(systemctl show {unit} -P MainPID)")
}

/// A field of the unit's /proc/PID/status, in KiB.
pub fn memory(host: &Host, unit: &str, field: &str) -> f64 {
    number(host, format!("grep {field} {}/status | tr -dc 0-9", proc_of(unit)))
}

/// Of the whole unit, with threads and children that have ended.
pub fn cpu_seconds(host: &Host, unit: &str) -> f64 {
    let stat = format!("/sys/fs/cgroup/system.slice/{unit}.service/cpu.stat");
    number(host, format!("grep usage_usec {stat} | tr -dc 0-9")) / 1e6
}

/// How often the threads that live now have slept.
pub fn sleeps(host: &Host, unit: &str) -> f64 {
    let counts = host.sh(format!("grep -h ^voluntary_ctxt {}/task/*/status | cut -f2", proc_of(unit)));
    counts.lines().map(|count| count.parse::<f64>().unwrap()).sum()
}

/// When each line that matches was logged, and its text.
pub fn logged(host: &Host, unit: &str, pattern: &str) -> Vec<(f64, String)> {
    let lines =
        host.sh(format!("journalctl --sync; journalctl -q -u {unit} -o short-unix -g '{pattern}' || true"));
    let split =
        |line: &str| line.split_once(' ').map(|(time, text)| (time.parse().unwrap(), text.to_owned()));
    lines.lines().filter_map(split).collect()
}

/// A page of Prometheus metrics.
pub struct Metrics(String);

impl Metrics {
    pub fn of_controller(kube: &Host) -> Self {
        Self(kube.sh("curl -sf 127.0.0.1:9818/metrics"))
    }

    /// `None` while it does not answer.
    pub fn of_api_server(kube: &Host) -> Option<Self> {
        let output = kube.try_sh(
            "set -o pipefail; curl -sfm 20 --cacert /lab/ca.crt -H @/lab/admin.header https://10.77.0.1:6443/metrics |
            grep -E '^(apiserver_request_total|authorization_|go_gc_duration_seconds_count)'",
        );
        output.success().then_some(Self(output.stdout))
    }

    pub fn samples(&self) -> impl Iterator<Item = (&str, f64)> {
        let lines = self.0.lines().filter(|line| !line.starts_with('#'));
        lines.filter_map(|line| line.rsplit_once(' ')).map(|(series, value)| (series, value.parse().unwrap()))
    }

    /// The sum of the series whose names and labels hold every one of `parts`.
    pub fn sum(&self, parts: &[&str]) -> f64 {
        let chosen = self.samples().filter(|(series, _)| parts.iter().all(|part| series.contains(part)));
        chosen.fold(0.0, |sum, (_, value)| sum + value)
    }
}
