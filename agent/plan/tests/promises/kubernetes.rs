//! The member, the pool and the controller.

use sna_plan::fleet::Grant;
use sna_plan::node::{KubeContact, KubeView, MemberView, NodeLookup, NodeStatus, Orders, SlurmNode, Wake};

use crate::world::World;

/// What administrators want. The agent keeps the last that it has heard on its disk.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub orders: Orders,
    pub key: u32,
    pub reserved_mib: u64,
    pub feature: u32,
    pub pool: u32,
}

#[derive(Default)]
pub struct Kubernetes {
    /// What an agent that has finished connecting finds.
    pub contact: KubeContact,
    pub controller_is_down: bool,
    /// The controller is down, and has let go of the member.
    pub is_uninstalled: bool,
    /// The pool that the status names.
    reported_pool: u32,
    pub budget_is_spent: bool,
    /// The machine that the disk is from renews the Lease, and runs no slurmd.
    pub original_is_alive: bool,
    pub spec: Spec,
    pub member: MemberView,
    pub mirror: NodeLookup,
    pub status: Option<NodeStatus>,
    grants: u32,
}

impl Kubernetes {
    pub fn note_change(&mut self, before: &Spec) {
        self.member.generation = Some(self.member.generation.unwrap_or(0) + i64::from(self.spec != *before));
    }
}

fn foreign_reason(mirror: &NodeLookup) -> Option<&String> {
    mirror.record().filter(|record| record.closed_by_another()).map(|record| &record.reason)
}

impl World {
    /// One pass of the controller.
    pub fn control(&mut self) {
        let kube = &mut self.kubernetes;
        if kube.controller_is_down {
            return;
        }
        kube.mirror = if self.slurm.is_away { NodeLookup::Unknown } else { self.slurm.look_up(self.now) };
        if let NodeLookup::Found(record) = &mut kube.mirror {
            **record = SlurmNode {
                read_at: 0,
                last_busy: 0,
                reason_at: 0,
                slurmd_started: None,
                ..(**record).clone()
            };
        }
        kube.member.has_other_agent = self.has_rival || kube.original_is_alive;
        kube.member.moving = kube.spec.pool != kube.reported_pool;
        if let Some(work) = kube.status.as_ref().map(|status| &status.work) {
            let has_turn = kube.member.grant.is_some() || kube.member.may_repair;
            let is_evicted = work.awaits_eviction || has_turn && !kube.member.has_pods;
            kube.member.has_pods = self.setup.seed % 5 == 1 && !is_evicted;
            kube.member.grant.take_if(|grant| work.finished.as_ref() == Some(&grant.id));
            if !work.wants.is_empty() && !kube.budget_is_spent {
                kube.grants += 1;
                let id = format!("g{}", kube.grants);
                let grant = kube.member.grant.get_or_insert(Grant { id, work: Vec::new() });
                grant.work.extend(&work.wants);
                grant.work.sort();
                grant.work.dedup();
            }
        }
        self.control_repairs();
        let kube = &self.kubernetes;
        if !self.slurm.is_away {
            let orders = &kube.spec.orders;
            let is_switched = orders.power.as_ref().is_some_and(|it| it.boot == self.repairs.reported_boot);
            let is_held = (!orders.holds.is_empty() || is_switched) && self.slurm.live.node.is_some();
            let is_unheard = self.agent.is_none() || kube.contact != KubeContact::Current;
            let made = self.slurm.live.controllers.or(is_unheard.then_some(self.now));
            self.slurm.live.controllers = made.filter(|_| is_held);
        }
        self.hear_kubernetes();
    }

    /// The agent's watch delivers whatever has changed.
    pub fn hear_kubernetes(&mut self) {
        let Some(agent) = self.agent.as_mut().filter(|it| it.has_connected) else { return };
        let (kube, view) = (&self.kubernetes, &mut agent.kubernetes);
        let is_current = kube.contact == KubeContact::Current;
        let member = Some(&kube.member).filter(|_| !kube.is_uninstalled);
        let is_same =
            || view.member.as_ref() == member && view.mirror == kube.mirror && agent.kept.spec == kube.spec;
        if view.contact == kube.contact && (!is_current || is_same()) {
            return;
        }
        view.contact = kube.contact;
        if is_current {
            let new = foreign_reason(&kube.mirror).filter(|new| Some(*new) != foreign_reason(&view.mirror));
            let number = view.foreign_drain.as_ref().map_or(0, |seen| seen.0) + 1;
            let foreign_drain = new.map(|reason| (number, reason.clone())).or(view.foreign_drain.take());
            let (member, mirror) = (member.cloned(), kube.mirror.clone());
            *view = KubeView {
                contact: kube.contact,
                member,
                mirror,
                foreign_drain,
                fleet_heartbeat: self.setup.is_large_fleet.then_some(std::time::Duration::from_secs(120)),
            };
            let old = std::mem::replace(&mut agent.kept.spec, kube.spec.clone());
            if (Spec { orders: kube.spec.orders.clone(), ..old }) != kube.spec {
                (agent.version, agent.lookup_version) = (agent.version + 1, agent.lookup_version + 1);
                let previous = agent.kept.previous_key.or(Some(old.key));
                agent.kept.previous_key = previous.filter(|key| *key != kube.spec.key);
            }
            self.note_seen(&self.kubernetes.mirror.clone());
        }
        self.turn(Wake::Input);
    }

    pub fn publish(&mut self, status: NodeStatus, speaks: bool) {
        let (machine, kube) = (self.machine_id(), &mut self.kubernetes);
        let is_connected = self.agent.as_ref().is_some_and(|agent| agent.has_connected);
        if speaks && status.is_complete && is_connected && kube.contact == KubeContact::Current {
            (kube.member.machine, kube.reported_pool) = (machine, self.agent.as_ref().unwrap().kept.pool);
            kube.member.work = (status.work.begun, status.work.away, status.work.repairs);
            (kube.status, self.repairs.reported_boot) = (Some(status.clone()), self.host.boot.to_string());
        }
        self.statuses.push(status);
    }
}
