//! Which hosts stand by, so that `replicas` serve.

use std::cmp::Reverse;

use super::Host;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shift {
    pub call_back: Vec<String>,
    pub stand_by: Vec<String>,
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
            (true, true) => shift.call_back.push(host.name.clone()),
            (false, false) => shift.stand_by.push(host.name.clone()),
            _ => {}
        }
    }
    shift
}
