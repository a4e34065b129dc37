//! A HostMaintenance with its hostlists expanded.

use std::collections::BTreeSet;
use std::sync::Arc;

use kube::ResourceExt;
use sna_api::NodeSetMember;
use sna_api::maintenance::{HostMaintenance, MaintenanceOrder};
use sna_plan::{Seconds, UtcTime};
use sna_slurm::hostlist;

pub struct MaintenanceWindow {
    pub object: Arc<HostMaintenance>,
    pub name: String,
    pub start: Seconds,
    pub end: Seconds,
    pub hosts: BTreeSet<String>,
    /// Why `spec.hosts` cannot be read.
    pub problem: Option<String>,
}

impl MaintenanceWindow {
    pub fn new(object: Arc<HostMaintenance>) -> Self {
        let expanded = hostlist::expand(&object.spec.hosts.join(","));
        Self {
            name: object.name_any(),
            start: object.spec.start(),
            end: object.spec.end(),
            problem: expanded.as_ref().err().map(ToString::to_string),
            hosts: expanded.into_iter().flatten().collect(),
            object,
        }
    }

    pub fn has(&self, member: &NodeSetMember) -> bool {
        member.metadata.name.as_ref().is_some_and(|name| self.hosts.contains(name))
    }

    /// The member's order, if it is for this window and has begun.
    pub fn begun_on<'a>(&self, member: &'a NodeSetMember) -> Option<&'a MaintenanceOrder> {
        member.spec.active_maintenance().filter(|order| order.name == self.name)
    }

    pub fn order_for(&self, member: &NodeSetMember, now: Seconds) -> MaintenanceOrder {
        // A request that is no later than the last one served would not be carried out.
        let fresh = UtcTime(now.max(member.rebooted_for() + 1));
        MaintenanceOrder {
            name: self.name.clone(),
            start: UtcTime(self.start),
            end: UtcTime(self.end),
            reason: self.object.spec.reason.clone(),
            reboot: self.object.spec.reboot,
            began: (self.start <= now)
                .then(|| self.begun_on(member).and_then(|it| it.began).unwrap_or(fresh)),
        }
    }
}
