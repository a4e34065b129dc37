//! When the record has to be made anew: for other resources, or for another NodeSet.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use sna_api::events::Note;
use sna_plan::health::{Check, memory_tolerance_mib};
use tokio::time::Instant;

use crate::daemon::Daemon;
use crate::desired::{Basis, Sources, Tuning, close_enough};
use crate::host::machine;
use crate::link::fetch_supply;
use crate::state::Supply;

const DESTINATION_LIFE: Duration = Duration::from_secs(30);
const MAX_KEPT_FEATURES: usize = 256;

/// The pool that `spec.nodeSet` names, while the host is in another.
pub struct Destination {
    pool: String,
    read_at: Instant,
    supply: Result<Arc<Supply>, String>,
}

impl Daemon {
    /// Reads the other pool's bundle before anything is drained for it.
    pub(in crate::daemon) async fn look_at_destination(&mut self) {
        let pool = self.state.progress.spec.node_set.clone();
        let fresh = |known: &Destination| {
            known.pool == pool && known.supply.is_ok() && known.read_at.elapsed() < DESTINATION_LIFE
        };
        if pool == self.state.pool || pool.is_empty() {
            self.planned.destination = None;
        } else if !self.planned.destination.as_ref().is_some_and(fresh) {
            let supply = self
                .read_destination(&pool)
                .await
                .map_err(|error| format!("the host stays in {}: {error:#}", self.state.pool));
            self.planned.destination = Some(Destination { pool, read_at: Instant::now(), supply });
        }
    }

    async fn read_destination(&self, pool: &str) -> anyhow::Result<Arc<Supply>> {
        let client = self.cluster.client.as_ref().context("Kubernetes cannot be reached")?;
        let absent = || {
            format!("spec.nodeSet must name a ready HostPool of the same Slurm cluster, which {pool} is not")
        };
        let supply = fetch_supply(client, pool).await.ok().with_context(absent)?;
        let here = self.sources().context("the first checks are running")?;
        ensure!(supply.bundle.controller == here.bundle.controller, absent());
        Sources { bundle: &supply.bundle, ..here }
            .resources(machine::physical_memory_mib())
            .map_err(anyhow::Error::msg)?;
        Ok(Arc::new(supply))
    }

    fn destination(&self) -> Option<&Destination> {
        self.planned.destination.as_ref().filter(|known| known.pool == self.state.progress.spec.node_set)
    }

    pub(in crate::daemon) fn move_refusal(&self) -> Option<String> {
        self.destination()?.supply.as_ref().err().cloned()
    }

    /// Whether the settings or the hardware call for another record.
    pub(in crate::daemon) fn record_differs(&self) -> bool {
        let progress = &self.state.progress;
        if self.destination().is_some_and(|known| known.supply.is_ok()) {
            return true;
        }
        let (Some(sources), Some(Ok(wanted)), Some(declared), Some(basis)) =
            (self.sources(), self.wanted_resources(), &progress.resources, progress.basis)
        else {
            return false;
        };
        // A small edit counts, though as much drift of the host's memory would not.
        let edited = sources.reserved_mib() != basis.reserved_mib && wanted != *declared;
        edited || !close_enough(&wanted, declared, None) || sources.inventory.cpu.cores > basis.cores
    }

    /// Less hardware is a fault, and no record is made for it until it is accepted.
    pub(super) fn record_is_due(&mut self) -> bool {
        let Some(sources) = self.sources() else { return false };
        let (inventory, progress) = (sources.inventory, &self.state.progress);
        let baseline = progress.health.baseline.clone().unwrap_or_default();
        let basis = progress.basis.unwrap_or(Basis {
            cores: inventory.cpu.cores.max(baseline.cores),
            memory_mib: inventory.memory.host_mib.max(baseline.memory_mib),
            reserved_mib: sources.reserved_mib(),
        });
        let declared_gpus: u32 = progress.resources.iter().flat_map(|declared| declared.gpus.values()).sum();
        let in_doubt = self.health.findings().unwrap_or_default().iter().any(|finding| {
            !finding.budgeted
                && (finding.check == Check::Hardware || finding.check == Check::Gpu && finding.drains)
        });
        let whole = !in_doubt
            && inventory.cpu.cores >= basis.cores
            && inventory.memory.host_mib + memory_tolerance_mib(basis.memory_mib) >= basis.memory_mib
            && inventory.gres().iter().filter(|device| device.ready).count() >= declared_gpus as usize;
        self.state.progress.basis = Some(basis);
        whole && self.record_differs()
    }

    /// Slurm forgets them with the record.
    pub(in crate::daemon) fn keep_foreign_features(&mut self) {
        let progress = &mut self.state.progress;
        let ours = progress.tuning.clone().unwrap_or_default().features;
        let present = self.seen.node.iter().flat_map(|node| &node.features).take(MAX_KEPT_FEATURES);
        let theirs = present.filter(|feature| ours.iter().all(|own| own.as_str() != *feature));
        progress.kept_features.extend(theirs.cloned());
    }

    /// Call it while there is no record. Returns whether slurmd's options have changed.
    pub(in crate::daemon) fn prepare_new_record(&mut self) -> bool {
        let rebuilt = self.seen.facts.rebuild;
        if rebuilt {
            self.enter_destination();
            self.state.progress.resources = self.wanted_resources().and_then(Result::ok);
            let progress = &mut self.state.progress;
            (progress.rebuild, progress.basis) = (false, None);
            progress.agenda.mark_changed();
        }
        let created_with = self.sources().map(|sources| Tuning { topology: None, ..sources.tuning() });
        let progress = &mut self.state.progress;
        progress.tuning = created_with.or(progress.tuning.take());
        rebuilt
    }

    fn enter_destination(&mut self) {
        // `accept-hardware` alone moves no host.
        let granted = self.state.progress.agenda.allows(sna_plan::fleet::Work::Record);
        let Some(Destination { pool, supply: Ok(supply), .. }) = self.destination().filter(|_| granted)
        else {
            return;
        };
        let (pool, supply) = (pool.clone(), supply.clone());
        // The bundle first: after a crash in between, the move is made again.
        self.adopt_supply(supply);
        self.note(Note::normal(
            "Moved",
            format!("The host has moved from the NodeSet {} to {pool}.", self.state.pool),
        ));
        self.pool.send_replace(pool.clone());
        (self.state.pool, self.planned.destination) = (pool, None);
    }
}
