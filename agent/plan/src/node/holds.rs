//! Why the node must take no job.

use super::maintenance::Standby;
use super::{KeyChoice, Leave, Pass, Shutdown};
use crate::fleet::Work;
use crate::{BIRTH_REASON, Hold, HoldSource};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum HoldCause {
    /// A finding that drains, or a flaw in the host's membership.
    Fault(Hold),
    /// From `spec.drain`, or from a command on the host.
    Requested(Hold),
    Reboot,
    Restart,
    Standby,
    NewRecord,
    Leaving(Leave),
    Shutdown,
    /// slurmd is about to be restarted, or tries a new key.
    SlurmdAway,
    /// The first checks of a new record, or those after a resume, are running.
    Checking,
}

/// When a hold shows in the node's state and reason. Each has the reservation from the start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Shown {
    Never,
    /// Until then Slurm's and others' drains must still register.
    OnceIdle,
    /// Administrators look for it in `sinfo -R`.
    AtOnce,
}

impl HoldCause {
    pub fn shown(&self) -> Shown {
        match self {
            Self::Fault(_) | Self::Requested(_) | Self::Shutdown => Shown::AtOnce,
            Self::Leaving(Leave::Force) => Shown::AtOnce,
            Self::Reboot | Self::Restart | Self::Standby | Self::NewRecord | Self::Leaving(_) => {
                Shown::OnceIdle
            }
            Self::SlurmdAway | Self::Checking => Shown::Never,
        }
    }

    pub fn hold(&self) -> Hold {
        let name = match self {
            Self::Fault(hold) | Self::Requested(hold) => return hold.clone(),
            Self::Reboot => "rebooting",
            Self::Restart | Self::SlurmdAway => "restarting slurmd",
            Self::Standby => "standby",
            Self::NewRecord => "reconfiguring",
            Self::Leaving(_) => "leaving",
            Self::Shutdown => "shutting down",
            Self::Checking => "checking",
        };
        Hold::new(HoldSource::Agent, name, "")
    }
}

impl Pass<'_> {
    /// The only place where holds come from.
    pub(super) fn derive_holds(&self) -> Vec<HoldCause> {
        let (maintenance, needs) = (&self.saved.maintenance, &self.session.work.needs);
        let restarts = maintenance.is_doing(Work::Restart, needs);
        let tries_key = self.seen.config.has_two_keys && self.saved.key == KeyChoice::Newest;
        let is_newborn = self.record().is_some_and(|record| record.has_reason(BIRTH_REASON));
        let shuts_down = match self.seen.shutdown {
            Some(Shutdown::Container) => true,
            // Slurm would end the job that it reboots for, and never wake a node that it had turned off.
            Some(Shutdown::Host) => self.session.slurm_shuts_down == Some(false),
            None => false,
        };
        let own = [
            (maintenance.drains_to_reboot(needs) || maintenance.has_begun_reboot())
                .then_some(HoldCause::Reboot),
            restarts.then_some(HoldCause::Restart),
            (self.seen.orders.standby || maintenance.standby != Standby::Outside)
                .then_some(HoldCause::Standby),
            self.is_rebuilding().then_some(HoldCause::NewRecord),
            self.saved.leave.map(HoldCause::Leaving),
            shuts_down.then_some(HoldCause::Shutdown),
            (!restarts && (tries_key || self.restart_is_due())).then_some(HoldCause::SlurmdAway),
            (self.saved.recheck.is_some() || is_newborn && !self.seen.checks.complete)
                .then_some(HoldCause::Checking),
        ];
        let faults = self.faults().into_iter().map(HoldCause::Fault);
        let requested = self.requested_holds().into_iter().map(HoldCause::Requested);
        faults.chain(requested).chain(own.into_iter().flatten()).collect()
    }

    pub(super) fn faults(&self) -> Vec<Hold> {
        // Units stop and mounts go as a host shuts down. The checks at its next boot will tell.
        let going_down = self.seen.shutdown == Some(Shutdown::Host);
        let stands = |finding: &&crate::health::Finding| {
            finding.latched || !going_down || self.session.findings.contains(finding)
        };
        let found = self.seen.checks.findings.iter().filter(stands).filter_map(|finding| finding.hold());
        found.chain(self.setup_faults()).collect()
    }

    pub(super) fn requested_holds(&self) -> Vec<Hold> {
        let on_host =
            self.saved.holds.iter().map(|(requester, reason)| Hold::new(HoldSource::Host, requester, reason));
        self.seen.orders.holds.iter().cloned().chain(on_host).collect()
    }

    /// Flaws in the host's membership, which no job could run under.
    pub(super) fn setup_faults(&self) -> Vec<Hold> {
        if self.is_sidecar() {
            return Vec::new();
        }
        let faults = [
            ("user", self.seen.config.wrong_user.clone()),
            ("address", self.address_fault()),
            ("gres", self.gres_fault()),
        ];
        let hold = |(name, fault): (_, Option<String>)| Some(Hold::new(HoldSource::Health, name, &fault?));
        faults.into_iter().filter_map(hold).collect()
    }

    pub(super) fn checks_passed(&self) -> bool {
        self.seen.checks.complete && self.saved.recheck.is_none() && self.faults().is_empty()
    }

    /// The holds that a reason lists. Faults are left out while a resume is being checked.
    pub(super) fn holds_for_reason(&self) -> impl Iterator<Item = &HoldCause> {
        let in_doubt = self.saved.recheck.is_some() && self.is_reserved();
        self.holds.iter().filter(move |cause| {
            cause.shown() != Shown::Never && !(in_doubt && matches!(cause, HoldCause::Fault(_)))
        })
    }
}
