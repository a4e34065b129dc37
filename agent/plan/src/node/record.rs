//! When the record has to be made anew: for other resources, or for another NodeSet.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::attributes::KeptAttributes;
use super::ownership::Owner;
use super::{Action, ActionQueue, LiveAttributes, Pass, Power, SlurmNode, Storage};
use crate::Event;
use crate::fleet::Work;
use crate::health::{Check, Finding, memory_tolerance_mib};

/// Each look reads all of Slurm's jobs and reservations.
const FIRST_LOOK: Duration = Duration::from_secs(2);
const RAREST_LOOK: Duration = Duration::from_secs(600);
const MAX_REBUILD_RETRIES: u8 = 2;

/// The part of a Slurm record that only its re-creation can change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Resources {
    /// Slurm's RealMemory.
    #[serde(rename = "realMemoryMiB")]
    pub real_memory_mib: u64,
    /// Slurm's CoreSpecCount.
    pub reserved_cores: u32,
    /// Slurm's TmpDisk.
    #[serde(rename = "tmpDiskMiB")]
    pub tmp_disk_mib: u64,
    /// GPU counts by Slurm type; the key `any` stands for no type.
    pub gpus: BTreeMap<String, u32>,
}

impl Resources {
    pub const MEMORY_STEP_MIB: u64 = 64;

    fn gpu_count(&self) -> u32 {
        self.gpus.values().copied().fold(0, u32::saturating_add)
    }

    /// Whether a record made with `declared` can stand for these. Memory moves a little with each
    /// kernel, which is not worth a new record.
    fn fit(&self, declared: &Self, record: Option<&SlurmNode>) -> bool {
        let recorded_mib =
            record.map_or(declared.real_memory_mib, |record| record.attributes.real_memory_mib);
        self.real_memory_mib.abs_diff(recorded_mib) <= Self::MEMORY_STEP_MIB.max(recorded_mib / 1000)
            && *self == Self { real_memory_mib: self.real_memory_mib, ..declared.clone() }
    }
}

/// What a record's resources were worked out from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ResourceBasis {
    pub cores: u32,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u64,
    #[serde(rename = "reservedMiB")]
    pub reserved_mib: u64,
}

/// The jobs or reservations that named the drained node, and so kept its record.
#[derive(Clone, Debug)]
pub(super) struct Claims {
    pub names: Vec<String>,
    since: Duration,
    pub next_look: Duration,
}

impl Pass<'_> {
    pub(super) fn is_rebuilding(&self) -> bool {
        self.saved.rebuild || self.saved.maintenance.is_doing(Work::Record, &self.session.work.needs)
    }

    fn wanted_resources(&self) -> Option<&Resources> {
        self.seen.config.desired.as_ref()?.resources.as_ref().ok()
    }

    /// A record's resources are settled before slurmd's options are first written.
    pub(super) fn declare_resources(&mut self) {
        if self.saved.resources.is_none() {
            self.saved.resources = self.wanted_resources().cloned();
        }
    }

    /// Slurm would find the registration invalid.
    pub(super) fn lacks_declared_hardware(&self) -> bool {
        self.seen.config.desired.as_ref().zip(self.saved.resources.as_ref()).is_some_and(|(has, declared)| {
            has.ready_gpus < declared.gpu_count() || has.physical_memory_mib < declared.real_memory_mib
        })
    }

    pub(super) fn gres_fault(&self) -> Option<String> {
        let recorded = self.record().filter(|record| record.slurmd_started.is_some())?.attributes.gpus;
        let declared = self.saved.resources.as_ref()?.gpu_count();
        (recorded < declared && !self.saved.rebuild).then(|| {
            format!(
                "Slurm's record has {recorded} of the host's {declared} GPUs (check GresTypes=gpu and gres.conf in the \
                 cluster, then run `slurm-node-agent accept-hardware`)"
            )
        })
    }

    /// Whether the settings or the hardware call for another record.
    fn record_differs(&self) -> bool {
        let config = &self.seen.config;
        if matches!(config.destination, Some(Ok(_))) {
            return true;
        }
        let (Some(desired), Some(wanted), Some(declared), Some(basis)) =
            (&config.desired, self.wanted_resources(), &self.saved.resources, self.saved.basis)
        else {
            return false;
        };
        // A small edit counts, though as much drift of the host's memory would not.
        let edited = desired.basis.reserved_mib != basis.reserved_mib && wanted != declared;
        edited || !wanted.fit(declared, None) || desired.basis.cores > basis.cores
    }

    /// Why the record is not what the host would register with, where no new one is planned.
    pub(super) fn record_problem(&self) -> Option<String> {
        match (&self.seen.config.desired.as_ref()?.resources, &self.saved.resources) {
            (Err(problem), _) => Some(problem.clone()),
            _ if self.session.work.needs.record || !self.session.work.is_reviewed => None,
            _ if self.seen.shutdown.is_some() || self.saved.leave.is_some() => None,
            (Ok(wanted), Some(declared)) if self.record_differs() || !wanted.fit(declared, self.record()) => Some(
                "the host's memory, reserved cores or GPUs differ from its record in Slurm. Run `slurm-node-agent \
                 accept-hardware` on it, which drains it and makes the record anew"
                    .to_owned(),
            ),
            _ => None,
        }
    }

    /// Less hardware is a fault, and no record is made for it until it is accepted.
    pub(super) fn record_is_due(&mut self) -> bool {
        let Some(desired) = &self.seen.config.desired else { return false };
        let (has, baseline) = (desired.basis, self.seen.checks.baseline.clone().unwrap_or_default());
        let basis = *self.saved.basis.get_or_insert(ResourceBasis {
            cores: has.cores.max(baseline.cores),
            memory_mib: has.memory_mib.max(baseline.memory_mib),
            reserved_mib: has.reserved_mib,
        });
        let casts_doubt = |finding: &Finding| {
            !finding.only_expected
                && (finding.check == Check::Hardware || finding.check == Check::Gpu && finding.drains)
        };
        let whole = !self.seen.checks.findings.iter().any(casts_doubt)
            && has.cores >= basis.cores
            && has.memory_mib + memory_tolerance_mib(basis.memory_mib) >= basis.memory_mib
            && desired.ready_gpus >= self.saved.resources.as_ref().map_or(0, Resources::gpu_count);
        whole && self.record_differs()
    }

    /// A new record would lift a DOWN that the policy leaves to a person.
    pub(super) fn record_is_blocked(&self) -> bool {
        let ownership = &self.saved.ownership;
        let down =
            self.record().is_some_and(|record| record.down && ownership.owner(record) != Owner::Foreign);
        self.session.work.claims.is_some() || down && !self.may_resume()
    }

    /// The present hardware has become the baseline. Takes a fresh reading.
    pub(super) fn accept_hardware(&mut self, baseline_changed: bool) -> Result<(), String> {
        self.saved.basis = None;
        if !self.is_sidecar() {
            let desired = self.seen.config.desired.as_ref().ok_or("the host has no bundle yet")?;
            let wanted = desired.resources.as_ref().map_err(String::clone)?;
            let fits = self.saved.resources.as_ref().zip(self.record()).is_some_and(|(declared, record)| {
                wanted.fit(declared, Some(record))
                    && record.attributes.gpus == wanted.gpu_count()
                    && !record.invalid_registration
                    // slurmd counts CPUs itself, so only a change since the baseline says that they differ.
                    && (record.attributes.cpus == desired.threads || !baseline_changed)
            });
            self.saved.rebuild |= !fits;
        }
        self.events.push(Event::normal("HardwareAccepted", "The present hardware is the host's baseline."));
        Ok(())
    }

    /// Slurm drops a deleted node from reservations for good, and kills jobs that name it.
    pub(super) fn delete_record(&mut self) -> Option<Action> {
        if !self.drained() || self.is_running(ActionQueue::Reservation) {
            return None;
        }
        match &self.seen.slurm.claims {
            Some(Ok(claims)) if claims.is_empty() => self.once_stopped(Action::DeleteRecord),
            Some(_) => None,
            None => {
                self.ask(|query| query.claims = true);
                None
            }
        }
    }

    pub(super) fn rebuild(&mut self, record: &SlurmNode) -> Option<Action> {
        // A reboot that Slurm has in hand would go with the record.
        if !self.is_rebuilding() || self.saved.leave.is_some() || record.power != Power::On {
            return None;
        }
        let action = self.delete_record()?;
        let applied = self.saved.attributes.clone().unwrap_or_default();
        // Once the record is gone, only the saved state knows of what others had set in it.
        let refusal = match (KeptAttributes::of(&record.attributes, &applied), &self.seen.storage) {
            (None, _) => {
                "the record stays, because its comment, extra and features are over 128 KiB: shorten them"
            }
            (_, Storage::Failed(_)) => "the record stays while the state cannot be saved",
            (Some(kept), _) => {
                self.saved.kept = kept.or(std::mem::take(&mut self.saved.kept));
                return Some(action);
            }
        };
        self.session.round.error = Some(refusal.to_owned());
        None
    }

    /// A pending job that names the node waits for it to open, so waiting drained would be for ever.
    /// Returns whether the new record has been put off, or taken up again.
    pub(super) fn follow_claims(&mut self) -> bool {
        let now = self.now.uptime;
        let standing = self.seen.slurm.claims.as_ref().and_then(|claims| claims.as_ref().ok());
        let Some(mut claims) = self.session.work.claims.take().filter(|_| self.session.work.needs.record)
        else {
            let named =
                standing.filter(|names| !names.is_empty() && self.is_rebuilding() && !self.saved.rebuild);
            self.session.work.claims =
                named.map(|names| Claims { names: names.clone(), since: now, next_look: now + FIRST_LOOK });
            return named.is_some();
        };
        if self.session.read.query.claims {
            claims.next_look = now + (self.since(claims.since) / 4).clamp(FIRST_LOOK, RAREST_LOOK);
            claims.names.retain(|name| standing.is_none_or(|standing| standing.contains(name)));
        }
        self.session.work.claims = Some(claims).filter(|claims| !claims.names.is_empty());
        self.session.work.claims.is_none()
    }

    /// Takes in a fresh reading without a record.
    pub(super) fn observe_missing_record(&mut self) {
        let (rebuilt, had_record) = (self.is_rebuilding(), self.saved.ownership.observe_missing());
        self.session.kept_until = None;
        if had_record && !rebuilt && self.saved.leave.is_none() && !self.is_sidecar() {
            let text =
                "The node was deleted in Slurm; registering it again. Use `remove` to take a host out.";
            self.events.push(Event::warning("RecordLost", text));
        }
        if rebuilt {
            self.session.rebuild_retries.get_or_insert(0);
            self.enter_destination();
            (self.saved.rebuild, self.saved.basis, self.saved.resources) = (false, None, None);
            self.session.work.needs.record = false;
            self.saved.maintenance.mark_changed();
            self.read_again();
        }
        if let Some(desired) = &self.seen.config.desired {
            self.saved.attributes = Some(LiveAttributes { topology: None, ..desired.attributes.clone() });
        }
    }

    /// A crash of slurmctld can bring back the record that we have deleted. Takes in a fresh reading.
    pub(super) fn observe_old_record(&mut self, record: &SlurmNode) {
        let is_old =
            self.saved.resources.as_ref().is_some_and(|declared| !declared.fit(declared, Some(record)));
        let retries = self.session.rebuild_retries.filter(|retries| *retries < MAX_REBUILD_RETRIES);
        if let Some(retries) = retries.filter(|_| is_old && !self.is_rebuilding()) {
            (self.saved.rebuild, self.session.rebuild_retries) = (true, Some(retries + 1));
        }
    }

    fn enter_destination(&mut self) {
        // `accept-hardware` alone moves no host.
        let granted = self.saved.maintenance.allows(Work::Record);
        let Some(Ok(theirs)) = self.seen.config.destination.as_ref().filter(|_| granted) else { return };
        // The new pool's earlier orders are not for this host, though its own still are.
        let (own, served) = (self.seen.orders.own, &mut self.saved.maintenance.served);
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
