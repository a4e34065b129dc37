//! Works out which holds stand.

use super::NodeReconciler;
use crate::fleet::Work;
use crate::health::Finding;
use crate::node::holds::{DrainTiming, HoldCause};
use crate::node::maintenance::Standby;
use crate::node::{KeyChoice, Shutdown};
use crate::{BIRTH_REASON, Hold, HoldSource};

impl NodeReconciler<'_> {
    /// The only place where holds come from.
    pub fn derive_holds(&self) -> Vec<HoldCause> {
        let (maintenance, needs) = (&self.saved.maintenance, &self.transient.work.needs);
        let restarts = maintenance.is_doing(Work::Restart, needs);
        let tries_key = self.observed.config.has_two_keys && self.saved.key == KeyChoice::Newest;
        let is_new_record = self.record().is_some_and(|record| record.has_reason(BIRTH_REASON));
        let shuts_down = match self.observed.shutdown {
            Some(Shutdown::Container) => true,
            // Slurm would end the job that it reboots for, and never wake a node that it had turned off.
            Some(Shutdown::Host) => self.transient.slurm_shuts_down == Some(false),
            None => false,
        };
        let own = [
            (maintenance.drains_to_reboot(needs) || maintenance.has_begun_reboot())
                .then_some(HoldCause::Reboot),
            restarts.then_some(HoldCause::Restart),
            (self.observed.orders.standby || maintenance.standby != Standby::Outside)
                .then_some(HoldCause::Standby),
            self.is_rebuilding().then_some(HoldCause::NewRecord),
            self.saved.leave.map(HoldCause::Leaving),
            shuts_down.then_some(HoldCause::Shutdown),
            (!restarts && (tries_key || self.restart_is_due())).then_some(HoldCause::SlurmdAway),
            self.test_hold(),
            (self.is_checking() || is_new_record && !self.observed.checks.complete)
                .then_some(HoldCause::Checking),
        ];
        let faults = self.quarantine_hold().into_iter().chain(self.faults()).chain(self.test_faults());
        let failed_update = self.failed_update().map(|cause| Hold::new(HoldSource::Agent, "update", &cause));
        let faults = faults.chain(failed_update);
        let requested = self.requested_holds().into_iter().map(HoldCause::Requested);
        let mut holds: Vec<_> =
            faults.map(HoldCause::Fault).chain(requested).chain(own.into_iter().flatten()).collect();
        // These two have nothing to add to another hold.
        if holds.iter().all(|hold| hold.drain_timing() == DrainTiming::Never) && self.power_is_switched() {
            holds.push(HoldCause::PowerSwitch);
        } else if holds.is_empty() && self.may_owe_tests() {
            holds.push(HoldCause::Checking);
        }
        holds
    }

    pub fn faults(&self) -> Vec<Hold> {
        // Units stop and mounts go as a host shuts down. The checks at its next boot will tell.
        let going_down = self.observed.shutdown == Some(Shutdown::Host);
        let stands =
            |finding: &&Finding| finding.latched || !going_down || self.transient.findings.contains(finding);
        let found = self.observed.checks.findings.iter().filter(stands).filter_map(|finding| finding.hold());
        found.chain(self.setup_faults()).collect()
    }

    pub fn requested_holds(&self) -> Vec<Hold> {
        let on_host =
            self.saved.holds.iter().map(|(requester, reason)| Hold::new(HoldSource::Host, requester, reason));
        self.observed.orders.holds.iter().cloned().chain(on_host).collect()
    }

    /// Flaws in the host's membership, which no job could run under.
    pub fn setup_faults(&self) -> Vec<Hold> {
        if self.is_sidecar() {
            return Vec::new();
        }
        let faults = [
            ("user", self.observed.config.wrong_user.clone()),
            ("slurm.conf", self.observed.config.unreadable_conf.clone()),
            ("software", self.observed.config.unmet_need.clone()),
            ("address", self.address_fault()),
            ("gres", self.gres_fault()),
        ];
        let hold = |(name, fault): (_, Option<String>)| Some(Hold::new(HoldSource::Health, name, &fault?));
        faults.into_iter().filter_map(hold).collect()
    }

    pub fn is_checking(&self) -> bool {
        self.saved.recheck.is_some() || self.transient.check_run.is_some()
    }

    pub fn checks_passed(&self) -> bool {
        self.observed.checks.complete && self.saved.recheck.is_none() && self.faults().is_empty()
    }

    pub fn drain_reason(&self) -> String {
        crate::drain_reason(&self.holds_for_reason().map(HoldCause::hold).collect::<Vec<_>>())
    }

    /// The holds that a reason lists. Faults are left out while a resume is being checked.
    pub fn holds_for_reason(&self) -> impl Iterator<Item = &HoldCause> {
        let in_doubt = self.saved.recheck.is_some() && self.is_reserved();
        self.holds.iter().filter(move |cause| {
            cause.drain_timing() != DrainTiming::Never && !(in_doubt && matches!(cause, HoldCause::Fault(_)))
        })
    }
}
