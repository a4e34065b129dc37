//! Which hosts stand by, so that `replicas` serve.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Host;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shift {
    pub call_back: BTreeSet<String>,
    pub stand_by: BTreeSet<String>,
}

/// Without `replicas` every host serves. A fit host in standby takes the place of an unfit one.
pub fn shift(hosts: &[Host], replicas: Option<usize>) -> Shift {
    let mut ranked: Vec<&Host> = hosts.iter().filter(|host| host.standby.is_some()).collect();
    // The most worth keeping come first. A host in a rollout is not replaced for being out.
    ranked.sort_by_key(|host| {
        let useless =
            host.unfit && (host.stands_by() || !host.is_in_rollout()) || host.stands_by() && !host.listens;
        let at_work = host.stands_by() && host.is_in_rollout();
        (useless, host.stands_by(), at_work, host.idle, Reverse(host.listens), host.name.as_str())
    });
    let mut shift = Shift::default();
    for (rank, host) in ranked.into_iter().enumerate() {
        match (replicas.is_none_or(|replicas| rank < replicas), host.stands_by()) {
            (true, true) => _ = shift.call_back.insert(host.name.clone()),
            (false, false) => _ = shift.stand_by.insert(host.name.clone()),
            _ => {}
        }
    }
    shift
}
