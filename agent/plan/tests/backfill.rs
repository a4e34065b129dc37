//! Which busy host goes next, and when it stops taking jobs.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sna_plan::fleet::*;

const NOW: u64 = 1_000_000;
const HOUR: u64 = 3600;

fn busy(name: &str, ends_in: u64, booked_in: Option<u64>) -> FleetHost {
    let timing = TurnTiming {
        jobs_end: JobsEnd::At(NOW + ends_in),
        may_backfill: true,
        booked: booked_in.map(|wait| NOW + wait),
        ..TurnTiming::default()
    };
    let wants = vec![Work::Reboot];
    FleetHost { name: name.into(), wants, open: true, agent_alive: true, timing, ..FleetHost::default() }
}

fn with(host: FleetHost, change: impl FnOnce(&mut FleetHost)) -> FleetHost {
    let mut host = host;
    change(&mut host);
    host
}

fn plan_for(hosts: &[FleetHost], limit: usize, gate: RolloutGate) -> RolloutPlan {
    plan_rollout(hosts, limit, gate, RolloutClock { now: NOW, return_timeout: HOUR / 2 })
}

/// The hosts that get a grant, and then those that are booked, with their waits.
fn outcome(hosts: &[FleetHost], limit: usize) -> String {
    let plan = plan_for(hosts, limit, RolloutGate::Open);
    let booked = plan.booked.iter().map(|(host, at)| format!("{host}+{}", at - NOW));
    plan.updates.into_iter().map(|update| update.host).chain(booked).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_hosts_that_are_free_soonest_are_booked() {
    let endless = with(busy("a", 0, None), |host| host.timing.jobs_end = JobsEnd::Unknown);
    let hosts = [endless, busy("b", 900, None), busy("c", 60, None), busy("d", 300, None)];
    assert_eq!([outcome(&hosts, 2), outcome(&hosts, 4)], ["c+60 d+300", "a b+900 c+60 d+300"]);
    let unread = with(busy("a", 0, None), |host| host.timing.jobs_end = JobsEnd::Unread);
    assert_eq!(outcome(&[unread, busy("b", 900, None)], 1), "");
}

#[test]
fn a_booking_moves_only_forward_and_ends_in_a_grant() {
    assert_eq!(outcome(&[busy("a", 60, Some(900))], 1), "a+60");
    assert_eq!(outcome(&[busy("a", 900, Some(60))], 1), "a+60");
    assert_eq!(outcome(&[busy("a", 900, Some(0))], 1), "a");
    assert_eq!(outcome(&[with(busy("a", 0, Some(9 * HOUR)), |host| host.idle = true)], 1), "a");
}

#[test]
fn an_idle_host_goes_first_if_it_will_be_back_in_time() {
    let idle = with(busy("b", 0, None), |host| host.idle = true);
    assert_eq!(outcome(&[busy("a", 7200, Some(7200)), idle.clone()], 1), "b a+7200");
    assert_eq!(outcome(&[busy("a", 600, Some(600)), idle], 1), "a+600");
}

#[test]
fn only_a_much_earlier_host_takes_a_booking_over() {
    let booked = busy("a", 36_000, Some(36_000));
    assert_eq!(outcome(&[booked.clone(), busy("b", 30_000, None)], 1), "a+36000");
    assert_eq!(outcome(&[booked, busy("b", 9000, None)], 1), "b+9000");
}

#[test]
fn a_booking_outlasts_a_window_but_not_a_pause() {
    let waiting =
        [with(busy("a", 60, Some(0)), |host| (host.wants, host.timing.awaits_window) = (vec![], true))];
    assert_eq!(outcome(&waiting, 1), "a+0");
    assert_eq!(plan_for(&waiting, 1, RolloutGate::Closed), RolloutPlan::default());
}

#[test]
fn hosts_in_maintenance_need_no_place() {
    let hosts = ["a", "b"].map(|name| with(busy(name, 60, None), |host| host.timing.in_maintenance = true));
    assert_eq!(outcome(&hosts, 1), "a b");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn bookings_that_close_a_host_soon_count_against_the_budget(
        hosts in prop::collection::vec((0..2 * HOUR, prop::option::of(0..2 * HOUR), any::<bool>(), prop::bool::weighted(0.1)), 0..12),
        limit in 1..5usize,
    ) {
        let hosts: Vec<_> = hosts.into_iter().enumerate().map(|(number, (ends_in, booked_in, idle, granted))| {
            with(busy(&number.to_string(), ends_in, booked_in), |host| {
                (host.idle, host.granted) = (idle, granted.then(|| vec![Work::Reboot]));
            })
        }).collect();
        let (plan, held) = (plan_for(&hosts, limit, RolloutGate::Open), hosts.iter().filter(|it| it.granted.is_some()).count());
        let soon = plan.booked.values().filter(|at| **at < NOW + HOUR / 2).count();
        prop_assert!(held + plan.updates.len() + soon <= limit.max(held));
        prop_assert!(plan.booked.len() <= limit);
        prop_assert!(hosts.is_empty() || held + plan.updates.len() + plan.booked.len() > 0);
    }
}
