//! The daemon's side of topology: it reports what the host sees, and takes the place that it is given.

use sna_api::member::Presence;
use sna_api::topology::{Place, counts, is_tier_feature};
use sna_plan::topology::Position;
use sna_slurm::Node;

use super::Daemon;
use crate::desired::Tuning;
use crate::place::Orders;

impl Daemon {
    fn place(&self) -> Option<&Place> {
        self.state.progress.spec.place().filter(|_| !self.is_sidecar())
    }

    /// The Topology that the controller gives, unless the member's own overrides it.
    fn assigned_position(&self) -> Option<Position<'_>> {
        let is_typed = self.state.progress.spec.topology.is_some();
        let place = self.place().filter(|place| !is_typed && !place.topology.is_empty())?;
        Some(Position(&place.topology))
    }

    pub(super) fn sync_place(&mut self) {
        let asked = self.place().is_some();
        let orders = self.health.inventory().filter(|_| asked);
        let seen =
            self.lookout.follow(orders.map(|inventory| Orders::new(inventory, self.policy().interval())));
        let network = &mut self.state.progress.network;
        match seen {
            Some(seen) => {
                let interfaces =
                    self.supply.as_ref().map_or(&[][..], |supply| &supply.bundle.topology_interfaces);
                network.get_or_insert_default().update(&seen, |port| counts(interfaces, port))
            }
            None if !asked => *network = None,
            None => {}
        }
    }

    /// Makes `wanted` the next step toward the host's place. That goes by the record and not by what
    /// was last sent, so that a place that Slurm has lost is set again.
    pub(super) fn steer(&self, wanted: &mut Tuning, applied: &mut Tuning, node: &Node) {
        // A host without a disk has forgotten which tiers it set.
        let set_names = self.supply.as_ref().map_or(&[][..], |supply| &supply.bundle.set_names);
        let ours = |feature: &&String| {
            self.place().is_some() && is_tier_feature(feature) && !set_names.contains(feature)
        };
        applied
            .features
            .extend(node.features.iter().filter(ours).filter_map(|feature| feature.clone().try_into().ok()));

        let Some(assigned) = self.assigned_position() else { return };
        let present = node.topology.clone().or(applied.topology.take()).unwrap_or_default();
        if present != assigned.0 {
            let has_jobs = node.record().busy || self.has_steps();
            wanted.topology = Some(Position(&present).step_toward(assigned, has_jobs).to_owned());
        }
        applied.topology = Some(present);
    }

    /// The record is not at the host's place, and no job that Slurm shows keeps it from there.
    pub(super) fn awaits_move(&self) -> bool {
        let mirror = self.mirror().filter(|mirror| mirror.record == Presence::Found);
        self.assigned_position().zip(mirror).is_some_and(|(assigned, mirror)| {
            let busy = mirror.reading().record().is_some_and(|record| record.busy);
            Position(&mirror.topology).step_toward(assigned, busy) != mirror.topology
        })
    }
}
