//! Which hosts stand by, so that `replicas` serve.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::host::FleetHost;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StandbyChanges {
    pub return_to_service: BTreeSet<String>,
    pub stand_by: BTreeSet<String>,
}

/// Without `replicas` every host serves. A fit host in standby takes the place of an unfit one.
pub fn standby_changes(hosts: &[FleetHost], replicas: Option<usize>) -> StandbyChanges {
    let mut ranked: Vec<&FleetHost> = hosts.iter().filter(|host| host.standby.is_some()).collect();
    // The most worth keeping come first. A host in a rollout is not replaced for being out.
    ranked.sort_by_key(|host| {
        let useless = host.unfit && (host.stands_by() || host.granted.is_none())
            || host.stands_by() && !host.agent_alive;
        let at_work = host.stands_by() && host.granted.is_some();
        (useless, host.stands_by(), at_work, host.idle, Reverse(host.agent_alive), host.name.as_str())
    });
    let mut changes = StandbyChanges::default();
    for (rank, host) in ranked.into_iter().enumerate() {
        match (replicas.is_none_or(|replicas| rank < replicas), host.stands_by()) {
            (true, true) => _ = changes.return_to_service.insert(host.name.clone()),
            (false, false) => _ = changes.stand_by.insert(host.name.clone()),
            _ => {}
        }
    }
    changes
}
