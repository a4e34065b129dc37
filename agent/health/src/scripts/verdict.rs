//! Runs one script, and says what its end means.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration};

use sna_plan::{
    health::{Check, Coverage, Fault},
    one_line,
};

use super::{
    Site,
    child::End,
    refused,
    supervisor::{Order, Run},
};
use crate::{
    SupervisorCommand,
    probe::{Outcome, complete},
    worker::Worker,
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
        let hung = verdict(&name, End::TimedOut, timeout);
        let (run, _guard) = match Run::new() {
            Ok(both) => both,
            Err(error) => return Outcome::Refused(unsupervised(&name, &error)),
        };
        let work = move || {
            let outcome = self.admit(&name).and_then(|file| {
                let order = Order { file, node: self.node.clone(), timeout };
                run.finish(supervisor(), &order).map_err(|error| unsupervised(&name, &error))
            });
            match outcome.map_or_else(Outcome::Refused, |end| verdict(&name, end, timeout)) {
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

fn verdict(name: &str, end: End, timeout: Duration) -> Outcome {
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
    let (status, said) = match end {
        End::TimedOut => return complete(Some(fault(&format!("did not finish in {} s", timeout.as_secs())))),
        End::NotStarted(why) => return unable(&why),
        End::Lost => return unknown("gave no verdict (its supervisor ended)"),
        End::Exited(status, said) => (ExitStatus::from_raw(status), said),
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
