//! Seeded random runs. `SNA_SEEDS=5000` makes more of them, and `SNA_SEEDS=17..18` repeats one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use sna_plan::node::{Action, ActionQueue, HostCommand, KubeContact, Leave, Phase, Supervisor};

use crate::checks::XID_64;
use crate::daemon::Disk;
use crate::dice::Dice;
use crate::events::Event::{self, *};
use crate::execute::Mishap;
use crate::world::{Setup, World};

const SEEDS: u64 = 150;
const SHRINKING: Duration = Duration::from_secs(1);

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SNA_SEEDS") else { return 0..SEEDS };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

fn any_setup(seed: u64, dice: &mut Dice) -> Setup {
    use Supervisor::*;
    Setup {
        seed,
        supervisor: dice.pick(&[Systemd, Systemd, Systemd, Systemd, Agent, Slinky]),
        return_to_service: dice.pick(&[0, 1, 2, 2]),
        can_reserve: dice.percent(85),
        runs_epilog: dice.percent(50),
        boots_nodes: dice.percent(40),
        keeps_reason_after_resume: dice.percent(30),
        resume_after_outage: dice.percent(80),
        repair_reboots: dice.pick(&[0, 0, 2]),
        has_hooks: dice.percent(60),
        has_idle_scripts: dice.percent(30),
        pins_address: dice.percent(15),
        assigns_topology: dice.percent(50),
        id_from_firmware: dice.percent(80),
    }
}

const KINDS: u64 = 46;

/// Trouble begins less often than it ends, so that the node is often in service.
fn any_events(kind: u64, dice: &mut Dice) -> Vec<Event> {
    let (on, either, small) = (dice.percent(45), dice.percent(50), dice.below(2) as u32);
    let requester = dice.pick(&["admin", "script"]).to_owned();
    let mishaps = [Mishap::Refused, Mishap::ReplyLost, Mishap::Delayed(8000), Mishap::Delayed(40_000)];
    vec![match kind {
        0 => Submit(dice.pick(&[1, 1, 50])),
        1 => JobsEnd,
        2 => AdminResumes,
        3 => MountLost(on),
        4 => SpecHold(small, on),
        5 => Xid(dice.pick(&[48, 79, XID_64])),
        6 => dice.pick(&[SubmitWithReboot, PowerSave]),
        7 => EpilogFails,
        8 => dice.pick(&[Suspend, Claim(on)]),
        9 => SlurmAway(on),
        10 => SlurmCrashes,
        11 => RoutesCut(on),
        12 | 13 => Next(
            dice.pick(&[ActionQueue::Read, ActionQueue::Write, ActionQueue::Write, ActionQueue::Reservation]),
            dice.pick(&mishaps),
        ),
        14 => dice.pick(&[SlurmTakesKey, PoolKey(small)]),
        15 | 16 => AdminDrains(small),
        17 => AdminSetsDown(small),
        18 => dice.pick(&[AdminDeletesReservation, AdminDeletesRecord]),
        19 => AdminNotes(small + 5),
        20 => AdminReboots(either),
        21 => dice.pick(&[Reboots, Reboots, ContainerStops, PowerCut, PowerOn]),
        22 => dice.pick(&[AgentRestarts, AgentRestarts, AgentRestarts, AgentDies]),
        23 => dice.pick(&[SlurmdCrashes, SlurmdHangs]),
        24 => dice.pick(&[AddressChanges, AddressChanges, Nat(on)]),
        25 => Storage(dice.pick(&[Disk::Quick, Disk::Slow, Disk::Full])),
        26 => dice.pick(&[HostBroken(on), HostSlow(on), StepsUnreadable(on), WrongUser(on)]),
        27 => dice.pick(&[Objection(on), WindowShut(on), RebootRequired]),
        28 => ClockSkew(dice.pick(&[0, -7200, 50, 90_000])),
        29 => {
            let change = dice.pick(&[LacksMemory(on), LacksMemory(on), NewBoard, Replaced, Cloned]);
            return vec![PowerCut, change, Wait(dice.pick(&[5000, 400_000])), PowerOn];
        }
        30 => dice.pick(&[ChecksHang(on), ChecksHang(on), LinkDown(on)]),
        31 => Local(HostCommand::Drain { requester, reason: "fan".into() }),
        32 => Local(HostCommand::Resume { requester }),
        33 => Local(HostCommand::AcceptHardware),
        34 => {
            let how = dice.pick(&[Leave::Graceful, Leave::Force, Leave::BackOut { keep_record: either }]);
            let order = if how == Leave::Force { Leave::Force } else { Leave::Graceful };
            dice.pick(&[Local(HostCommand::Leave(how)), Local(HostCommand::CancelLeave), Remove(order)])
        }
        35 => Kubernetes(dice.pick(&[
            KubeContact::Current,
            KubeContact::Current,
            KubeContact::Unreachable,
            KubeContact::Rejected,
        ])),
        36 => dice.pick(&[ControllerDown(on), BudgetSpent(on), Paused(on)]),
        37 => dice.pick(&[Standby(on), Standby(on), Lent(on)]),
        38 => OrderReboot(dice.pick(&[0, 30]), either),
        39 => OrderRestart(dice.pick(&[0, 30]), either),
        40 | 41 => ReservedMemory(dice.pick(&[0, 512, 1024])),
        42 => Feature(dice.below(3) as u32),
        43 => MoveToPool(small),
        44 => return vec![PoolKey(small), Wait(dice.below(5000)), SlurmTakesKey],
        _ => AgentRestarts,
    }]
}

/// Each run draws from jobs, holds and a few other kinds, so that those few meet each other often.
fn any_run(seed: u64) -> (Setup, Vec<Event>) {
    let dice = &mut Dice(!seed);
    let setup = any_setup(seed, dice);
    let mut kinds: Vec<u64> = (0..6).filter(|_| dice.percent(70)).collect();
    kinds.extend((0..dice.between(3, 16)).map(|_| dice.below(KINDS)));
    let pauses = dice.pick(&[
        &[10, 40, 40, 300, 3000, 3000, 8000, 8000, 40_000, 40_000, 400_000][..],
        &[10, 20, 40, 40, 100, 300, 1000, 3000, 8000],
        &[40, 1000, 3000, 8000, 20_000],
    ]);
    let mut events = vec![Wait(if dice.percent(85) { 15_000 } else { 0 })];
    for index in 0..dice.between(10, 120) {
        // It ends the run, so as one kind among others it would seldom meet a job.
        if index == 3 && seed.is_multiple_of(20) {
            events.extend([Submit(1), Wait(1000), Local(HostCommand::Leave(Leave::Force))]);
        }
        events.extend(any_events(dice.pick(&kinds), dice));
        let longest = dice.pick(pauses);
        events.push(Wait(dice.below(longest)));
    }
    (setup, events)
}

fn run(setup: Setup, events: &[Event], keeps_history: bool) -> World {
    let mut world = World::new(setup, keeps_history);
    world.play(events);
    world.come_to_rest();
    world
}

/// Drops every event that the failure does not need, and tells what is left.
fn explain(seed: u64, broken: &str) -> String {
    let (setup, mut events) = any_run(seed);
    let breaks_early = |events: &[Event]| {
        let mut world = World::new(setup, false);
        world.play(events);
        world.checker.broken
    };
    let (is_early, began) = (breaks_early(&events).is_some(), Instant::now());
    for size in [32, 16, 8, 4, 2, 2, 1] {
        for start in (1..events.len()).step_by(size).rev().take_while(|_| began.elapsed() < SHRINKING) {
            let mut fewer = events.clone();
            fewer.drain(start.min(events.len())..(start + size).min(events.len()));
            let outcome =
                if is_early { breaks_early(&fewer) } else { run(setup, &fewer, false).checker.broken };
            if outcome.as_deref() == Some(broken) {
                events = fewer;
            }
        }
    }
    format!("{}\nseed {seed}: {broken}\n{setup:?}\n{events:?}", run(setup, &events, true).tell())
}

/// A new action does not compile until it is listed, and then fails the test until a run reaches it.
macro_rules! actions {
    ($($name:ident)*) => {
        const ACTIONS: &[&str] = &[$(stringify!($name)),*];

        fn name(action: &Action) -> &'static str {
            match action {
                $(Action::$name { .. } => stringify!($name),)*
            }
        }
    };
}

actions! {
    ReadSlurm Reserve Unreserve Drain Fail KeepForeign Undrain Resume SetDown UpdateRecord DeleteRecord
    InspectHost StartSlurmd RestartSlurmd StopSlurmd StartHook ResetHook Reboot LookUp WriteFiles TestKey
    ProbeSlurmd Diagnose Recheck AcceptHardware ForgetPreviousKey EnterPool Answer FinishLeaving Exit
}

#[derive(Default)]
struct Summary {
    /// The seeds that broke each promise.
    failures: BTreeMap<String, Vec<u64>>,
    actions: BTreeSet<&'static str>,
    phases: BTreeSet<String>,
    jobs: u32,
}

static SUMMARY: std::sync::LazyLock<Summary> = std::sync::LazyLock::new(|| {
    let mut summary = Summary::default();
    for seed in seeds() {
        let (setup, events) = any_run(seed);
        let world = run(setup, &events, false);
        summary.actions.extend(world.actions.iter().map(name));
        summary.phases.extend(world.statuses.iter().map(|status| status.phase.to_string()));
        summary.jobs += world.jobs_started;
        world
            .checker
            .broken
            .into_iter()
            .for_each(|what| summary.failures.entry(what).or_default().push(seed));
    }
    summary
});

#[test]
fn the_promises_hold_in_every_run() {
    for (broken, seeds) in &SUMMARY.failures {
        println!("{}\n", explain(seeds[0], broken));
    }
    assert!(SUMMARY.failures.is_empty(), "broken, with their seeds: {:?}", SUMMARY.failures);
}

/// Otherwise the promises might hold only because nothing happened.
#[test]
fn the_runs_reach_every_action_and_phase() {
    if seeds().count() < SEEDS as usize {
        return;
    }
    let missed: Vec<_> = ACTIONS.iter().filter(|name| !SUMMARY.actions.contains(*name)).collect();
    assert!(missed.is_empty(), "never reached: {missed:?}");
    assert_eq!(SUMMARY.phases, Phase::ALL.map(|phase| phase.to_string()).into());
    assert!(u64::from(SUMMARY.jobs) > SEEDS, "only {} jobs started", SUMMARY.jobs);
}
