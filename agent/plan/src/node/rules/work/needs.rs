//! Works out what there is to do.

use super::{DOWN, REGISTRATION, SLURMD};
use crate::node::maintenance::{NeededWork, Requests};
use crate::node::rules::NodeReconciler;
use crate::node::{Mode, RebootWindow, Slurmd};

impl NodeReconciler<'_> {
    /// Takes in a fresh reading of a host that has been inspected.
    pub fn review_work(&mut self) {
        self.note_requests();
        self.follow_grant();
        let mut needs = NeededWork::default();
        self.transient.work.refusal = None;
        let may_work = self.observed.orders.rollout.is_some() && self.saved.joined;
        if may_work && self.saved.leave.is_none() && self.observed.shutdown.is_none() {
            needs.record = self.record_is_due();
            needs.record_blocked = needs.record && self.record_is_blocked();
            self.review_requests(&mut needs);
            needs.repair = self.review_repair();
        } else {
            (self.transient.repair.next, self.transient.repair.gave_up) = (None, false);
            self.saved.wants_repair &= self.observed.shutdown.is_some();
        }
        (self.transient.work.needs, self.transient.work.is_reviewed) = (needs, true);
    }

    /// What keeps the host out, as a name and a message.
    pub fn problems(&self) -> Vec<(String, String)> {
        let host = &self.observed.host;
        let slurmd =
            (host.slurmd == Slurmd::Failed).then(|| format!("slurmd fails to run: see {}", host.slurmd_log));
        let record = self.record().filter(|record| record.invalid_registration);
        let invalid = record.map(|record| format!("Slurm finds the registration invalid: {}", record.reason));
        let own = [(REGISTRATION, invalid), (SLURMD, slurmd)].into_iter();
        let own = own.filter_map(|(name, message)| Some((name.to_owned(), message?)));
        self.faults().into_iter().map(|hold| (hold.name, hold.reason)).chain(own).collect()
    }

    /// A grant is first taken up once it is known how the host was before.
    fn follow_grant(&mut self) {
        let (Some(member), Some(record)) = (&self.observed.kubernetes.member, self.record()) else { return };
        if self.observed.checks.complete {
            let names = self.problems().into_iter().map(|(name, _)| name);
            let before = names.chain(record.down.then(|| DOWN.to_owned()));
            self.saved.maintenance.take(member.grant.as_ref(), || before.collect());
        }
    }

    /// Why slurmd would not come back into the cluster once it has stopped.
    pub fn objection(&self) -> Option<String> {
        self.observed.host.objection.clone().or(self.observed.config.unreadable_conf.clone())
    }

    /// The host has rebooted in its turn, and into another version than its pool requires.
    pub fn failed_update(&self) -> Option<String> {
        let (maintenance, work) = (&self.saved.maintenance, &self.transient.work);
        let is_over = maintenance.has_rebooted() && !maintenance.has_begun_reboot() && !work.needs.reboot;
        let found = self.observed.config.wrong_version.as_ref().filter(|_| is_over)?;
        Some(format!(
            "the host has rebooted, and {found} (mend that and reboot it again, or change rollout.versions)"
        ))
    }

    pub fn can_reboot(&self) -> bool {
        self.observed.mode == Mode::Systemd
    }

    fn note_requests(&mut self) {
        let (now, own, mut pool) = (self.now.wall, self.observed.orders.own, self.observed.orders.pool);
        // A pool may mix hosts and containers, and its order is for those that can follow it.
        pool.reboot *= u64::from(self.can_reboot());
        pool.restart *= u64::from(!self.is_sidecar());
        let urgent = self.observed.orders.urgent_reboot * u64::from(self.can_reboot());
        let due = |times: &[u64]| times.iter().copied().filter(|at| *at <= now).max().unwrap_or_default();
        let (work, maintenance) = (&mut self.transient.work, &mut self.saved.maintenance);
        work.due = Requests {
            reboot: due(&[own.reboot, pool.reboot, urgent]),
            restart: due(&[own.restart, pool.restart]),
        };
        work.next_due = [own.reboot, own.restart, pool.reboot, pool.restart, urgent]
            .into_iter()
            .filter(|at| *at > now)
            .min();

        let has_rebooted = maintenance.notice_boot(&self.observed.machine.boot_id, now);
        work.booted_at = work.booted_at.or(has_rebooted.then_some(self.now.uptime));
        // A file that is there after our reboot, or at the join, would have the host reboot for ever.
        if has_rebooted || !self.saved.joined {
            maintenance.stale_marker = self.observed.host.reboot_marker;
        }
        if !self.saved.joined {
            maintenance.served = work.due;
        }
    }

    fn review_requests(&mut self, needs: &mut NeededWork) {
        let (maintenance, due, host) =
            (&self.saved.maintenance, self.transient.work.due, &self.observed.host);
        let marked = host.reboot_marker.is_some() && host.reboot_marker != maintenance.stale_marker;
        let reboot = due.reboot > maintenance.served.reboot || marked;
        let restart = due.restart > maintenance.served.restart;
        let by_operator = self.is_sidecar().then(|| "Slinky's operator runs this slurmd".to_owned());
        let objection = by_operator.or_else(|| self.objection());
        let against_reboot = match &objection {
            _ if !self.can_reboot() => Some("a container cannot reboot its host".to_owned()),
            // The hook has installed it, and the rollout must not carry on as if nothing had happened.
            _ if maintenance.has_begun_reboot() => None,
            objection => objection.clone(),
        };
        needs.reboot = reboot && against_reboot.is_none();
        needs.restart = restart && objection.is_none();
        let is_urgent =
            (maintenance.served.reboot + 1..=self.now.wall).contains(&self.observed.orders.urgent_reboot);
        (needs.window_shut, needs.lent) =
            (host.reboot_window != RebootWindow::Open && !is_urgent, self.observed.orders.lent);
        let refused = |asked: bool, what: &str, cause: Option<String>| {
            Some(format!("{what} is refused: {}", cause.filter(|_| asked)?))
        };
        let window_error = match &host.reboot_window {
            RebootWindow::Unknown(error) => Some(error.clone()),
            RebootWindow::Open | RebootWindow::Shut => None,
        };
        self.transient.work.refusal = refused(reboot, "the reboot", against_reboot)
            .or(refused(restart, "the restart", objection))
            .or(window_error);
    }
}
