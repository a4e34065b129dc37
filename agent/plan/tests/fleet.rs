//! Seeded properties of the disruption budget and of standby.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sna_plan::fleet::*;

const WORK: [Work; 3] = [Work::Record, Work::Reboot, Work::Restart];

fn work() -> impl Strategy<Value = Vec<Work>> {
    prop::sample::subsequence(&WORK[..], 0..=2)
}

fn fleet() -> impl Strategy<Value = Vec<FleetHost>> {
    let (mostly, rarely) = (prop::bool::weighted(0.85), prop::bool::weighted(0.15));
    let grant = prop::option::weighted(0.1, prop::sample::subsequence(&WORK[..], 1..=2));
    let host = (work(), grant, mostly, any::<bool>(), rarely, mostly, prop::option::weighted(0.9, rarely));
    prop::collection::vec(host, 0..30).prop_map(|hosts| {
        let host = |(index, (wants, granted, open, idle, unfit, agent_alive, standby))| FleetHost {
            name: format!("n{index:02}"),
            wants,
            granted,
            open,
            idle,
            unfit,
            agent_alive,
            standby,
            timing: TurnTiming::default(),
        };
        hosts.into_iter().enumerate().map(host).collect()
    })
}

fn gate() -> impl Strategy<Value = RolloutGate> {
    prop_oneof![Just(RolloutGate::Open), Just(RolloutGate::Closed)]
}

fn grant_updates(hosts: &[FleetHost], limit: usize, gate: RolloutGate) -> Vec<GrantUpdate> {
    plan_rollout(hosts, limit, gate, RolloutClock::default()).updates
}

fn after_granting(hosts: &[FleetHost], limit: usize, gate: RolloutGate) -> Vec<FleetHost> {
    let updates = grant_updates(hosts, limit, gate);
    let granted = |host: &FleetHost| {
        updates.iter().find(|update| update.host == host.name).map(|found| found.work.clone())
    };
    let after =
        |host: &FleetHost| FleetHost { granted: granted(host).or(host.granted.clone()), ..host.clone() };
    hosts.iter().map(after).collect()
}

fn after_standby_changes(hosts: &[FleetHost], replicas: Option<usize>) -> Vec<FleetHost> {
    let changes = standby_changes(hosts, replicas);
    let standby = |host: &FleetHost, was: bool| {
        (was || changes.stand_by.contains(&host.name)) && !changes.return_to_service.contains(&host.name)
    };
    let after =
        |host: &FleetHost| FleetHost { standby: host.standby.map(|was| standby(host, was)), ..host.clone() };
    hosts.iter().map(after).collect()
}

fn grants(hosts: &[FleetHost]) -> usize {
    hosts.iter().filter(|host| host.granted.is_some()).count()
}

fn unavailable(hosts: &[FleetHost]) -> usize {
    hosts.iter().filter(|host| host.granted.is_some() || !host.open && host.standby != Some(true)).count()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn the_budget_holds_when_every_host_asks_at_once(hosts in fleet(), limit in 1..8_usize, gate in gate()) {
        let after = after_granting(&hosts, limit, gate);
        prop_assert!(grants(&after) <= limit.max(grants(&hosts)));
        let last_place = usize::from(grants(&hosts) == 0);
        prop_assert!(unavailable(&after) <= limit.max(unavailable(&hosts) + last_place));
        for (old, new) in hosts.iter().zip(&after) {
            let (held, holds) = (old.granted.clone().unwrap_or_default(), new.granted.clone().unwrap_or_default());
            prop_assert!(held.iter().all(|work| holds.contains(work)), "a grant shrank");
            prop_assert!(holds.iter().all(|work| held.contains(work) || old.agent_alive && old.wants.contains(work)));
        }
    }

    /// A new leader starts from what is on record, in whatever order it lists the members.
    #[test]
    fn a_second_leader_grants_nothing_more(hosts in fleet(), limit in 1..8_usize, gate in gate()) {
        let reversed: Vec<FleetHost> = hosts.iter().rev().cloned().collect();
        prop_assert_eq!(grant_updates(&reversed, limit, gate), grant_updates(&hosts, limit, gate));
        prop_assert_eq!(grant_updates(&after_granting(&hosts, limit, gate), limit, gate), []);
    }

    #[test]
    fn a_closed_gate_starts_no_rollout_and_blocks_no_recovery(hosts in fleet(), limit in 1..8_usize) {
        let rolling = |host: &FleetHost| host.granted.is_some();
        for (old, new) in hosts.iter().zip(after_granting(&hosts, limit, RolloutGate::Closed)) {
            prop_assert_eq!(rolling(old), rolling(&new));
            if rolling(old) && old.agent_alive {
                prop_assert!(old.wants.iter().all(|work| new.granted.iter().flatten().any(|held| held == work)));
            }
        }
    }

    #[test]
    fn idle_hosts_go_first(idle in prop::collection::vec(any::<bool>(), 1..30), limit in 1..8_usize) {
        let host = |(index, idle): (usize, &bool)| FleetHost {
            name: index.to_string(), wants: vec![Work::Reboot], open: true, idle: *idle, agent_alive: true, standby: Some(false), ..FleetHost::default()
        };
        let hosts: Vec<FleetHost> = idle.iter().enumerate().map(host).collect();
        let idle = idle.iter().filter(|idle| **idle).count();
        let granted = after_granting(&hosts, limit, RolloutGate::Open);
        prop_assert_eq!(grants(&granted), limit.min(hosts.len()));
        prop_assert_eq!(granted.iter().filter(|host| host.idle && host.granted.is_some()).count(), limit.min(idle));
        let after = after_standby_changes(&hosts, Some(hosts.len().saturating_sub(limit)));
        prop_assert_eq!(after.iter().filter(|host| host.idle && host.stands_by()).count(), limit.min(idle));
    }

    #[test]
    fn a_rollout_ends_in_any_order_of_returns_however_many_hosts_are_dead(
        mut hosts in fleet(), limit in 1..8_usize, order in prop::collection::vec(any::<prop::sample::Index>(), 61),
    ) {
        let most = limit.max(grants(&hosts));
        for turn in order {
            hosts = after_granting(&hosts, limit, RolloutGate::Open);
            prop_assert!(grants(&hosts) <= most);
            let mut at_work: Vec<&mut FleetHost> = hosts.iter_mut().filter(|host| host.granted.is_some()).collect();
            if !at_work.is_empty() {
                let host = at_work.swap_remove(turn.index(at_work.len()));
                let done = host.granted.take().unwrap_or_default();
                host.wants.retain(|work| !done.contains(work));
            }
        }
        prop_assert!(hosts.iter().all(|host| host.wants.is_empty() || !host.agent_alive));
    }

    #[test]
    fn exactly_the_replicas_serve_and_a_second_look_changes_nothing(hosts in fleet(), replicas in prop::option::of(0..32_usize)) {
        let after = after_standby_changes(&hosts, replicas);
        let able = hosts.iter().filter(|host| host.standby.is_some()).count();
        prop_assert_eq!(after.iter().filter(|host| host.standby == Some(false)).count(), replicas.unwrap_or(able).min(able));
        prop_assert_eq!(standby_changes(&after, replicas), Default::default());
        let spare = after.iter().any(|host| host.stands_by() && !host.unfit && host.agent_alive);
        prop_assert!(!spare || after.iter().all(|host| host.standby != Some(false) || !host.unfit || host.granted.is_some()));
    }
}

#[test]
fn a_percentage_is_of_the_hosts_that_serve_and_at_least_one() {
    let mut hosts = vec![FleetHost::default(); 29];
    let allowances = [MaxUnavailable::default(), MaxUnavailable::Percent(1), MaxUnavailable::Hosts(40)];
    assert_eq!(allowances.map(|allowance| allowance.limit(&hosts)), [2, 1, 40]);
    hosts.iter_mut().take(10).for_each(|host| host.standby = Some(true));
    assert_eq!(MaxUnavailable::Percent(50).limit(&hosts), 9);
}
