//! Runs one script, and says what its end means.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration};

use sna_hardware::deadline::Worker;
use sna_plan::{
    health::{Check, Coverage, Fault},
    one_line,
};

use super::{
    Site,
    child::ScriptExit,
    refused,
    supervisor::{ScriptRequest, SupervisedRun},
};
use crate::{
    SupervisorCommand,
    probe::{Outcome, complete},
};

/// How long a killed script gets to go.
const GRACE: Duration = Duration::from_secs(2);

impl Site {
    /// Dropping the future kills the script.
    pub(crate) async fn run(
        self,
        name: String,
        timeout: Duration,
        supervisor: SupervisorCommand,
        worker: Worker,
    ) -> Outcome {
        let hung = verdict(&name, ScriptExit::TimedOut, timeout);
        let (run, _guard) = match SupervisedRun::new() {
            Ok(both) => both,
            Err(error) => return Outcome::Refused(unsupervised(&name, &error)),
        };
        let work = move || {
            let outcome = self.admit(&name).and_then(|file| {
                let request = ScriptRequest { file, node: self.node.clone(), timeout };
                run.finish(supervisor(), &request).map_err(|error| unsupervised(&name, &error))
            });
            match outcome.map_or_else(Outcome::Refused, |exit| verdict(&name, exit, timeout)) {
                Outcome::Refused(_) if self.is_removed(&name) => complete(None),
                outcome => outcome,
            }
        };
        worker.run(timeout + GRACE, work).await.unwrap_or(hung)
    }
}

fn unsupervised(name: &str, error: &std::io::Error) -> Box<Fault> {
    refused(name, &format!("no process can be started: {error}"), "free memory or processes")
}

fn verdict(name: &str, exit: ScriptExit, timeout: Duration) -> Outcome {
    let fault = |what: &str| {
        Fault::new(
            Check::Script,
            &format!("script {name}"),
            &one_line(what, 200),
            "run it by hand to see more",
        )
    };
    let unknown = |what: &str| Outcome::Faults(vec![fault(what).kind("unknown").minor()], Coverage::Partial);
    let unable =
        |why: &str| Outcome::Refused(refused(name, why, "check its #! line and the programs that it calls"));
    let (status, said) = match exit {
        ScriptExit::TimedOut => {
            return complete(Some(fault(&format!("did not finish in {} s", timeout.as_secs()))));
        }
        ScriptExit::NotStarted(why) => return unable(&why),
        ScriptExit::Lost => return unknown("gave no verdict (its supervisor ended)"),
        ScriptExit::Exited(status, said) => (ExitStatus::from_raw(status), said),
    };
    let said = if said.is_empty() { said } else { format!(": {said}") };
    match status.code() {
        Some(0) => complete(None),
        Some(1) => complete(Some(fault(&format!("warns{said}")).minor())),
        Some(2) => complete(Some(fault(&format!("failed{said}")).definite())),
        // How a shell or `env` says that a program is missing or cannot be run.
        Some(code @ (126 | 127)) => unable(&format!("a program cannot be started (exit code {code}){said}")),
        _ => unknown(&format!("gave no verdict ({status}){said}")),
    }
}
