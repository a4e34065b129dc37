//! HostMaintenances with their hostlists expanded, and which of them a member is told of.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use kube::ResourceExt;
use sna_api::NodeSetMember;
use sna_api::maintenance::{HostMaintenance, MaintenanceOrder};
use sna_plan::{Seconds, UtcTime};
use sna_slurm::hostlist;

pub struct ExpandedMaintenance {
    pub object: Arc<HostMaintenance>,
    pub name: String,
    pub start: Seconds,
    pub end: Seconds,
    pub hosts: BTreeSet<String>,
    /// Why `spec.hosts` cannot be read.
    pub problem: Option<String>,
}

impl ExpandedMaintenance {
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

    fn order_for(&self, member: &NodeSetMember, now: Seconds) -> MaintenanceOrder {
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

/// Withdrawing the request now would open a host whose hook has half run.
fn is_in_its_reboot(window: &ExpandedMaintenance, member: &NodeSetMember) -> bool {
    let asked = window.begun_on(member).map_or(0, MaintenanceOrder::reboot_at);
    asked > 0 && member.work().is_some_and(|work| work.away || work.begun && member.rebooted_for() < asked)
}

/// One that has begun goes before one that lies ahead, and of those that have begun, one with a reboot goes first.
pub fn order(
    windows: &[Rc<ExpandedMaintenance>],
    member: &NodeSetMember,
    now: Seconds,
) -> Option<MaintenanceOrder> {
    let own = windows.iter().filter(|it| it.has(member) && (it.end > now || is_in_its_reboot(it, member)));
    let first = own.min_by_key(|it| (!(it.start <= now && it.object.spec.reboot), it.start, &it.name))?;
    Some(first.order_for(member, now))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sna_api::format_time;

    use super::*;

    fn window(name: &str, start: Seconds, minutes: u32, reboot: bool) -> Rc<ExpandedMaintenance> {
        let spec = json!({"hosts": ["n[1-2]"], "start": format_time(start), "durationMinutes": minutes, "reboot": reboot});
        let object = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
        Rc::new(ExpandedMaintenance::new(Arc::new(object)))
    }

    fn member(name: &str, order: Option<&MaintenanceOrder>, work: serde_json::Value) -> NodeSetMember {
        let spec = json!({"nodeSet": "a", "assigned": {"maintenance": order}});
        serde_json::from_value(
            json!({"metadata": {"name": name}, "spec": spec, "status": {"agent": {"work": work}}}),
        )
        .unwrap()
    }

    #[test]
    fn a_host_is_told_of_the_window_that_matters_most() {
        let windows = [window("long", 1000, 100, false), window("inner", 2000, 10, true)];
        let told = |name, now| {
            order(&windows, &member(name, None, json!({})), now).map(|it| (it.name, it.began.map(|at| at.0)))
        };
        assert_eq!(told("n1", 999), Some(("long".into(), None)));
        assert_eq!(told("n1", 1001), Some(("long".into(), Some(1001))));
        assert_eq!(told("n1", 2000), Some(("inner".into(), Some(2000))));
        assert_eq!(told("n1", 2600), Some(("long".into(), Some(2600))));
        assert_eq!((told("n1", 7000), told("n3", 1001)), (None, None));
    }

    #[test]
    fn a_window_asks_for_one_reboot_and_outlasts_only_one_that_has_begun() {
        let windows = [window("w", 1000, 10, true)];
        let first = order(&windows, &member("n1", None, json!({})), 1001);
        let later = |work, now| order(&windows, &member("n1", first.as_ref(), work), now);
        let rebooted = json!({"begun": true, "rebootedFor": format_time(1001)});
        assert_eq!(later(rebooted.clone(), 1500), first);
        assert_eq!(later(json!({"begun": true}), 1700), first);
        assert_eq!((later(rebooted, 1700), later(json!({}), 1700)), (None, None));
    }
}
