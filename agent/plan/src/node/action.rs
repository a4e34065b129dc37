//! Every effect that the daemon has, and how each one ended.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{AttributeUpdate, ReservedBy, Resources};
use crate::Seconds;
use crate::burn_in::{TestOutcome, TestRun};
use crate::repair::IncidentFault;

#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr, strum::VariantNames)]
pub enum Action {
    ReadSlurm(SlurmQuery),

    /// Makes the agent's reservation, unless it is there.
    Reserve,
    /// Deletes a reservation, unless it is gone.
    Unreserve(ReservedBy),

    Drain {
        reason: String,
    },
    /// Slurm's state FAIL, which closes the node as DRAIN does and still lets Slurm's own drains show.
    Fail {
        reason: String,
    },
    /// Drain under another party's reason, which Slurm has dropped or is about to.
    KeepForeign {
        reason: String,
    },
    Undrain,
    Resume,
    /// Kills jobs. Only a forced leave asks for it.
    SetDown {
        reason: String,
    },
    UpdateRecord(Box<AttributeUpdate>),
    /// Our reservations go with it.
    DeleteRecord,
    /// Puts the node back into the reservations that it left with its last record.
    Rebook(Vec<String>),

    InspectHost {
        hooks: Vec<Hook>,
    },
    StartSlurmd,
    RestartSlurmd,
    StopSlurmd,
    StartHook(Hook),
    /// Forgets how a hook ended, so that it can run again.
    ResetHook(Hook),
    Reboot,

    /// Names, the `slurm` user and the pool that the host is to move to.
    LookUp,
    WriteFiles(FilesRequest),

    /// Whether slurmctld takes the installed key.
    TestKey,
    /// Whether slurmd takes a request and never answers it.
    ProbeSlurmd,
    /// Why slurmd has not registered.
    Diagnose,

    /// Clears the latched faults up to this sequence, and runs every check again.
    Recheck {
        up_to: u64,
    },
    /// Runs every check again, and clears nothing.
    RunChecks,
    AcceptHardware,

    RunTest(Box<TestRun>),
    /// Has the running test end early, and so fail to give a result.
    StopTest,
    /// Ends what is left of a test that an earlier agent began.
    EndStrayTest,
    /// By PCI address.
    ResetGpus(Vec<String>),
    TellJobs(JobNotice),
    /// Runs the site's hook for tickets, if it has one.
    FileTicket(Box<Ticket>),

    ForgetPreviousKey,
    /// Takes the bundle of the pool that `spec.nodeSet` names.
    EnterPool,
    Answer {
        id: u64,
        result: Result<(), String>,
    },
    /// The node is out of Slurm: undo the host's files and end.
    FinishLeaving,
    /// The node is as closed as it can be before the host or the container stops.
    Exit,
}

/// Actions of different queues run side by side, so that a slow one holds up only its like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ActionQueue {
    Read,
    Reservation,
    Write,
    Host,
    LookUp,
    Files,
    Probe,
    Recheck,
    Hardware,
    /// What must have the host to itself.
    Test,
    Notice,
    Ticket,
}

impl Action {
    /// `None` for one that is done at once, and reports no [`Finished`].
    pub fn queue(&self) -> Option<ActionQueue> {
        use Action::*;
        Some(match self {
            ReadSlurm(_) => ActionQueue::Read,
            Reserve | Unreserve(_) => ActionQueue::Reservation,
            Drain { .. } | Fail { .. } | KeepForeign { .. } | SetDown { .. } => ActionQueue::Write,
            Undrain | Resume | UpdateRecord(_) | DeleteRecord | Rebook(_) => ActionQueue::Write,
            InspectHost { .. } | StartSlurmd | RestartSlurmd | StopSlurmd => ActionQueue::Host,
            StartHook(_) | ResetHook(_) | Reboot => ActionQueue::Host,
            LookUp => ActionQueue::LookUp,
            WriteFiles(_) => ActionQueue::Files,
            TestKey | ProbeSlurmd | Diagnose => ActionQueue::Probe,
            Recheck { .. } | RunChecks => ActionQueue::Recheck,
            AcceptHardware => ActionQueue::Hardware,
            RunTest(_) | EndStrayTest | ResetGpus(_) => ActionQueue::Test,
            TellJobs(_) => ActionQueue::Notice,
            FileTicket(_) => ActionQueue::Ticket,
            StopTest | ForgetPreviousKey | EnterPool | Answer { .. } | FinishLeaving | Exit => return None,
        })
    }

    /// It replaces the node's state or reason, whoever set them.
    pub fn sets_state(&self) -> bool {
        use Action::*;
        matches!(self, Drain { .. } | Fail { .. } | KeepForeign { .. } | SetDown { .. } | Undrain | Resume)
    }
}

/// What to read beside the node, which comes last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlurmQuery {
    /// A drain waits for the answer, so a route that has failed is not tried first.
    pub urgent: bool,
    pub steps: bool,
    pub reservation: bool,
    /// These lists are large.
    pub claims: bool,
    pub slurmctld_start: bool,
    pub other_slurmd: bool,
}

/// For the jobs that a fault has hit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JobNotice {
    pub incident: u32,
    pub text: String,
    pub began: Seconds,
    pub returned: Option<Seconds>,
    /// Also look in Slurm's list of all jobs, for those that have no step here or have died already. A fault
    /// of the software may strike a whole pool at once, and that list is large.
    pub search: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub incident: u32,
    pub fault: IncidentFault,
    pub jobs: Vec<u32>,
    /// The cause of a quarantine, if that is the news.
    pub quarantine: Option<String>,
}

/// What the step decides of slurmd's files. The rest follows from the settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FilesRequest {
    pub resources: Option<Resources>,
    pub key: KeyChoice,
    /// The list of GPUs stays as the record has it, for the jobs that use them.
    pub keep_gres: bool,
    /// Only at the join: what an administrator puts there afterwards is theirs.
    pub clear_the_way: bool,
    /// A restart that was asked for is one more input of slurmd's, so that it is made exactly once.
    pub restarts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Hook {
    BeforeReboot,
    EnterStandby,
    LeaveStandby,
}

impl Hook {
    pub fn name(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug)]
pub struct Finished {
    pub action: Action,
    pub result: Result<ProbeResult, String>,
    pub took: Duration,
}

/// What a probe found. Reads and inspections leave their answers in the observation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProbeResult {
    Done,
    Key(KeyVerdict),
    SlurmdHangs,
    Diagnosis(String),
    Test(TestOutcome),
    /// Those that were told.
    Jobs(Vec<u32>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum KeyChoice {
    /// The same as the newest while the host has only one.
    #[default]
    Previous,
    Newest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyVerdict {
    Accepted,
    Refused,
    /// slurmctld did not answer, which says nothing of the key.
    NoAnswer,
    /// The host has no `scontrol` to ask with.
    CannotAsk,
}
