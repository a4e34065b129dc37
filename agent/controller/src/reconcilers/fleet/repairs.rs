//! Hands out the pool's places for repairs.

use std::collections::BTreeSet;

use kube::ResourceExt;
use sna_api::{HostPool, NodeSetMember};
use sna_plan::Seconds;
use sna_plan::repair::{PowerCause, PowerStage};

use crate::shared::hung::{is_hung, silent_for};

/// A pool's places after one review.
#[derive(Default)]
pub struct RepairTurns {
    /// A turn that is over stays on record until its member no longer shows it.
    pub recorded: Vec<String>,
    pub granted: BTreeSet<String>,
}

impl RepairTurns {
    pub fn new(pool: &HostPool, members: &[&NodeSetMember], now: Seconds) -> Self {
        let (settings, rollout) =
            (pool.spec.repair.unwrap_or_default(), pool.spec.rollout.clone().unwrap_or_default());
        let silent = members.iter().filter(|member| member.is_silent() && !member.is_switched_off()).count();
        // When most of a pool falls silent, the network is a likelier cause than the hosts.
        let may_cycle = !rollout.paused && (silent <= 1 || silent * 2 <= members.len());
        let old = pool.status.as_ref().map_or(&[][..], |status| &status.fleet.repairs);
        let has_place = |member: &NodeSetMember| member.may_repair() || old.contains(&member.name_any());
        let wants = |member: &NodeSetMember| {
            let is_away_for = |seconds| silent_for(member, now).is_some_and(|silence| silence > seconds);
            let patience = if has_place(member) { rollout.return_timeout() } else { 0 };
            let is_usable = member.bmc().is_some_and(|bmc| bmc.usable);
            match member.pending_power_order().filter(|order| order.cause != PowerCause::Standby) {
                Some(order) if order.stage == PowerStage::Ordered && order.cause == PowerCause::Hung => {
                    may_cycle
                }
                // A host that does not come back must not hold up the others for ever.
                Some(order) => now.saturating_sub(order.since.0) <= rollout.return_timeout(),
                None if may_cycle && is_usable && is_hung(member, &settings, now) => {
                    member.spec.power_order().is_none()
                }
                None => {
                    member.work().is_some_and(|it| it.wants_repair && it.failure.is_none())
                        && !is_away_for(patience)
                }
            }
        };
        let (placed, others): (Vec<&NodeSetMember>, Vec<_>) =
            members.iter().partition(|member| has_place(member));
        let mut turns = Self::default();
        for member in placed.into_iter().filter(|member| wants(member) || member.may_repair()) {
            turns.recorded.push(member.name_any());
            turns.granted.extend(wants(member).then(|| member.name_any()));
        }
        let free = settings.max_hosts(members.len()).saturating_sub(turns.recorded.len());
        for member in others.into_iter().filter(|member| wants(member)).take(free) {
            turns.recorded.push(member.name_any());
            turns.granted.insert(member.name_any());
        }
        turns.recorded.sort();
        turns
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const NOW: u64 = 1_800_000_000;

    fn member(name: &str, has_turn: bool, status: Value) -> NodeSetMember {
        let spec = json!({"nodeSet": "gpu", "assigned": {"repair": has_turn}});
        serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec, "status": status})).unwrap()
    }

    fn faulty(name: &str, has_turn: bool, wants: bool) -> NodeSetMember {
        member(name, has_turn, json!({"agent": {"work": {"wantsRepair": wants}}}))
    }

    fn silent(name: &str, seconds: u64, reason: &str) -> NodeSetMember {
        let ready = json!({"type": "Ready", "status": "Unknown", "reason": "AgentSilent", "message": "",
            "lastTransitionTime": sna_api::format_time(NOW - seconds)});
        let slurm = json!({"record": "Found", "state": ["DOWN", "NOT_RESPONDING"], "reason": reason});
        member(
            name,
            false,
            json!({"conditions": [ready], "slurm": slurm, "agent": {"boot": "b"}, "bmc": {"usable": true}}),
        )
    }

    fn review(members: &[NodeSetMember]) -> (Vec<String>, Vec<String>) {
        let spec = serde_json::from_value(json!({"repair": {"maxHosts": 2, "powerCycle": true}})).unwrap();
        let turns = RepairTurns::new(&HostPool::new("gpu", spec), &members.iter().collect::<Vec<_>>(), NOW);
        (turns.recorded, turns.granted.into_iter().collect())
    }

    #[test]
    fn a_place_is_given_away_only_once_its_host_no_longer_shows_it() {
        let others = [faulty("b", false, true), faulty("c", false, true)];
        let (recorded, granted) = review(&[&[faulty("a", true, false)], &others[..]].concat());
        assert_eq!((recorded, granted), (vec!["a".into(), "b".into()], vec!["b".to_owned()]));
        assert_eq!(review(&[&[faulty("a", false, false)], &others[..]].concat()).1, ["b", "c"]);
    }

    #[test]
    fn only_a_lone_long_and_unexplained_silence_is_a_hang() {
        let beside = |host| review(&[host, faulty("b", false, false), faulty("c", false, false)]).1;
        assert_eq!(beside(silent("a", 600, "Not responding")), ["a"]);
        for host in [
            silent("a", 599, "Not responding"),
            silent("a", 600, "new DIMM : Not responding"),
            silent("a", 600, "slurm-node-agent: shutting down : Not responding"),
        ] {
            assert!(beside(host).is_empty());
        }
        let [a, b] = ["a", "b"].map(|name| silent(name, 600, "Not responding"));
        assert!(review(&[a, b, faulty("c", false, false)]).1.is_empty());
    }
}
