//! The site's own scripts in `checks.d`.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use sna_hardware::deadline::Worker;
use sna_plan::health::{Check, Fault, FaultTracker, Policy, ProbeVerdict};
use sna_plan::one_line;

use crate::check::HealthCheck;
use crate::probe::{DEADLINE, Probe, ProbeEffect};
use crate::scripts::child::ScriptExit;
use crate::scripts::supervisor::{ScriptRequest, SupervisedRun};
use crate::scripts::{ScriptDir, ScriptList, refused};
use crate::setup::{CommandFactory, ProbeContext};

const PREFIX: &str = "script:";
/// How long a killed script gets to go.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
pub struct ScriptCheck(Arc<Mutex<Option<ScriptList>>>);

impl HealthCheck for ScriptCheck {
    fn probes(&self, context: &ProbeContext, policy: &Policy) -> Vec<Probe> {
        let script = |name: &String| {
            let (dir, supervisor) = (context.scripts.clone(), context.supervisor.clone());
            let (script, timeout) = (name.clone(), policy.script_timeout());
            let read = move |worker| run(dir.clone(), script.clone(), timeout, supervisor.clone(), worker);
            Probe {
                own_interval: Some(policy.script_interval()),
                needs_idle: policy.idle_scripts.iter().flatten().any(|idle| idle == name),
                ..Probe::new(source(name), read)
            }
        };
        let list = self.list_probe(context.scripts.clone());
        self.listed().iter().flat_map(|list| &list.names).map(script).chain([list]).collect()
    }

    /// Of a script that is refused, and of all until they have been listed.
    fn keeps_verdict(&self, source: &str) -> bool {
        let Some(name) = source.strip_prefix(PREFIX) else { return false };
        self.listed().as_ref().is_none_or(|list| list.refused.iter().any(|(refused, _)| refused == name))
    }
}

impl ScriptCheck {
    fn listed(&self) -> MutexGuard<'_, Option<ScriptList>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn list_probe(&self, dir: ScriptDir) -> Probe {
        let (check, hung) = (self.clone(), dir.fault("does not answer"));
        let read = move || dir.list();
        Probe::on_thread("scripts", DEADLINE, read, move |list, tracker| match list {
            None => vec![ProbeEffect::Verdict(ProbeVerdict::Partial(vec![hung]))],
            Some(Err(fault)) => {
                let fault = fault.serious_if(tracker.has_run(|ran| ran.starts_with(PREFIX)));
                vec![ProbeEffect::Undamped(ProbeVerdict::Partial(vec![fault]))]
            }
            Some(Ok(list)) => {
                let faults = refusals(&list, tracker);
                *check.listed() = Some(list);
                vec![ProbeEffect::Undamped(ProbeVerdict::Complete(faults)), ProbeEffect::ListProbes]
            }
        })
    }
}

fn source(name: &str) -> String {
    format!("{PREFIX}{name}")
}

fn refusals(list: &ScriptList, tracker: &FaultTracker) -> Vec<Fault> {
    let has_run = |name| tracker.has_run(|ran| ran == source(name));
    list.refused.iter().map(|(name, fault)| fault.clone().serious_if(has_run(name))).collect()
}

/// Dropping the future kills the script.
async fn run(
    dir: ScriptDir,
    name: String,
    timeout: Duration,
    supervisor: CommandFactory,
    worker: Worker,
) -> ProbeVerdict {
    let hung = verdict(&name, ScriptExit::TimedOut, timeout);
    let (run, _guard) = match SupervisedRun::new() {
        Ok(both) => both,
        Err(error) => return ProbeVerdict::CannotRun(unsupervised(&name, &error)),
    };
    let work = move || {
        let outcome = dir.admit(&name).and_then(|file| {
            let request = ScriptRequest { name: name.clone(), file, node: dir.node.clone(), timeout };
            run.finish(supervisor(), &request).map_err(|error| unsupervised(&name, &error))
        });
        match outcome.map_or_else(ProbeVerdict::CannotRun, |exit| verdict(&name, exit, timeout)) {
            ProbeVerdict::CannotRun(_) if dir.is_removed(&name) => None.into(),
            outcome => outcome,
        }
    };
    worker.run(timeout + GRACE, work).await.unwrap_or(hung)
}

fn unsupervised(name: &str, error: &std::io::Error) -> Box<Fault> {
    refused(name, &format!("no process can be started: {error}"), "free memory or processes")
}

fn verdict(name: &str, exit: ScriptExit, timeout: Duration) -> ProbeVerdict {
    let device = format!("script {name}");
    let fault = |what: &str| {
        Fault::new(
            Check::Script,
            &device,
            &one_line(what, 200),
            "`slurm-node-agent logs --script` shows its output",
        )
    };
    let unknown = |what: &str| ProbeVerdict::Partial(vec![fault(what).kind("unknown").minor()]);
    let unable = |why: &str| {
        ProbeVerdict::CannotRun(refused(name, why, "check its #! line and the programs that it calls"))
    };
    let (status, said) = match exit {
        ScriptExit::TimedOut => {
            return Some(fault(&format!("did not finish in {} s", timeout.as_secs()))).into();
        }
        ScriptExit::NotStarted(why) => return unable(&why),
        ScriptExit::Lost => return unknown("gave no verdict (its supervisor ended)"),
        ScriptExit::Exited(status, said) => (ExitStatus::from_raw(status), said),
    };
    let said = if said.is_empty() { said } else { format!(": {said}") };
    match status.code() {
        Some(0) => None.into(),
        Some(1) => Some(fault(&format!("warns{said}")).minor()).into(),
        Some(2) => Some(fault(&format!("failed{said}")).definite()).into(),
        // How a shell or `env` says that a program is missing or cannot be run.
        Some(code @ (126 | 127)) => unable(&format!("a program cannot be started (exit code {code}){said}")),
        _ => unknown(&format!("gave no verdict ({status}){said}")),
    }
}
