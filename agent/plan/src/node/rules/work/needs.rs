//! Works out what there is to do.

use super::{DOWN, REGISTRATION, SLURMD};
use crate::health::Finding;
use crate::node::maintenance::{Needs, Requests};
use crate::node::ownership::Owner;
use crate::node::{Pass, RebootWindow, Slurmd, Supervisor};

impl Pass<'_> {
    /// Takes in a fresh reading of a host that has been inspected.
    pub(in crate::node) fn review_work(&mut self) {
        self.note_requests();
        self.take_grant();
        let mut needs = Needs::default();
        self.session.work.refusal = None;
        let may_work = self.seen.orders.rollout.is_some() && self.saved.joined;
        if may_work && self.saved.leave.is_none() && self.seen.shutdown.is_none() {
            needs.record = self.record_is_due();
            needs.record_blocked = needs.record && self.record_is_blocked();
            self.review_requests(&mut needs);
            needs.repair = self.review_repair();
        }
        (self.session.work.needs, self.session.work.is_reviewed) = (needs, true);
    }

    /// What keeps the host out, as a name and a message.
    pub(super) fn troubles(&self) -> Vec<(String, String)> {
        let host = &self.seen.host;
        let slurmd =
            (host.slurmd == Slurmd::Failed).then(|| format!("slurmd fails: see {}", host.slurmd_log));
        let record = self.record().filter(|record| record.invalid_registration);
        let invalid = record.map(|record| format!("Slurm finds the registration invalid: {}", record.reason));
        let own = [(REGISTRATION, invalid), (SLURMD, slurmd)].into_iter();
        let own = own.filter_map(|(name, message)| Some((name.to_owned(), message?)));
        self.faults().into_iter().map(|hold| (hold.name, hold.reason)).chain(own).collect()
    }

    /// A grant is first taken up once it is known how the host was before.
    fn take_grant(&mut self) {
        let (Some(member), Some(record)) = (&self.seen.kubernetes.member, self.record()) else { return };
        if self.seen.checks.complete {
            let names = self.troubles().into_iter().map(|(name, _)| name);
            let before = names.chain(record.down.then(|| DOWN.to_owned()));
            self.saved.maintenance.take(member.grant.as_ref(), || before.collect());
        }
    }

    fn can_reboot(&self) -> bool {
        self.seen.supervisor == Supervisor::Systemd
    }

    fn note_requests(&mut self) {
        let (now, own, mut pool) = (self.now.wall, self.seen.orders.own, self.seen.orders.pool);
        // A pool may mix hosts and containers, and its order is for those that can follow it.
        pool.reboot *= u64::from(self.can_reboot());
        pool.restart *= u64::from(!self.is_sidecar());
        let due = |times: [u64; 2]| times.into_iter().filter(|at| *at <= now).max().unwrap_or_default();
        let (work, maintenance) = (&mut self.session.work, &mut self.saved.maintenance);
        work.due =
            Requests { reboot: due([own.reboot, pool.reboot]), restart: due([own.restart, pool.restart]) };
        work.next_due =
            [own.reboot, own.restart, pool.reboot, pool.restart].into_iter().filter(|at| *at > now).min();

        let has_rebooted = maintenance.notice_boot(&self.seen.machine.boot_id, now);
        work.booted_at = work.booted_at.or(has_rebooted.then_some(self.now.uptime));
        // A file that is there after our reboot, or at the join, would have the host reboot for ever.
        if has_rebooted || !self.saved.joined {
            maintenance.stale_marker = self.seen.host.reboot_marker;
        }
        if !self.saved.joined {
            maintenance.served = work.due;
        }
    }

    fn review_requests(&mut self, needs: &mut Needs) {
        let (maintenance, due, host) = (&self.saved.maintenance, self.session.work.due, &self.seen.host);
        let marked = host.reboot_marker.is_some() && host.reboot_marker != maintenance.stale_marker;
        let reboot = due.reboot > maintenance.served.reboot || marked;
        let restart = due.restart > maintenance.served.restart;
        let objection =
            if self.is_sidecar() { Some("slurmd is Slinky's".to_owned()) } else { host.objection.clone() };
        let against_reboot = match &objection {
            _ if !self.can_reboot() => Some("a container cannot reboot its host".to_owned()),
            // The hook has installed it, and the rollout must not carry on as if nothing had happened.
            _ if maintenance.has_begun_reboot() => None,
            objection => objection.clone(),
        };
        needs.reboot = reboot && against_reboot.is_none();
        needs.restart = restart && objection.is_none();
        (needs.window_shut, needs.lent) = (host.reboot_window != RebootWindow::Open, self.seen.orders.lent);
        let refused = |asked: bool, what: &str, cause: Option<String>| {
            Some(format!("{what} is refused: {}", cause.filter(|_| asked)?))
        };
        let window_error = match &host.reboot_window {
            RebootWindow::Unknown(error) => Some(error.clone()),
            RebootWindow::Open | RebootWindow::Shut => None,
        };
        self.session.work.refusal = refused(reboot, "the reboot", against_reboot)
            .or(refused(restart, "the restart", objection))
            .or(window_error);
    }

    fn review_repair(&mut self) -> bool {
        let (checks, policy) = (&self.seen.checks, self.seen.orders.rollout.unwrap_or_default());
        let faults = || checks.findings.iter().filter(|finding| finding.drains);
        let called_for = faults().any(|finding| finding.repairable);
        // The host would stay out after the reboot, or come back with a broken part.
        let beyond_repair = faults().any(|finding: &Finding| finding.latched && !finding.repairable);
        // A latch from before the boot is judged only once every check has run.
        let is_certain =
            checks.complete && self.saved.recheck.is_none() || self.saved.maintenance.has_begun_reboot();
        let wanted =
            called_for && is_certain && !beyond_repair && policy.repair_reboots > 0 && self.can_reboot();
        if !called_for && checks.complete {
            self.saved.maintenance.forget_old_repairs(self.now.wall);
        }
        let maintenance = &self.saved.maintenance;
        let has_tries = maintenance.repairs() < policy.repair_reboots;
        self.session.work.gave_up_repair = wanted && !has_tries && !maintenance.has_begun_reboot();
        wanted && has_tries && !policy.paused && !self.is_in_other_hands() && !self.seen.orders.lent
    }

    /// A person has drained the node, and may be working on the host.
    fn is_in_other_hands(&self) -> bool {
        let owner = self.record().map(|record| self.saved.ownership.owner(record));
        !self.requested_holds().is_empty() || owner == Some(Owner::Foreign)
    }
}
