//! When the record has to be made anew: for other resources, or for another NodeSet.

use std::time::Duration;

use super::NodeReconciler;
use crate::Event;
use crate::fleet::Work;
use crate::health::{Check, Finding, memory_tolerance_mib};
use crate::node::attributes::KeptAttributes;
use crate::node::ownership::DrainOwner;
use crate::node::transient::RecordClaims;
use crate::node::{Action, ActionQueue, LiveAttributes, Power, ResourceBasis, Resources, SlurmNode, Storage};

/// Each look reads all of Slurm's jobs and reservations.
const FIRST_CLAIMS_POLL: Duration = Duration::from_secs(2);
const SLOWEST_CLAIMS_POLL: Duration = Duration::from_secs(600);
const MAX_REBUILD_RETRIES: u8 = 2;

impl NodeReconciler<'_> {
    pub fn is_rebuilding(&self) -> bool {
        self.saved.rebuild || self.saved.maintenance.is_doing(Work::Record, &self.transient.work.needs)
    }

    fn wanted_resources(&self) -> Option<&Resources> {
        self.desired()?.resources.as_ref().ok()
    }

    /// A record's resources are settled before slurmd's options are first written.
    pub fn declare_resources(&mut self) {
        if self.saved.resources.is_none() {
            self.saved.resources = self.wanted_resources().cloned();
        }
    }

    /// Slurm would find the registration invalid.
    pub fn lacks_declared_hardware(&self) -> bool {
        let (Some(has), Some(declared)) = (self.desired(), &self.saved.resources) else { return false };
        has.ready_gpus < declared.gpu_count() || has.physical_memory_mib < declared.real_memory_mib
    }

    /// A list of GPUs that differs from the record would make slurmd's next registration invalid.
    pub fn must_keep_gres(&self) -> bool {
        let differs = |declared| self.wanted_resources().is_none_or(|wanted| !wanted.has_gpus_of(declared));
        self.lacks_declared_hardware() || self.saved.resources.as_ref().is_some_and(differs)
    }

    pub fn gres_fault(&self) -> Option<String> {
        let recorded = self.record().filter(|record| record.slurmd_started.is_some())?.attributes.gpus;
        let declared = self.saved.resources.as_ref()?.gpu_count();
        (recorded < declared && !self.saved.rebuild).then(|| {
            format!(
                "Slurm's record has {recorded} of the host's {declared} GPUs (check GresTypes=gpu and \
                 gres.conf in the cluster, then run `slurm-node-agent accept-hardware`)"
            )
        })
    }

    /// Whether the settings or the hardware call for another record.
    fn record_differs(&self) -> bool {
        if matches!(self.observed.config.destination, Some(Ok(_))) {
            return true;
        }
        let (Some(desired), Some(wanted)) = (self.desired(), self.wanted_resources()) else { return false };
        let (Some(declared), Some(basis)) = (&self.saved.resources, self.saved.basis) else { return false };
        // A small edit counts, though as much drift of the host's memory would not.
        let edited = desired.basis.reserved_mib != basis.reserved_mib && wanted != declared;
        edited || !wanted.fit(declared, None) || desired.basis.cores > basis.cores
    }

    /// Why the record is not what the host would register with, where no new one is planned.
    pub fn record_problem(&self) -> Option<String> {
        match (&self.desired()?.resources, &self.saved.resources) {
            (Err(problem), _) => Some(problem.clone()),
            _ if self.transient.work.needs.record || !self.transient.work.is_reviewed => None,
            _ if self.observed.shutdown.is_some() || self.saved.leave.is_some() => None,
            (Ok(wanted), Some(declared)) if self.record_differs() || !wanted.fit(declared, self.record()) => {
                let problem = "the host's memory, reserved cores or GPUs differ from its record in Slurm. \
                    Run `slurm-node-agent accept-hardware` for this host, which drains the node and \
                    re-registers it";
                Some(problem.to_owned())
            }
            _ => None,
        }
    }

    /// Less hardware is a fault, and no record is made for it until it is accepted.
    pub fn record_is_due(&mut self) -> bool {
        let Some(desired) = &self.observed.config.desired else { return false };
        let (has, baseline) = (desired.basis, self.observed.checks.baseline.clone().unwrap_or_default());
        let basis = *self.saved.basis.get_or_insert(ResourceBasis {
            cores: has.cores.max(baseline.cores),
            memory_mib: has.memory_mib.max(baseline.memory_mib),
            reserved_mib: has.reserved_mib,
        });
        let suggests_lost_hardware = |it: &Finding| {
            !it.only_expected && (it.check == Check::Hardware || it.check == Check::Gpu && it.drains)
        };
        let whole = !self.observed.checks.findings.iter().any(suggests_lost_hardware)
            && has.cores >= basis.cores
            && has.memory_mib + memory_tolerance_mib(basis.memory_mib) >= basis.memory_mib
            && desired.ready_gpus >= self.saved.resources.as_ref().map_or(0, Resources::gpu_count);
        whole && self.record_differs()
    }

    /// A new record would lift a DOWN that the policy leaves to a person.
    pub fn record_is_blocked(&self) -> bool {
        let down = self.record().is_some_and(|it| it.down) && self.drain_owner() != Some(DrainOwner::Foreign);
        self.transient.work.claims.is_some() || down && !self.may_resume()
    }

    /// The present hardware has become the baseline. Takes a fresh reading.
    pub fn accept_hardware(&mut self, baseline_changed: bool) -> Result<(), String> {
        self.saved.basis = None;
        if !self.is_sidecar() {
            let desired = self.desired().ok_or("the host has not received its pool's configuration yet")?;
            let wanted = desired.resources.as_ref().map_err(String::clone)?;
            let fits = self.saved.resources.as_ref().zip(self.record()).is_some_and(|(declared, record)| {
                wanted.fit(declared, Some(record))
                    && record.attributes.gpus == wanted.gpu_count()
                    && (declared.gpu_details || !wanted.gpu_details)
                    && !record.invalid_registration
                    // slurmd counts CPUs itself, so only a change since the baseline says that they differ.
                    && (record.attributes.cpus == desired.threads || !baseline_changed)
            });
            self.saved.rebuild |= !fits;
        }
        let text = "The host's present hardware is now the baseline for its health checks.";
        self.events.push(Event::normal("HardwareAccepted", text));
        Ok(())
    }

    /// Slurm kills the jobs that name a deleted node, and drops it from reservations for good.
    pub fn delete_record(&mut self) -> Option<Action> {
        if !self.drained() || self.is_running(ActionQueue::Reservation) {
            return None;
        }
        let Some(claims) = &self.observed.slurm.claims else {
            self.ask(|query| query.claims = true);
            return None;
        };
        if !claims.as_ref().is_ok_and(Vec::is_empty) {
            return None;
        }
        self.saved.bookings.extend(self.observed.slurm.bookings.iter().cloned());
        self.once_stopped(Action::DeleteRecord)
    }

    /// A new record is in no reservation. Takes in a fresh reading.
    pub fn book_new_record(&mut self, record: &SlurmNode) {
        let next = self.observed.orders.next_maintenance.as_ref().filter(|_| self.transient.record_is_new);
        self.saved.bookings.extend(next.cloned());
        self.transient.record_is_new &= next.is_none() && record.closed();
    }

    /// For a record that is to stay. The node opens only afterwards, so that no job runs into a reservation.
    pub fn rebook(&self) -> Option<Action> {
        let stays = !self.is_rebuilding() && self.saved.leave.is_none();
        let names: Vec<String> = self.saved.bookings.iter().cloned().collect();
        (stays && !names.is_empty()).then_some(Action::Rebook(names))
    }

    pub fn rebuild(&mut self, record: &SlurmNode) -> Option<Action> {
        // A reboot that Slurm has in hand would go with the record.
        if !self.is_rebuilding() || self.saved.leave.is_some() || record.power != Power::On {
            return None;
        }
        let action = self.delete_record()?;
        let applied = self.saved.attributes.clone().unwrap_or_default();
        // Once the record is gone, only the saved state knows of what others had set in it.
        let refusal = match (KeptAttributes::of(&record.attributes, &applied), &self.observed.storage) {
            (None, _) => {
                "the node cannot re-register, because its Comment, Extra and Features are over 128 KiB \
                 and could not be restored. Shorten them"
            }
            (_, Storage::Failed(_)) => "the node cannot re-register while the state cannot be saved",
            (Some(kept), _) => {
                self.saved.kept = kept.or(std::mem::take(&mut self.saved.kept));
                return Some(action);
            }
        };
        self.transient.round.error = Some(refusal.to_owned());
        None
    }

    /// A pending job that names the node waits for it to open, so waiting drained would be for ever.
    /// Returns whether the new record has been put off, or taken up again.
    pub fn follow_claims(&mut self) -> bool {
        let now = self.now.uptime;
        let standing = self.observed.slurm.claims.as_ref().and_then(|claims| claims.as_ref().ok());
        let Some(mut claims) = self.transient.work.claims.take().filter(|_| self.transient.work.needs.record)
        else {
            let named =
                standing.filter(|names| !names.is_empty() && self.is_rebuilding() && !self.saved.rebuild);
            let claim = |names| RecordClaims { names, since: now, next_poll: now + FIRST_CLAIMS_POLL };
            self.transient.work.claims = named.cloned().map(claim);
            return named.is_some();
        };
        if self.transient.read.query.claims {
            claims.next_poll =
                now + (self.since(claims.since) / 4).clamp(FIRST_CLAIMS_POLL, SLOWEST_CLAIMS_POLL);
            claims.names.retain(|name| standing.is_none_or(|standing| standing.contains(name)));
        }
        self.transient.work.claims = Some(claims).filter(|claims| !claims.names.is_empty());
        self.transient.work.claims.is_none()
    }

    /// Takes in a fresh reading without a record.
    pub fn observe_missing_record(&mut self) {
        let (rebuilt, had_record) = (self.is_rebuilding(), self.saved.ownership.observe_missing());
        (self.transient.kept_until, self.transient.record_is_new) = (None, true);
        if had_record && !rebuilt && self.saved.leave.is_none() && !self.is_sidecar() {
            let text = if self.hears_kubernetes() {
                "Someone deleted the node in Slurm, so the agent registers it again. To take a host out \
                 for good, run `slurm-node-agent remove`."
            } else {
                "The node is gone from Slurm. It takes jobs again only once Kubernetes confirms that the \
                 host was not removed."
            };
            self.events.push(Event::warning("RecordLost", text));
        }
        if rebuilt {
            self.transient.rebuild_retries.get_or_insert(0);
            self.enter_destination();
            (self.saved.rebuild, self.saved.basis, self.saved.resources) = (false, None, None);
            self.transient.work.needs.record = false;
            self.saved.maintenance.mark_changed();
            self.read_again();
        }
        if let Some(desired) = &self.observed.config.desired {
            self.saved.attributes = Some(LiveAttributes { topology: None, ..desired.attributes.clone() });
        }
    }

    /// A crash of slurmctld can bring back the record that we have deleted. Takes in a fresh reading.
    pub fn observe_old_record(&mut self, record: &SlurmNode) {
        let is_old = self.saved.resources.as_ref().is_some_and(|ours| !ours.fit(ours, Some(record)));
        let retries = self.transient.rebuild_retries.filter(|retries| *retries < MAX_REBUILD_RETRIES);
        if let Some(retries) = retries.filter(|_| is_old && !self.is_rebuilding()) {
            (self.saved.rebuild, self.transient.rebuild_retries) = (true, Some(retries + 1));
        }
    }

    fn enter_destination(&mut self) {
        // `accept-hardware` alone moves no host.
        let granted = self.saved.maintenance.allows(Work::Record);
        let Some(Ok(theirs)) = self.observed.config.destination.as_ref().filter(|_| granted) else { return };
        // The new pool's earlier orders are not for this host, though its own still are.
        let (own, served) = (self.observed.orders.own, &mut self.saved.maintenance.served);
        for (served, own, theirs) in [
            (&mut served.reboot, own.reboot, theirs.reboot),
            (&mut served.restart, own.restart, theirs.restart),
        ] {
            if own <= *served && theirs <= self.now.wall {
                *served = theirs.max(*served);
            }
        }
        self.start(Action::EnterPool);
    }
}
