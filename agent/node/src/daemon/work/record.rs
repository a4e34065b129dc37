//! When the record has to be made anew: for other resources, or for another NodeSet.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use sna_api::events::Event;
use sna_plan::health::{Check, memory_tolerance_mib};
use sna_plan::{Owner, Slurmd};
use tokio::time::Instant;

use crate::daemon::Daemon;
use crate::desired::{Basis, Sources, Tuning, close_enough};
use crate::host::machine;
use crate::link::fetch_supply;
use crate::state::PoolConfig;

const DESTINATION_LIFE: Duration = Duration::from_secs(30);
/// Each look reads all of Slurm's jobs and reservations.
const FIRST_LOOK: Duration = Duration::from_secs(2);
const RAREST_LOOK: Duration = Duration::from_secs(600);
const MAX_KEPT_FEATURES: usize = 256;

/// The pool that `spec.nodeSet` names, while the host is in another.
pub struct Destination {
    pool: String,
    read_at: Instant,
    supply: Result<Arc<PoolConfig>, String>,
}

/// The jobs or reservations that named the drained node, and so kept its record.
pub struct Claims {
    pub names: Vec<String>,
    since: Instant,
    next_look: Instant,
}

impl Claims {
    pub fn due_in(&self) -> Duration {
        self.next_look.saturating_duration_since(Instant::now())
    }
}

impl Daemon {
    /// A pending job that names the node waits for it to open, so waiting drained would be for ever.
    /// Returns whether the record change has been put off, or taken up again.
    pub(super) async fn follow_claims(&mut self) -> bool {
        let now = Instant::now();
        let Some(mut claims) = self.planned.claims.take().filter(|_| self.planned.needs.record) else {
            let named = self.seen.facts.rebuild
                && !self.state.progress.rebuild
                && self.seen.claims_known
                && !self.seen.claims.is_empty();
            self.planned.claims = named.then(|| Claims {
                names: self.seen.claims.clone(),
                since: now,
                next_look: now + FIRST_LOOK,
            });
            return named;
        };
        if now >= claims.next_look {
            claims.next_look = now + (claims.since.elapsed() / 4).clamp(FIRST_LOOK, RAREST_LOOK);
            if let Some(slurm) = &self.route.last
                && let Ok(standing) = slurm.claims(&self.state.node).await
            {
                claims.names.retain(|name| standing.contains(name));
            }
        }
        self.planned.claims = Some(claims).filter(|claims| !claims.names.is_empty());
        self.planned.claims.is_none()
    }

    /// A new record would lift a DOWN that the policy leaves to a person.
    pub(super) fn record_is_blocked(&self) -> bool {
        let (facts, memory) = (&self.seen.facts, &self.state.progress.memory);
        let down = facts
            .reading
            .record()
            .is_some_and(|record| record.down && memory.owner(record) != Owner::Foreign);
        self.planned.claims.is_some() || down && (!facts.policy.resume_after_outage || memory.gave_up())
    }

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

    async fn read_destination(&self, pool: &str) -> anyhow::Result<Arc<PoolConfig>> {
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
            progress.old_slurmd_runs = self.seen.facts.slurmd != Slurmd::Stopped;
            progress.agenda.mark_changed();
        }
        let created_with = self.sources().map(|sources| Tuning { topology: None, ..sources.tuning() });
        let progress = &mut self.state.progress;
        progress.tuning = created_with.or(progress.tuning.take());
        rebuilt
    }

    /// `scontrol` needs slurmd, which may then register again before it is restarted. Returns whether it has.
    pub(in crate::daemon) fn reject_old_record(&mut self) -> bool {
        let progress = &mut self.state.progress;
        let is_back = self.seen.node.is_some() && std::mem::take(&mut progress.old_slurmd_runs);
        progress.rebuild |= is_back;
        is_back
    }

    fn enter_destination(&mut self) {
        // `accept-hardware` alone moves no host.
        let granted = self.state.progress.agenda.allows(sna_plan::fleet::Work::Record);
        let Some(Destination { pool, supply: Ok(supply), .. }) = self.destination().filter(|_| granted)
        else {
            return;
        };
        let (pool, supply) = (pool.clone(), supply.clone());
        // The new pool's earlier orders are not for this host, though its own still are.
        let (progress, now) = (&mut self.state.progress, sna_api::now());
        let (own, theirs) =
            (progress.spec.requests(), supply.bundle.rollout.clone().unwrap_or_default().requests());
        let served = &mut progress.agenda.served;
        for (served, own, theirs) in [
            (&mut served.reboot, own.reboot, theirs.reboot),
            (&mut served.restart, own.restart, theirs.restart),
        ] {
            if own <= *served && theirs <= now {
                *served = theirs.max(*served);
            }
        }
        // The bundle first: after a crash in between, the move is made again.
        self.adopt_supply(supply);
        self.note(Event::normal(
            "Moved",
            format!("The host has moved from the NodeSet {} to {pool}.", self.state.pool),
        ));
        self.pool.send_replace(pool.clone());
        (self.state.pool, self.planned.destination) = (pool, None);
    }
}
