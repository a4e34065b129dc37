//! `doctor`: each test breaks links and sees exactly those named.

mod cluster;
mod host;
mod job;
mod rare;

use std::collections::BTreeSet;

use serde_json::Value;
use sna_tests::{Host, Output, wait_for};

use crate::support::*;

const DOCTOR: &str = "slurm-node-agent doctor";
const FAKETIME: &str =
    "LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketime.so.1) FAKETIME=+5m DONT_FAKE_MONOTONIC=1";

struct Report {
    json: Value,
    output: Output,
    /// Asks again, for a report that was waited for: its other checks may settle later than its faults.
    again: Option<Box<dyn Fn() -> Self>>,
}

impl Report {
    #[track_caller]
    fn of(host: &Host, command: &str) -> Self {
        Self::from(host.try_sh(format!("{command} -o json")))
    }

    /// Every report is also checked for a fix to each fault, and for join tokens and JWTs.
    #[track_caller]
    fn from(output: Output) -> Self {
        let json = serde_json::from_str(&output.stdout).unwrap_or_else(|_| panic!("no report: {output}"));
        let report = Self { json, output, again: None };
        for check in report.with("failed").chain(report.with("warning")) {
            assert!(!text(&check["fix"]).is_empty(), "{check}");
        }
        assert_eq!(report.output.code == 1, report.with("failed").count() > 0, "{}", report.output);
        assert!(
            !report.output.stdout.contains("eyJ") && !report.output.stdout.contains("sna1."),
            "{}",
            report.output
        );
        report
    }

    fn with(&self, status: &str) -> impl Iterator<Item = &Value> {
        self.json["checks"].as_array().unwrap().iter().filter(move |check| check["status"] == status)
    }

    fn has(&self, status: &str, name: &str, part: &str) -> bool {
        self.with(status).any(|check| check["name"] == name && check.to_string().contains(part))
    }

    /// These checks fail, each saying its part, and no other does.
    fn fails_only(&self, faults: &[(&str, &str)]) -> bool {
        let failed: BTreeSet<_> = self.with("failed").map(|check| check["name"].as_str().unwrap()).collect();
        failed == faults.iter().map(|(name, _)| *name).collect()
            && faults.iter().all(|(name, part)| self.has("failed", name, part))
    }

    fn summary(&self) -> String {
        let checks = ["failed", "warning", "skipped"].into_iter().flat_map(|status| self.with(status));
        checks.map(|check| format!("\n{check}")).collect()
    }

    #[track_caller]
    fn failing(self, faults: &[(&str, &str)]) -> Self {
        assert!(self.fails_only(faults), "expected only {faults:?} in: {}", self.summary());
        self
    }

    #[track_caller]
    fn and(mut self, status: &str, checks: &[(&str, &str)]) -> Self {
        let has_all = |report: &Self| checks.iter().all(|(name, part)| report.has(status, name, part));
        if let Some(again) = self.again.as_ref().filter(|_| !has_all(&self)) {
            self = wait_for(&format!("doctor to say {status} of {checks:?}"), || {
                let report = again();
                if has_all(&report) { Ok(report) } else { Err(report.summary()) }
            });
        }
        for (name, part) in checks {
            assert!(self.has(status, name, part), "{name} is not {status} with {part:?}: {}", self.summary());
        }
        self
    }

    #[track_caller]
    fn passing(self, names: &str) -> Self {
        self.and("ok", &names.split(' ').map(|name| (name, "")).collect::<Vec<_>>())
    }
}

/// Waits until exactly these checks fail.
#[track_caller]
fn finds(host: &Host, command: &str, faults: &[(&str, &str)]) -> Report {
    let report = wait_for(&format!("doctor to find only {faults:?}"), || {
        let report = Report::of(host, command);
        if report.fails_only(faults) { Ok(report) } else { Err(report.summary()) }
    });
    let (host, command) = (host.clone(), command.to_owned());
    let faults: Vec<_> = faults.iter().map(|&(name, part)| (name.to_owned(), part.to_owned())).collect();
    let again = move || {
        finds(&host, &command, &faults.iter().map(|(name, part)| (&**name, &**part)).collect::<Vec<_>>())
    };
    Report { again: Some(Box::new(again)), ..report }
}

/// `hook` is `input` or `output`. [`unblock`] lifts every rule.
#[track_caller]
fn block(host: &Host, hook: &str, packets: &str) {
    host.sh(format!(
        "nft 'table ip lab {{ chain on_{hook} {{ type filter hook {hook} priority 0; {packets} reject with tcp reset; }}; }}'"
    ));
}

#[track_caller]
fn unblock(host: &Host) {
    host.sh("nft flush ruleset");
}

/// Closes slurmd's port to all but the host itself, and makes slurmctld call.
#[track_caller]
fn block_slurmctlds_calls(site: &Site, host: &Host) {
    // Slurm may send its call by way of another node.
    block(host, "input", &format!("ip saddr != {{ {}, 127.0.0.1 }} tcp dport 6818", host.ip()));
    make_slurmctld_call(site, host.name());
}

/// Slurm shows the node as NOT_RESPONDING from now until it takes the call for answered.
#[track_caller]
fn make_slurmctld_call(site: &Site, node: &str) {
    site.scontrol(&format!("update nodename={node} state=drain reason=test"));
    site.scontrol(&format!("update nodename={node} state=undrain"));
}

/// Registers slurmd again, from behind source NAT.
#[track_caller]
fn translate(site: &Site, host: &Host) {
    site.ctl().sh(format!(
        "nft 'table ip lab {{ chain in {{ type nat hook input priority 100; ip saddr {} tcp dport 6817 snat to 10.77.0.99; }}; }}'
        ip neighbour replace 10.77.0.99 dev eth0 lladdr 02:00:00:00:00:99",
        host.ip()
    ));
    host.sh("systemctl restart slurmd");
}
