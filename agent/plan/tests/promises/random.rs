//! Seeded random runs. `SNA_SEEDS=5000` makes more of them, and `SNA_SEEDS=17..18` repeats one.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use sna_plan::node::{Action, ActionQueue, ConfigProblem, HostCommand, KubeContact, Leave, Mode, Phase};
use strum::VariantNames;

use crate::checks::XID_64;
use crate::coverage::Coverage;
use crate::daemon::Disk;
use crate::dice::Dice;
use crate::events::Event::{self, *};
use crate::execute::Mishap;
use crate::host::TOO_MUCH_MIB;
use crate::repairs::{Fitness, SITE_TEST};
use crate::world::{Setup, World};

const SEEDS: u64 = 150;
const SHRINKING: Duration = Duration::from_secs(1);

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SNA_SEEDS") else { return 0..SEEDS };
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    first.parse().unwrap()..end.parse().unwrap()
}

fn any_setup(seed: u64, dice: &mut Dice) -> Setup {
    use Mode::*;
    Setup {
        seed,
        is_large_fleet: seed.is_multiple_of(3),
        mode: dice.pick(&[Systemd, Systemd, Systemd, Systemd, Child, External]),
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
        lacks_machine_id: dice.percent(25),
        lacks_scontrol: dice.percent(15),
        lacks_rest_api: dice.percent(15),
        gpus: dice.pick(&[0, 2]),
        weight: dice.pick(&[None, Some(3)]),
        min_ready_seconds: dice.pick(&[0, 0, 20]),
        has_tests: dice.percent(50),
        resets_gpus: dice.percent(40),
        has_bmc: dice.percent(50),
        quarantine_faults: dice.pick(&[None, None, Some(0)]),
    }
}

const KINDS: u64 = 65;

/// Trouble begins less often than it ends, so that the node is often in service.
fn any_events(kind: u64, dice: &mut Dice) -> Vec<Event> {
    let (on, either, small) = (dice.percent(45), dice.percent(50), dice.below(2) as u32);
    let requester = dice.pick(&["admin", "script"]).to_owned();
    let queues = [ActionQueue::Read, ActionQueue::Write, ActionQueue::Write, ActionQueue::Reservation];
    let mishaps = [Mishap::Refused, Mishap::ReplyLost, Mishap::Delayed(8000), Mishap::Delayed(40_000)];
    vec![match kind {
        0 => Submit(dice.pick(&[1, 1, 50])),
        1 => JobsEnd,
        2 => AdminResumes,
        3 => MountLost(on),
        4 => SpecHold(small, on),
        5 => Xid(dice.pick(&[48, 79, XID_64])),
        6 => dice.pick(&[SubmitWithReboot, SubmitWithReboot, PowerSave, PowerSave, AdminPowersDown]),
        7 => EpilogFails,
        8 => dice.pick(&[Suspend, Claim(on)]),
        9 => SlurmAway(on),
        10 => SlurmCrashes,
        11 => RoutesCut(on),
        12 | 13 => Next(dice.pick(&queues), dice.pick(&mishaps)),
        14 => dice.pick(&[SlurmTakesKey, PoolKey(small)]),
        15 | 16 => AdminDrains(small),
        17 => AdminSetsDown(small),
        18 => dice.pick(&[AdminDeletesReservation, AdminDeletesRecord]),
        19 => AdminNotes(small + 5),
        20 => AdminReboots(either),
        21 => dice.pick(&[Reboots, Reboots, ContainerStops, PowerCut, PowerOn]),
        22 => dice.pick(&[AgentRestarts, AgentRestarts, AgentRestarts, AgentDies]),
        23 => dice.pick(&[SlurmdCrashes, SlurmdRestarts, SlurmdHangs]),
        24 => dice.pick(&[AddressChanges, AddressChanges, Nat(on)]),
        25 => Storage(dice.pick(&[Disk::Quick, Disk::Slow, Disk::Full])),
        26 => dice.pick(&[
            HostBroken(on),
            HostSlow(on),
            StepsUnreadable(on),
            WrongUser(on),
            LacksProlog(on),
            UnknownKey(on),
        ]),
        27 => dice.pick(&[Objection(on), WindowShut(on), WindowInvalid(on), RebootRequired, HookEdited]),
        28 => ClockSkew(dice.pick(&[0, -7200, 50, 90_000])),
        29 => {
            let changes =
                [LacksMemory(on), LacksCores(on), LacksGpu(on), NewBoard, NewBoard, Replaced, Cloned];
            let mut events = vec![PowerCut, dice.pick(&changes), Wait(dice.pick(&[5000, 400_000])), PowerOn];
            if dice.percent(30) {
                events.extend([Wait(1000), Local(HostCommand::AcceptHardware)]);
            }
            return events;
        }
        30 => dice.pick(&[ChecksHang(on), ChecksHang(on), LinkDown(on)]),
        31 => Local(HostCommand::Drain { requester, reason: format!("fan {small}") }),
        32 => Local(HostCommand::Resume { requester }),
        33 => Local(HostCommand::AcceptHardware),
        34 => {
            let how = dice.pick(&[Leave::Graceful, Leave::Force, Leave::BackOut { keep_record: either }]);
            let order = if how == Leave::Force { Leave::Force } else { Leave::Graceful };
            dice.pick(&[Local(HostCommand::Leave(how)), Local(HostCommand::CancelLeave), Remove(order)])
        }
        35 => {
            use KubeContact::{Current, Rejected, Unreachable};
            Kubernetes(dice.pick(&[Current, Current, Unreachable, Rejected]))
        }
        36 => dice.pick(&[ControllerDown(on), BudgetSpent(on), Paused(on)]),
        37 => dice.pick(&[Standby(on), Standby(on), Lent(on)]),
        38 => OrderReboot(dice.pick(&[0, 30]), either),
        39 => OrderRestart(dice.pick(&[0, 30]), either),
        40 | 41 => ReservedMemory(dice.pick(&[0, 0, 512, 512, 1024, 1024, TOO_MUCH_MIB])),
        42 => Feature(dice.below(3) as u32),
        43 => return vec![HostBroken(on && either), MoveToPool(small)],
        44 => return vec![PoolKey(small), Wait(dice.below(5000)), SlurmTakesKey],
        45 => dice.pick(&[LacksGpu(on), LacksGpu(on), GresUnknown(on), ExpectsMore(on)]),
        46 => dice.pick(&[ClaimsUnreadable(on), DetailsUnreadable(on)]),
        47 => dice.pick(&[SystemdUnreadable(on), SystemdUnreadable(on), AddressesUnreadable(on)]),
        48 => {
            use ConfigProblem::*;
            let problem = dice.pick(&[InvalidSettings, InvalidBundle, NotListening, NameDiffers]);
            dice.pick(&[BadConfig(on.then_some(problem)), BadConfig(Some(problem)), Uninstalled(on)])
        }
        49 | 50 | 53 | 64 => {
            let (action, causes) = dice.pick(&[
                ("LookUp", vec![Feature(small)]),
                ("WriteFiles", vec![Feature(small)]),
                ("TestKey", vec![PoolKey(small)]),
                ("ProbeSlurmd", vec![SlurmdHangs]),
                ("Diagnose", vec![HostBroken(on), SlurmdCrashes]),
                ("Recheck", vec![Local(HostCommand::Resume { requester })]),
                ("AcceptHardware", vec![Local(HostCommand::AcceptHardware)]),
                ("Resume", vec![PowerCut, PowerOn]),
                ("Reboot", vec![OrderReboot(0, either)]),
                ("StartHook", vec![Standby(on)]),
                ("RunTest", vec![OrderTest(true)]),
                ("TellJobs", vec![Xid(79)]),
                ("FileTicket", vec![Xid(79)]),
            ]);
            return [vec![Refuse(action)], causes, vec![Wait(dice.below(20_000))]].concat();
        }
        51 => {
            let work =
                dice.pick(&[OrderReboot(0, either), Standby(on), ReservedMemory(512 * u64::from(small))]);
            return vec![SystemdRefuses(true), work, Wait(dice.below(20_000)), SystemdRefuses(false)];
        }
        52 => return vec![SlurmCrashes, Wait(dice.below(400)), SlurmCrashes],
        55 | 56 => {
            use Fitness::*;
            let kinds =
                [Passes, Passes, Scores(100), Scores(60), Scores(10), Fails, CannotRun, Skips, LacksTool];
            return vec![Tests(dice.pick(&kinds)), dice.pick(&[OrderTest(either), Median(100), Median(60)])];
        }
        57 => {
            let names = either.then(|| SITE_TEST.to_owned()).into_iter().collect();
            dice.pick(&[OrderTest(either), Local(HostCommand::Test { names })])
        }
        58 => IdleTests(dice.percent(75)),
        59 => dice.pick(&[ResetFails(on), BmcBroken(on), FailedElsewhere(small + u32::from(on))]),
        60 => dice.pick(&[CalledRepaired, Local(HostCommand::Repaired)]),
        61 => return vec![OffInStandby(dice.percent(75)), Standby(on)],
        62 => return vec![HostHangs, Wait(dice.pick(&[5000, 400_000])), PowerOn],
        63 => return vec![PowerCut, NewGpu, Wait(5000), PowerOn],
        _ => AgentRestarts,
    }]
}

/// What ends a run or needs a job, and so as one kind among others would seldom have its effect.
fn rare_events(seed: u64, setup: &Setup) -> Vec<Event> {
    let under_a_job = |event| vec![Submit(1), Wait(1000), event, Wait(3000)];
    let force = Local(HostCommand::Leave(Leave::Force));
    match seed % 20 {
        0 => under_a_job(force),
        1 => [vec![Refuse("SetDown")], under_a_job(force)].concat(),
        2 => vec![Refuse("DeleteRecord"), ReservedMemory(512), Wait(10_000)],
        3 | 4 => vec![Refuse("Resume"), PowerCut, Wait(400_000), PowerOn, Wait(10_000)],
        5 | 6 => under_a_job(AdminPowersDown),
        7..12 if setup.mode == Mode::Child => under_a_job(ContainerStops),
        12 => vec![
            JobsEnd,
            Local(HostCommand::Test { names: Vec::new() }),
            Wait(500),
            Refuse("EndStrayTest"),
            AgentRestarts,
        ],
        13 | 14 => {
            let job_comes = [Submit(0), JobsEnd, Wait(9000), Submit(1), Wait(3000)];
            [vec![IdleTests(true)], (0..5).flat_map(|_| job_comes.clone()).collect()].concat()
        }
        15 => vec![JobsEnd, ResetFails(true), Xid(79), Wait(20_000)],
        16 => vec![Refuse("Undrain"), MountLost(true), Wait(3000), MountLost(false), Wait(3000)],
        17 => vec![AdminSetsDown(1), Wait(10_000), Refuse("KeepForeign"), Reboots, Wait(60_000)],
        18 => vec![JobsEnd, HostBroken(true), Standby(true), Wait(60_000), HostBroken(false)],
        19 => vec![JobsEnd, Refuse("Rebook"), ReservedMemory(512), Wait(10_000)],
        9 | 10 => vec![WindowShut(true), WrongVersion(true), OrderUrgentReboot, Wait(60_000)],
        7 | 8 => vec![InMaintenance(true), Wait(5000), Refuse("RunChecks"), InMaintenance(false), Wait(3000)],
        _ => (0..12).flat_map(|_| [Local(HostCommand::Check), Wait(2000)]).collect(),
    }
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
        if index == 3 {
            events.extend(rare_events(seed, &setup));
        }
        events.extend(any_events(dice.pick(&kinds), dice));
        let longest = dice.pick(pauses);
        events.push(Wait(dice.below(longest)));
    }
    (setup, events)
}

fn run(mut world: World, events: &[Event], to_rest: bool) -> World {
    world.play(events);
    if to_rest {
        world.come_to_rest();
    }
    world
}

/// Drops every event that the failure does not need, and tells what is left.
fn explain(seed: u64, broken: &str) -> String {
    let (setup, mut events) = any_run(seed);
    let outcome = |events: &[Event], to_rest| run(World::new(setup, false), events, to_rest).checker.broken;
    let (is_early, began) = (outcome(&events, false).is_some(), Instant::now());
    for size in [32, 16, 8, 4, 2, 2, 1] {
        for start in (1..events.len()).step_by(size).rev().take_while(|_| began.elapsed() < SHRINKING) {
            let mut fewer = events.clone();
            fewer.drain(start.min(events.len())..(start + size).min(events.len()));
            if outcome(&fewer, !is_early).as_deref() == Some(broken) {
                events = fewer;
            }
        }
    }
    let history = run(World::new(setup, true), &events, true).tell();
    format!("{history}\nseed {seed}: {broken}\n{setup:?}\n{events:?}")
}

#[derive(Default)]
struct Summary {
    /// The seeds that broke each promise.
    failures: BTreeMap<String, Vec<u64>>,
    actions: BTreeSet<&'static str>,
    phases: BTreeSet<String>,
    jobs: u32,
    coverage: Coverage,
}

static SUMMARY: std::sync::LazyLock<Summary> = std::sync::LazyLock::new(|| {
    let mut summary = Summary::default();
    for seed in seeds() {
        let (setup, events) = any_run(seed);
        let mut world = World::new(setup, false);
        // More runs are for finding faults, and noting the inputs would slow them.
        world.coverage = (seeds() == (0..SEEDS)).then(|| std::mem::take(&mut summary.coverage));
        let world = run(world, &events, true);
        summary.coverage = world.coverage.unwrap_or_default();
        summary.actions.extend(world.actions.iter().map(<&str>::from));
        summary.phases.extend(world.statuses.iter().map(|status| status.phase.to_string()));
        summary.jobs += world.jobs_started;
        if let Some(what) = world.checker.broken {
            summary.failures.entry(what).or_default().push(seed);
        }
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
fn the_runs_vary_every_input_and_reach_every_action_and_phase() {
    if seeds() != (0..SEEDS) {
        return;
    }
    assert_eq!(SUMMARY.coverage.gaps(), [""; 0]);
    let missed: Vec<_> = Action::VARIANTS.iter().filter(|name| !SUMMARY.actions.contains(*name)).collect();
    assert!(missed.is_empty(), "never reached: {missed:?}");
    assert_eq!(SUMMARY.phases, Phase::ALL.map(|phase| phase.to_string()).into());
    assert!(u64::from(SUMMARY.jobs) > SEEDS, "only {} jobs started", SUMMARY.jobs);
}
