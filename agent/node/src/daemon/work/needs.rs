//! Works out what there is to do, and lays it over the facts.

use std::os::unix::fs::MetadataExt;

use k8s_openapi::jiff::Timestamp;
use sna_plan::agenda::{Needs, Requests, Standby};
use sna_plan::fleet::Work;
use sna_plan::health::Finding;
use sna_plan::{Hold, HoldSource, NodeLookup, Owner};

use crate::daemon::Daemon;
use crate::host::{machine, windows};

pub const REGISTRATION: &str = "registration";
pub const SLURMD: &str = "slurmd";
const DOWN: &str = "down";

impl Daemon {
    /// Call it on fresh facts that have no findings yet.
    pub(in crate::daemon) fn review_work(&mut self) {
        let faults = self.faults();
        self.note_requests();
        self.take_grant(faults.as_deref());
        // A long reboot of ours is no outage that a policy could mean.
        self.seen.facts.policy.resume_after_outage |= self.state.progress.agenda.has_caused(DOWN);

        let (facts, progress) = (&self.seen.facts, &self.state.progress);
        let budgeted = self.has_budget();
        let has = |of_site: bool| faults.iter().flatten().any(|(_, site)| *site == of_site);
        // A closed node opens only once every check passes, whatever the budget.
        let open = match &facts.reading {
            NodeLookup::Unknown => self.planned.deferred,
            reading => reading.record().is_some_and(|record| !record.closed()),
        };
        let deferred = budgeted
            && has(true)
            && open
            && facts.admitted_this_boot
            && !progress.agenda.allows(Work::SiteCheck);
        let out_anyway = self.is_in_other_hands() || has(false) || progress.standby;
        let mut needs = Needs { site_check: budgeted && has(true) && !out_anyway, ..Needs::default() };
        self.planned.refusal = None;
        if budgeted && facts.leave.is_none() && !facts.shutting_down {
            needs.record = self.record_is_due();
            needs.record_blocked = needs.record && self.record_is_blocked();
            self.review_requests(&mut needs);
            needs.repair = self.review_repair();
        }

        let standing = |(hold, site): (Hold, bool)| (!(site && deferred)).then_some(hold);
        self.seen.facts.findings = faults.map(|faults| faults.into_iter().filter_map(standing).collect());
        (self.planned.needs, self.planned.deferred) = (needs, deferred);
        self.planned.troubles = self.troubles(self.seen.facts.findings.iter().flatten());

        let (facts, progress) = (&mut self.seen.facts, &self.state.progress);
        facts.requested.extend(progress.agenda.holds(&needs, progress.standby));
        facts.rebuild |= progress.agenda.is_doing(Work::Record, &needs);
        facts.in_standby = progress.standby && progress.agenda.standby == Standby::Inside;
    }

    /// Each fault that calls for a drain, and whether that drain is within the budget.
    fn faults(&self) -> Option<Vec<(Hold, bool)>> {
        let found =
            self.health.findings()?.iter().filter_map(|finding| Some((finding.hold()?, finding.budgeted)));
        // One edit of the pool's uid makes the user wrong on every host.
        let setup = self.setup_faults().into_iter().map(|hold| {
            let by_edit = hold.name == "user";
            (hold, by_edit)
        });
        Some(found.chain(setup).collect())
    }

    fn troubles<'a>(&self, faults: impl Iterator<Item = &'a Hold>) -> Vec<(String, String)> {
        let slurmd = self.seen.slurmd_failed.then(|| format!("slurmd fails: see {}", self.slurmd.log()));
        let record = self.seen.facts.reading.record().filter(|record| record.invalid_registration);
        let invalid = record.map(|record| format!("Slurm finds the registration invalid: {}", record.reason));
        let own = [(REGISTRATION, invalid), (SLURMD, slurmd)].into_iter();
        let own = own.filter_map(|(name, message)| Some((name.to_owned(), message?)));
        faults.map(|hold| (hold.name.clone(), hold.reason.clone())).chain(own).collect()
    }

    /// A grant is first taken up once it is known how the host was before.
    fn take_grant(&mut self, faults: Option<&[(Hold, bool)]>) {
        let Some(member) = self.cluster.member().filter(|member| member.has_host()).cloned() else { return };
        let (Some(faults), Some(record)) = (faults, self.seen.facts.reading.record()) else { return };
        let holding = faults.iter().filter(|(_, site)| !site || record.closed()).map(|(hold, _)| hold);
        let before = self
            .troubles(holding)
            .into_iter()
            .map(|(name, _)| name)
            .chain(record.down.then(|| DOWN.to_owned()));
        self.state.progress.agenda.take(member.grant(), || before.collect());
    }

    /// A person has drained the node, and may be working on the host.
    fn is_in_other_hands(&self) -> bool {
        let facts = &self.seen.facts;
        let owner = facts.reading.record().map(|record| self.state.progress.memory.owner(record));
        facts.requested.iter().any(|hold| hold.source != HoldSource::Agent) || owner == Some(Owner::Foreign)
    }

    fn marker_time(&self) -> Option<i64> {
        Some(self.reboot_required_file()?.metadata().ok()?.mtime())
    }

    fn note_requests(&mut self) {
        let now = sna_api::now();
        let (own, mut pool) = (
            self.state.progress.spec.requests(),
            self.rollout().map(|rollout| rollout.requests()).unwrap_or_default(),
        );
        // A pool may mix hosts and containers, and its order is for those that can follow it.
        pool.reboot *= u64::from(self.can_reboot());
        pool.restart *= u64::from(!self.is_sidecar());
        let due = |times: [u64; 2]| times.into_iter().filter(|at| *at <= now).max().unwrap_or_default();
        self.planned.due =
            Requests { reboot: due([own.reboot, pool.reboot]), restart: due([own.restart, pool.restart]) };
        self.planned.next_due =
            [own.reboot, own.restart, pool.reboot, pool.restart].into_iter().filter(|at| *at > now).min();

        let (marker, progress) = (self.marker_time(), &mut self.state.progress);
        // A file that is there after our reboot, or at the join, would have the host reboot for ever.
        if progress.agenda.has_begun_reboot() && progress.agenda.notice_boot(&machine::boot_id(), now)
            || !progress.joined
        {
            progress.agenda.stale_marker = marker;
        }
        if !progress.joined {
            progress.agenda.served = self.planned.due;
        }
    }

    /// Why slurmd would not come back from a restart or a reboot.
    pub(super) fn slurmd_objection(&self) -> Option<String> {
        let slurmctld = self.supply.as_ref().and_then(|supply| supply.bundle.slurm_version.as_deref());
        self.planned.installed.objection(slurmctld)
    }

    fn review_requests(&mut self, needs: &mut Needs) {
        let (agenda, due) = (&self.state.progress.agenda, self.planned.due);
        let marked = self.marker_time().is_some_and(|time| Some(time) != agenda.stale_marker);
        let (reboot, restart) =
            (due.reboot > agenda.served.reboot || marked, due.restart > agenda.served.restart);
        let windows = self.rollout().map_or(Ok(true), |rollout| windows::are_open(rollout, Timestamp::now()));
        let objection =
            if self.is_sidecar() { Some("slurmd is Slinky's".to_owned()) } else { self.slurmd_objection() };
        let against_reboot = match &objection {
            _ if !self.can_reboot() => Some("a container cannot reboot its host".to_owned()),
            // The hook has installed it, and the rollout must not carry on as if nothing had happened.
            _ if agenda.has_begun_reboot() => None,
            objection => objection.clone(),
        };
        needs.reboot = reboot && against_reboot.is_none();
        needs.restart = restart && objection.is_none();
        (needs.window_shut, needs.lent) = (!matches!(windows, Ok(true)), self.is_lent());
        let refused = |asked: bool, what: &str, cause: Option<String>| {
            Some(format!("{what} is refused: {}", cause.filter(|_| asked)?))
        };
        self.planned.refusal = refused(reboot, "the reboot", against_reboot)
            .or(refused(restart, "the restart", objection))
            .or(windows.err().map(|error| error.to_string()));
    }

    fn review_repair(&mut self) -> bool {
        let faults = || self.health.findings().unwrap_or_default().iter().filter(|finding| finding.drains);
        let called_for = faults().any(|finding| finding.repairable);
        // A reboot would clear that latch too, and put a broken part back to work.
        let beyond_repair = faults().any(|finding: &Finding| finding.latched && !finding.repairable);
        let (tries, paused) = self
            .rollout()
            .map_or((0, false), |rollout| (rollout.repair_reboots.unwrap_or(0), rollout.paused));
        let wanted = called_for && !beyond_repair && tries > 0 && self.can_reboot();
        if !called_for && self.health.findings().is_some() {
            self.state.progress.agenda.forget_old_repairs(sna_api::now());
        }
        let agenda = &self.state.progress.agenda;
        self.planned.gave_up_repair = wanted && agenda.repairs() >= tries && !agenda.has_begun_reboot();
        wanted && agenda.repairs() < tries && !paused && !self.is_in_other_hands() && !self.is_lent()
    }
}
