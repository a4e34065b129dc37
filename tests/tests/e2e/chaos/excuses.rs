//! When a job may start on a host that its agent wants closed, because no design could have stopped it.

use super::checker::{Checker, RESTORING};
use super::closed_periods::ClosedPeriod;
use super::injector::{StepRecord, Time};
use super::step::Kind::{self, *};

/// For one write to reach Slurm, on two cores that are shared with the whole cluster.
const WRITE: Time = 1.0;
/// After a fault's end, for a process to start or for TCP to send again.
const RECOVERY: Time = 2.0;
const TICK: Time = 0.02;

impl Checker<'_> {
    pub fn excuse(&self, closure: &ClosedPeriod, started: Time) -> Option<&'static str> {
        let ClosedPeriod { node, known, .. } = *closure;
        let made = self.history.slurmctld.after(&format!("Created reservation=slurm-node-agent_{node} "));
        let made = made.map(|(time, _)| time).filter(|time| *time < started).last();
        let kill = [Some(known), made].into_iter().flatten().filter_map(|time| self.kill_after(time));
        if kill
            .filter(|(_, struck)| *struck < started)
            .any(|(kill, _)| self.open_time(node, kill.cured.1, started, RESTORING) < RESTORING)
        {
            return Some("jobs started just after slurmctld was killed with unsaved state");
        }
        if made.is_some_and(|made| made > known) {
            // The write had arrived, and a reservation needs no route to stay.
            None
        } else if started - known < WRITE {
            Some("jobs started while the agent's write was on its way")
        } else {
            (self.open_time(node, known, started, WRITE) < WRITE)
                .then_some("jobs started while faults kept the agent from slurmctld")
        }
    }

    /// For how long in this span the agent could have written, counted up to `enough`.
    pub fn open_time(&self, node: &str, from: Time, to: Time, enough: Time) -> Time {
        let ticks = (0..).map(|tick| from + TICK * Time::from(tick)).take_while(|time| *time < to);
        ticks.filter(|time| !self.is_kept_away(node, *time)).take((enough / TICK) as usize + 1).count()
            as Time
            * TICK
    }

    fn is_kept_away(&self, node: &str, time: Time) -> bool {
        let within = |(began, over): (Time, Time)| (began..over + RECOVERY).contains(&time);
        let any = |kinds: &[Kind], span: fn(&StepRecord) -> (Time, Time)| {
            self.on(node, kinds).any(|fault| fault.landed.is_some() && within(span(fault)))
        };
        let during = |kinds: &[Kind]| any(kinds, |fault| (fault.began, fault.cured.1));
        let is_dead = during(&[KillAgent, PowerCut])
            // These kill or pause it only for a moment.
            || any(&[KillAgentAtStep, DamagedFile, ExpiredCredential, FullDisk], |fault| (fault.began, fault.landed.unwrap()))
            || any(&[FullDisk], |fault| fault.cured);
        let no_proxy = || {
            during(&[
                CutFromKubernetes,
                BootWithoutKubernetes,
                StopApiServer,
                StopSlurmrestd,
                CutControlPlanes,
            ]) || during(&[ExpiredSlurmToken, ExpiredCredential])
        };
        is_dead
            || during(&[StopSlurmctld, KillSlurmctld, Reconfigure, LossyNetwork, DelayedRelease, NewAddress])
            || during(&[CutFromSlurm]) && no_proxy()
    }
}
