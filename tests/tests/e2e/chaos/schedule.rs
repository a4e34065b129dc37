//! What happens when, worked out from a seed alone.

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

    // Ordinary work, for the faults to land in.
    SpecDrain,
    HostDrain,
    Xid,
    RestartSlurmd,
    ReserveMemory,
}

use Kind::*;

const OUTAGES: [Kind; 4] = [StopApiServer, StopSlurmrestd, StopSlurmctld, FreezeController];
#[rustfmt::skip]
const ONCE: [Kind; 8] = [
    KillController, ControllerClockJump, ExpiredSlurmToken, CutControlPlanes, DeleteBundle, Reconfigure,
    DeleteMember, ReserveMemory,
];
#[rustfmt::skip]
const EACH_ROUND: [Kind; 22] = [
    KillAgent, KillAgentAtStep, KillSlurmd, RestartDbus, CutFromKubernetes, CutFromSlurm, LossyNetwork, FullDisk,
    ReadOnlyDisk, DamagedFile, ClockJump, PowerCut, ExpiredCredential, DeleteRecord, ScontrolDrain, ScontrolDrain,
    ScontrolResume, SpecDrain, SpecDrain, HostDrain, Xid, RestartSlurmd,
];
/// Past the 30 s after which the controller gives Slurm up, and past many Leases.
const LONG_OUTAGE: Duration = Duration::from_secs(40);

impl Kind {
    pub fn is_fault(self) -> bool {
        self < SpecDrain
    }

    pub fn is_on_a_host(self) -> bool {
        self >= KillAgent && self != ReserveMemory
    }
}

#[derive(Clone, Copy)]
pub struct Size {
    pub hosts: usize,
    /// How often each kind of fault strikes a host.
    pub rounds: usize,
    pub span: Duration,
    pub with_long_outage: bool,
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
    /// What a drain's reason holds, and no other's.
    pub fn tag(&self) -> String {
        if self.kind == Xid { "Xid 79".to_owned() } else { format!("step-{}.", self.id) }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "step {} ({:?} {})", self.id, self.kind, self.node)
    }
}

pub fn plan(seed: u64, size: Size) -> Vec<Step> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut kinds = [&OUTAGES[..], &ONCE, &EACH_ROUND.repeat(size.rounds)].concat();
    random.shuffle(&mut kinds);
    let (count, long) = (kinds.len(), OUTAGES[seed as usize % OUTAGES.len()]);
    let step = |(id, kind): (usize, Kind)| {
        let lasts = match kind {
            _ if kind == long && size.with_long_outage => LONG_OUTAGE,
            ScontrolDrain | SpecDrain | HostDrain | Xid => size.span.mul_f64(random.f64() / 3.0),
            _ => size.span.mul_f64(random.f64() / 8.0),
        };
        let node =
            if kind.is_on_a_host() { format!("n{}", random.usize(1..=size.hosts)) } else { String::new() };
        let at = size.span.mul_f64((id as f64 + random.f64()) / count as f64);
        Step { id, kind, node, at, lasts: Some(lasts), dice: random.usize(..1000) }
    };
    let mut steps: Vec<Step> = kinds.into_iter().enumerate().map(step).collect();
    for index in 0..count {
        let Step { kind, node, dice, .. } = &steps[index];
        let undone_by: &[Kind] = match kind {
            ScontrolDrain => &[DeleteMember, ScontrolDrain, ScontrolResume],
            SpecDrain | HostDrain if dice % 3 == 0 => &[DeleteMember],
            _ => continue,
        };
        let mut others = steps.iter().filter(|other| other.node == *node && other.id != index);
        if others.all(|other| !undone_by.contains(&other.kind)) {
            steps[index].lasts = None;
        }
    }
    steps
}

#[test]
fn a_seed_gives_one_schedule() {
    assert_eq!(plan(7, super::FULL), plan(7, super::FULL));
    assert_ne!(plan(7, super::FULL), plan(8, super::FULL));
}
