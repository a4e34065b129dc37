//! slurmd: its version, its process and its registration.

use sna_api::Bundle;
use sna_api::member::Mode;
use sna_host::runner::SlurmdRunner;
use sna_host::systemd::{Activity, Systemd};
use sna_host::unit_problems;
use sna_slurm::Node;

use super::network::NetworkProbe;
use super::saved::SavedHost;
use super::slurm::SlurmLookup;
use crate::CheckName::{Agent, Cgroup, Clock, Gres, Health, Key, Names, ToSlurmctld, Versions};
use crate::{CheckName, CheckStatus, Verdict, Verdicts, verdicts, within};

/// Each of these keeps a running slurmd from registering.
const BEFORE_REGISTRATION: [CheckName; 6] = [Key, Clock, Versions, Cgroup, Names, ToSlurmctld];

pub enum SlurmdLookup {
    /// Since this time in Unix seconds.
    Running(u64),
    /// What it is instead.
    Absent(&'static str),
    Unknown(String),
}

pub fn versions(installed: &Result<String, String>, bundle: &Bundle, node: Option<&Node>) -> Verdict {
    let installed = match installed {
        Ok(installed) => installed,
        Err(cause) => return Verdict::failed(cause, "install slurmd in the cluster's release"),
    };
    let verdict = verdicts::versions(installed, bundle.slurm_version.as_deref());
    match node.filter(|node| verdict.status == CheckStatus::Ok && !installed.contains(&node.version)) {
        Some(node) => Verdict::warning(
            format!("{installed} is installed, and slurmd {} runs", node.version),
            "restart slurmd (running jobs continue)",
        ),
        None => verdict,
    }
}

pub async fn process(mode: Mode) -> SlurmdLookup {
    match within(SlurmdRunner::new(mode, &Systemd::default()).state()).await {
        Err(cause) => SlurmdLookup::Unknown(cause),
        Ok(unit) if !unit.installed && unit.activity != Activity::Active => {
            SlurmdLookup::Absent("has no unit, or a masked one")
        }
        Ok(unit) => match unit.activity {
            Activity::Active => SlurmdLookup::Running(unit.started),
            Activity::Changing => SlurmdLookup::Absent("has not finished starting or stopping"),
            Activity::Inactive => SlurmdLookup::Absent("is not running"),
            Activity::Failed => SlurmdLookup::Absent("has failed"),
        },
    }
}

/// The site may have changed its unit since the join.
pub async fn with_sites_unit(verdict: Verdict, saved: &SavedHost, bundle: &Bundle) -> Verdict {
    if saved.host.mode != Mode::Systemd || verdict.status != CheckStatus::Ok {
        return verdict;
    }
    match &unit_problems::find(saved.settings(), Some(bundle), &Systemd::default()).await[..] {
        [] => verdict,
        problems => {
            Verdict::warning(problems.join("; "), "mend slurmd's unit, and run `systemctl daemon-reload`")
        }
    }
}

pub fn evaluate(
    results: &Verdicts,
    saved: &SavedHost,
    process: &SlurmdLookup,
    network: &NetworkProbe,
    view: &SlurmLookup,
) -> Verdict {
    let log = saved.log("slurmd");
    let cause = results.broken(&BEFORE_REGISTRATION);
    let started = match process {
        SlurmdLookup::Running(started) => *started,
        SlurmdLookup::Unknown(cause) => {
            return Verdict::failed(cause, "check systemd and D-Bus, which the agent needs");
        }
        SlurmdLookup::Absent(state) => {
            let cause = cause.or(results.broken(&[Gres, Agent, Health]));
            let fix = match cause {
                Some(cause) => format!("fix `{cause}` first, and the agent starts slurmd; see {log}"),
                None => format!("see {log}; the agent keeps trying to start it"),
            };
            return Verdict::failed(format!("slurmd {state}"), fix);
        }
    };
    if network.slurmd_hangs {
        let fix = format!("see {log}, and restart slurmd (running jobs continue)");
        return Verdict::failed("slurmd runs but does not answer", fix);
    }
    let Some(record) = &view.record else {
        return Verdict::skipped("slurmd runs, and Slurm cannot be asked whether it has registered");
    };
    let registered_at = record.as_ref().and_then(|node| node.slurmd_start_time.get());
    match (registered_at.is_some_and(|at| at >= started), cause) {
        (true, _) => Verdict::ok("running and registered"),
        (false, Some(cause)) => Verdict::needs(cause),
        (false, None) if record.is_none() => Verdict::failed(
            "slurmd runs, and Slurm has no record of the node",
            format!("restart slurmd so that it registers again; if that fails, check MaxNodeCount and {log}"),
        ),
        (false, None) => {
            Verdict::failed("slurmd runs but has not registered", format!("see {log} and slurmctld's log"))
        }
    }
}
