//! Gathers the facts for one decision.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use sna_api::member::Mode;
use sna_plan::{Facts, Hold, HoldSource, Leave, NodeLookup, Policy, Slurmd};

use super::Daemon;
use crate::files;
use crate::host::systemd::Activity;
use crate::host::{network, steps};
use crate::link::Contact;
use crate::paths::{GATE, SHUTTING_DOWN};

impl Daemon {
    pub(super) async fn observe(&mut self) {
        self.seen.unit = self.slurmd.state().await.inspect_err(|error| tracing::warn!("{error:#}")).ok();
        self.observe_slurm().await;
    }

    /// Takes slurmd to be as it was last seen, which is enough for a drain. D-Bus may hang.
    pub(super) async fn observe_slurm(&mut self) {
        let unit = self.seen.unit;
        let slurmd = match unit.map(|unit| unit.activity) {
            None => Slurmd::Unknown,
            Some(Activity::Active) => Slurmd::Running,
            Some(Activity::Changing) => Slurmd::Changing,
            Some(Activity::Inactive | Activity::Failed) => Slurmd::Stopped,
        };
        self.seen.slurmd_failed = unit.is_some_and(|unit| unit.activity == Activity::Failed);
        let unclaimed = self.read_claims().await;

        // Slurm is read last, so that the write which may follow comes straight after.
        let answer = self.read_node().await;
        let reading = match &answer {
            Ok(Some(node)) => NodeLookup::Found(node.record()),
            Ok(None) => NodeLookup::Missing,
            Err(_) => NodeLookup::Unknown,
        };
        self.counters.read_slurm(answer.is_ok());
        self.seen.error = answer.as_ref().err().map(ToString::to_string);
        self.seen.node = answer.ok().flatten();
        self.sync_health();

        let gate = files::read_text(Path::new(GATE), 4096).ok().flatten();
        let started_with = self.configuration.started_with.clone().or(gate);
        let inputs = &self.configuration.start_inputs;
        let progress = &self.state.progress;
        let local_holds =
            progress.holds.iter().map(|(requester, reason)| Hold::new(HoldSource::Host, requester, reason));
        let needs_steps = progress.leave.is_some() || reading.record().is_some_and(|record| record.drained());
        let checks_pass =
            self.health.findings().is_some_and(|found| found.iter().all(|finding| !finding.drains));
        self.seen.registered = unit
            .zip(self.seen.node.as_ref())
            .is_some_and(|(unit, node)| self.slurmd.has_registered(&unit, node));
        self.seen.facts = Facts {
            read_through_slurmd: self.route_name() == "scontrol",
            slurmd,
            // Registering short of hardware would put Slurm's complaint in place of our finding.
            configured: self.is_sidecar()
                || inputs.is_some()
                    && !self.going_off
                    && !(self.configuration.files_are_stale && reading == NodeLookup::Missing)
                    && (started_with.is_some() || !self.lacks_declared_hardware() || checks_pass),
            registered: self.seen.registered,
            slurmd_outdated: inputs.is_some() && started_with != *inputs,
            admitted_this_boot: started_with.is_some() || self.is_sidecar(),
            local_steps: needs_steps && self.has_steps(),
            requested: progress.spec.holds().chain(local_holds).collect(),
            findings: None,
            leave: progress.leave,
            rebuild: progress.rebuild,
            unclaimed,
            disowned: self.cluster.contact == Contact::Refused,
            cut_off: !self.cluster.is_current(),
            external: self.is_sidecar(),
            shutting_down: self.going_off
                || progress.mode == Mode::Child && Path::new(SHUTTING_DOWN).exists(),
            in_standby: false,
            policy: Policy {
                resume_after_outage: self.policy().resumes_after_outage(),
                registration_lifts_down: self
                    .supply
                    .as_ref()
                    .is_none_or(|supply| supply.bundle.return_to_service == 2),
            },
            reading,
        };
        self.review_work();
        let facts = &self.seen.facts;
        let without_jobs = !facts.admitted_this_boot
            || facts.reading.record().is_some_and(|record| record.idle) && !facts.local_steps;
        self.health.set_idle(without_jobs && !self.is_lent());
    }

    /// True also when it cannot be told.
    pub(super) fn has_steps(&self) -> bool {
        if let Some(supply) = self.supply.as_ref().filter(|_| self.is_sidecar()) {
            return !steps::jobs_in_pod(&supply.bundle, &self.state.node).is_ok_and(|jobs| jobs.is_empty());
        }
        let former = self.state.progress.changes.user.and_then(|change| change.from);
        let uids: Vec<u32> = self.supply.iter().map(|supply| supply.bundle.slurm_uid).chain(former).collect();
        !steps::jobs(Some(self.state.node.as_str()), &uids).is_ok_and(|jobs| jobs.is_empty())
    }

    pub(super) fn awaits_deletion(&self) -> bool {
        let progress = &self.state.progress;
        let careful_leave =
            matches!(progress.leave, Some(Leave::Graceful | Leave::BackOut { keep_record: false }));
        (careful_leave || progress.rebuild || self.seen.facts.rebuild) && self.seen.facts.drained()
    }

    /// The lists are large, so they are read only once nothing else keeps the record.
    async fn read_claims(&mut self) -> bool {
        self.seen.claims.clear();
        let Some(slurm) = self.route.last.as_ref().filter(|_| self.awaits_deletion()) else { return false };
        let claims = slurm.claims(&self.state.node).await;
        self.seen.claims_known = claims.is_ok();
        self.seen.claims = match claims {
            Ok(claims) => claims,
            Err(error) => vec![format!("Slurm to list its jobs and reservations ({error})")],
        };
        self.seen.claims.is_empty()
    }

    /// Faults of the host's membership, which no job could run under.
    pub(super) fn setup_faults(&self) -> Vec<Hold> {
        if self.is_sidecar() {
            return Vec::new();
        }
        let user = self
            .configuration
            .wrong_user
            .map(|change| format!("{change} (run `usermod -u {} slurm`)", change.to));
        let faults = [("user", user), ("address", self.address_fault()), ("gres", self.gres_fault())];
        faults
            .into_iter()
            .filter_map(|(name, fault)| Some(Hold::new(HoldSource::Health, name, &fault?)))
            .collect()
    }

    fn address_fault(&self) -> Option<String> {
        // Until this slurmd has registered, the address may be that of the machine that it replaces.
        let recorded = self
            .seen
            .node
            .as_ref()
            .filter(|_| self.seen.registered)?
            .address
            .parse::<IpAddr>()
            .ok()?
            .to_canonical();
        let own = network::local_addresses();
        (self.pinned_address().is_none() && !own.is_empty() && !own.contains(&recorded)).then(|| {
            format!(
                "Slurm recorded the address {recorded}, which is not this host's, so something on the way to slurmctld \
                 translates it (remove that source NAT, such as with externalTrafficPolicy: Local on its Service, or \
                 use `join --accept-translated-address`)"
            )
        })
    }

    fn gres_fault(&self) -> Option<String> {
        let node = self.seen.node.as_ref().filter(|node| node.slurmd_start_time.get().is_some())?;
        let declared: u32 = self.state.progress.resources.as_ref()?.gpus.values().sum();
        (node.gpu_count() < declared && !self.state.progress.rebuild).then(|| {
            format!(
                "Slurm's record has {} of the host's {declared} GPUs (check GresTypes=gpu and gres.conf in the cluster, \
                 then run `slurm-node-agent accept-hardware`)",
                node.gpu_count()
            )
        })
    }

    /// Where the steps that a drain waits for have their sockets.
    pub(super) fn awaited_spool_dir(&self) -> Option<PathBuf> {
        let facts = &self.seen.facts;
        let waiting = facts.reading.record().is_some_and(|record| record.closed()) && !facts.drained();
        self.supply
            .as_ref()
            .filter(|_| waiting)
            .map(|supply| steps::spool_dir(&supply.bundle, &self.state.node))
    }
}
