//! One thing that the test does to the cluster.

use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillController,
    FreezeController,
    ControllerClockJump,
    ExpiredSlurmToken,
    StopApiServer,
    StopSlurmrestd,
    StopSlurmctld,
    CutControlPlanes,
    DeleteBundle,
    Reconfigure,
    WrongKeyInSecret,
    KillSlurmctld,

    // From here on, each strikes one host.
    KillAgent,
    KillAgentAtStep,
    KillSlurmd,
    RestartDbus,
    CutFromKubernetes,
    CutFromSlurm,
    LossyNetwork,
    FullDisk,
    ReadOnlyDisk,
    DamagedFile,
    ClockJump,
    PowerCut,
    ExpiredCredential,
    DeleteMember,
    DeleteRecord,
    ScontrolDrain,
    ScontrolResume,
    LostMount,
    StoppedUnit,
    FullListedDisk,
    FailingScript,
    /// `scontrol resume`, and at once an Xid on another GPU.
    SecondXid,
    XidUnderDrain,
    Xid64,
    BootWithoutKubernetes,
    ScontrolReboot,
    RebootForJob,
    FailingEpilog,
    DelayedRelease,
    NewAddress,
    Twin,
    /// One that the agent repairs, by a reset or else by a reboot.
    RepairedXid,
    FailingTest,

    // Ordinary work, for the faults to land in.
    SpecDrain,
    HostDrain,
    Xid,
    RestartSlurmd,
    RequestedTest,
    Comment,
    ReserveMemory,
}

use Kind::*;

pub const XIDS: [Kind; 5] = [Xid, SecondXid, XidUnderDrain, Xid64, RepairedXid];
pub const BOOTS: [Kind; 5] = [PowerCut, ScontrolReboot, RebootForJob, RepairedXid, FailingTest];

impl Kind {
    pub fn is_fault(self) -> bool {
        self < SpecDrain
    }

    pub fn is_on_a_host(self) -> bool {
        self >= KillAgent && self != ReserveMemory
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub id: usize,
    pub kind: Kind,
    /// Empty for what strikes the whole cluster.
    pub node: String,
    pub at: Duration,
    /// `None` for a drain that stands until the hosts have been seen to converge under it.
    pub lasts: Option<Duration>,
    /// Chooses among a kind's variants.
    pub dice: usize,
}

impl Step {
    /// What a drain's reason holds, and no other's on that host at the time.
    pub fn tag(&self) -> String {
        match self.kind {
            // Each Xid has a GPU of its own.
            kind if XIDS.contains(&kind) => format!("{:04x}:12:00", self.id),
            LostMount => "/scratch".to_owned(),
            StoppedUnit => "site-daemon".to_owned(),
            FullListedDisk => "/listed".to_owned(),
            FailingScript => "fans".to_owned(),
            FailingEpilog => "Epilog error".to_owned(),
            _ => format!("step-{}.", self.id),
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "step {} ({:?} {})", self.id, self.kind, self.node)
    }
}
