//! What happens when, worked out from a seed alone.

use std::time::Duration;

use fastrand::Rng;

use super::step::Kind::{self, *};
use super::step::Step;

const OUTAGES: [Kind; 4] = [StopApiServer, StopSlurmrestd, StopSlurmctld, FreezeController];
const EACH_ACT: [Kind; 6] =
    [KillController, ControllerClockJump, ExpiredSlurmToken, CutControlPlanes, DeleteBundle, Reconfigure];
/// These take too long for a short run.
#[rustfmt::skip]
const SLOW: [Kind; 11] = [
    WrongKeyInSecret, KillSlurmctld, Xid64, BootWithoutKubernetes, ScontrolReboot, RebootForJob, NewAddress, Twin,
    RepairedXid, RepairedXid, FailingTest,
];
#[rustfmt::skip]
const EACH_ROUND: [Kind; 28] = [
    KillAgent, KillAgentAtStep, KillSlurmd, RestartDbus, CutFromKubernetes, CutFromSlurm, LossyNetwork, FullDisk,
    ReadOnlyDisk, DamagedFile, ClockJump, PowerCut, ExpiredCredential, DeleteRecord, ScontrolDrain, ScontrolResume,
    LostMount, StoppedUnit, FullListedDisk, FailingScript, SecondXid, XidUnderDrain, DelayedRelease,
    SpecDrain, SpecDrain, HostDrain, RestartSlurmd, RequestedTest,
];
/// Past the 30 s after which the controller gives Slurm up, and past many Leases.
const LONG_OUTAGE: f64 = 40.0;
/// Only drains this close to the end may stand, or they would keep the jobs off their hosts.
const LAST_SECONDS: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub struct Size {
    pub hosts: usize,
    /// Each act has every fault of the whole cluster once. The next follows with no pause.
    pub acts: usize,
    /// How often in an act each kind of fault strikes a host.
    pub rounds: usize,
    pub act_seconds: f64,
    pub with_slow_faults: bool,
}

pub fn has_epilog(seed: u64) -> bool {
    seed % 2 == 1
}

struct Plan {
    random: Rng,
    steps: Vec<Step>,
}

impl Plan {
    fn push(&mut self, kind: Kind, host: usize, at: f64, lasts: f64) {
        self.steps.push(Step {
            id: self.steps.len(),
            kind,
            node: if kind.is_on_a_host() { format!("n{host}") } else { String::new() },
            at: Duration::from_secs_f64(at),
            lasts: Some(Duration::from_secs_f64(lasts)),
            dice: self.random.usize(..1000),
        });
    }

    /// Adds a fault with the steps that it needs around it: each kind, its delay and how long it lasts.
    fn add(&mut self, kind: Kind, host: usize, at: f64, lasts: f64) {
        let steps: &[(Kind, f64, f64)] = match kind {
            SecondXid => &[(Xid, 0.0, 7.0 + lasts), (kind, 1.0, 5.0 + lasts)],
            XidUnderDrain => &[(ScontrolDrain, 0.0, 3.0), (kind, 0.5, 5.0 + lasts)],
            Xid64 => &[(kind, 0.0, 12.0 + lasts), (PowerCut, 2.0, 0.0)],
            KillSlurmctld => &[(Xid, 0.0, 12.0), (kind, 0.5, lasts / 4.0)],
            BootWithoutKubernetes => &[(PowerCut, 0.0, 6.0), (kind, 0.5, 14.0), (SpecDrain, 1.0, 15.0)],
            ScontrolReboot => &[(kind, 0.0, 0.0), (LostMount, 1.0, 15.0 + lasts)],
            FailingEpilog => &[(kind, 0.0, 4.0 + lasts), (HostDrain, 0.2, 3.0)],
            DelayedRelease => &[(kind, 0.0, 3.0 + lasts), (ScontrolDrain, 1.0, 6.0 + lasts)],
            // Long enough for a poll to find them.
            FullListedDisk | FailingScript | WrongKeyInSecret | Twin => &[(kind, 0.0, 3.0 + lasts)],
            _ => &[(kind, 0.0, lasts)],
        };
        for (kind, delay, lasts) in steps {
            self.push(*kind, host, at + delay, *lasts);
        }
    }
}

pub fn plan(seed: u64, size: Size) -> Vec<Step> {
    let mut plan = Plan { random: Rng::with_seed(seed), steps: Vec::new() };
    (1..=size.hosts).for_each(|host| plan.push(Comment, host, 0.0, 0.0));
    for act in 0..size.acts {
        let mut kinds = [&OUTAGES[..], &EACH_ACT, &EACH_ROUND.repeat(size.rounds)].concat();
        kinds.extend(SLOW.iter().filter(|_| size.with_slow_faults));
        kinds.extend([FailingEpilog].repeat(size.rounds * usize::from(has_epilog(seed))));
        kinds.extend((act % 2 == 0).then_some(ReserveMemory));
        // Its host stays away until the end.
        kinds.extend((act + 1 == size.acts).then_some(DeleteMember));
        plan.random.shuffle(&mut kinds);
        let long = (size.with_slow_faults && act % 2 == 0).then(|| OUTAGES[(seed as usize + act / 2) % 4]);
        for (index, kind) in kinds.iter().enumerate() {
            let scale = size.act_seconds.min(45.0) * plan.random.f64();
            let lasts = match kind {
                _ if Some(*kind) == long => LONG_OUTAGE,
                ScontrolDrain | SpecDrain | HostDrain => scale / 3.0,
                _ => scale / 8.0,
            };
            let within = (index as f64 + plan.random.f64()) / kinds.len() as f64;
            let host = plan.random.usize(1..=size.hosts);
            // The comments come first.
            plan.add(*kind, host, 1.0 + size.act_seconds * (act as f64 + within), lasts);
        }
    }
    let mut steps = plan.steps;
    let end = Duration::from_secs_f64(size.act_seconds * size.acts as f64);
    for index in 0..steps.len() {
        let Step { kind, node, dice, at, .. } = &steps[index];
        let undone_by: &[Kind] = match kind {
            _ if *at + LAST_SECONDS < end => continue,
            ScontrolDrain => &[DeleteMember, ScontrolDrain, ScontrolResume, SecondXid, ScontrolReboot],
            SpecDrain | HostDrain if dice % 3 == 0 => &[DeleteMember],
            _ => continue,
        };
        // An earlier step may have had to wait for its turn.
        let is_near = |other: &&Step| other.kind == DeleteMember || other.at + LAST_SECONDS > *at;
        let others = steps.iter().filter(|other| other.node == *node && other.id != index);
        if others.filter(is_near).all(|other| !undone_by.contains(&other.kind)) {
            steps[index].lasts = None;
        }
    }
    steps
}

/// Holds, Xids, resumes and administrators' drains, one case at a time on each host, and no outage
/// that could excuse anything.
pub fn focused(seed: u64, hosts: usize) -> Vec<Step> {
    let mut plan = Plan { random: Rng::with_seed(seed), steps: Vec::new() };
    for host in 1..=hosts {
        for turn in 0..4 {
            let at = 10.0 * turn as f64 + plan.random.f64();
            let hold = [SpecDrain, HostDrain, LostMount][plan.random.usize(..3)];
            match (host + turn) % 4 {
                0 => plan.add(SecondXid, host, at, 0.5),
                1 => plan.add(XidUnderDrain, host, at, 1.0),
                2 => {
                    plan.push(hold, host, at, 7.0);
                    plan.push(ScontrolResume, host, at + 2.5, 0.0);
                    plan.push(ScontrolResume, host, at + 5.0, 0.0);
                }
                _ => {
                    plan.push(hold, host, at, 4.5);
                    plan.push(ScontrolDrain, host, at + 1.0, 7.0);
                }
            }
        }
    }
    plan.steps
}

#[test]
fn a_seed_gives_one_schedule() {
    assert_eq!(plan(7, super::FULL), plan(7, super::FULL));
    assert_ne!(plan(7, super::FULL), plan(8, super::FULL));
}
