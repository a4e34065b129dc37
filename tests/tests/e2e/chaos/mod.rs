//! Real hosts under a stream of jobs and a seeded schedule of faults. See docs/reliability.md.

mod checker;
mod convergence;
mod history;
mod injector;
mod recipes;
mod schedule;
mod stage;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use self::checker::{Checker, Verdict};
use self::history::History;
use self::injector::Played;
use self::schedule::{Kind, Size, Step};
use self::stage::Stage;
use crate::support::assert_has;

const FULL: Size = Size { hosts: 8, rounds: 3, span: Duration::from_secs(45), with_long_outage: true };
const SHORT: Size = Size { hosts: 4, rounds: 1, span: Duration::from_secs(12), with_long_outage: false };
/// Each run leaves its steps and all logs here.
const TIMELINES: &str = env!("CARGO_TARGET_TMPDIR");

struct Outcome {
    played: Vec<Played>,
    verdict: Verdict,
    jobs: usize,
    /// From the last fault's end.
    converged_in: Duration,
}

fn run(stage: &Stage, seed: u64, size: Size) -> Outcome {
    stage.start_jobs(seed);
    let mut played = injector::play(&stage.site, &schedule::plan(seed, size));
    let over = Instant::now();
    let converged =
        convergence::rejoin_removed(stage, &played).and_then(|()| convergence::converge(stage, &mut played));
    let converged_in = over.elapsed();
    let at_rest = converged.and_then(|()| {
        let standing = played.iter_mut().filter(|played| played.cured.0.is_infinite());
        standing.for_each(|played| injector::cure(&stage.site, played));
        convergence::converge(stage, &mut played)
    });
    let at_rest = at_rest.and(stage.finish_jobs());
    let history = History::read(&stage.site.ctl(), &stage.workers);
    std::fs::write(format!("{TIMELINES}/chaos-{seed}.log"), history.timeline(&stage.site.kube(), &played))
        .unwrap();
    let mut verdict = Checker { history: &history, played: &played }.check();
    verdict.violations.extend(at_rest.err());
    Outcome { played, verdict, jobs: history.jobs.len(), converged_in }
}

#[test]
fn a_short_run_keeps_the_promises_and_breaking_them_is_noticed() {
    let stage = Stage::new(SHORT.hosts);
    let Outcome { verdict, jobs, .. } = run(&stage, 0, SHORT);
    assert_eq!(verdict.violations, [""; 0], "see {TIMELINES}");
    assert!(jobs > 0 && verdict.drains_watched > 0);
    break_the_rules(&stage);
}

/// A script on a host does, with the agent's powers, what the agent must not.
fn break_the_rules(Stage { site, workers }: &Stage) {
    let drain = |id, kind, node: &str| {
        let step = Step { id, kind, node: node.to_owned(), at: Duration::ZERO, lasts: None, dice: 0 };
        let played = injector::cause(site, &step);
        site.wait_for_message(node, "Ready", &step.tag());
        played
    };
    let played = [
        drain(101, Kind::ScontrolDrain, "n1"),
        drain(102, Kind::ScontrolDrain, "n2"),
        drain(103, Kind::SpecDrain, "n3"),
    ];
    let job = site.start_job("n4");
    workers[2].sh("systemctl stop slurm-node-agent
        scontrol update nodename=n1,n3 state=undrain
        scontrol update nodename=n2 state=drain reason='slurm-node-agent: mine'
        scontrol update nodename=n4 state=down reason='slurm-node-agent: mine'");
    let history = History::read(&site.ctl(), workers);
    let found = Checker { history: &history, played: &played }.check().violations.join("\n");
    let lost = format!("job {} was lost", job.id());
    assert_has(
        &found,
        &["ScontrolDrain n1) was released", "n2) was overwritten", "SpecDrain n3) was released", &lost],
    );
    assert!(convergence::look(site, &workers[2], &site.nodes(), &played).is_err());
}

#[test]
#[ignore = "make chaos"]
fn full_runs() {
    let seeds = std::env::var("SNA_SEEDS").expect("SNA_SEEDS lists the seeds");
    let (mut by_kind, mut failed) = (BTreeMap::<Kind, usize>::new(), Vec::new());
    for seed in seeds.split_whitespace().map(|seed| seed.parse().expect("a seed is a number")) {
        let Outcome { played, verdict, jobs, converged_in } = run(&Stage::new(FULL.hosts), seed, FULL);
        let faults = played.iter().filter(|played| played.landed.is_some() && played.step.kind.is_fault());
        let faults = faults.inspect(|played| *by_kind.entry(played.step.kind).or_default() += 1).count();
        let Verdict { violations, jobs_lost_to_faults, drains_lost_unseen, drains_watched } = verdict;
        println!(
            "seed {seed}: {faults} faults, {jobs} jobs, {drains_watched} drains watched, settled in {converged_in:.0?}\n  \
             jobs lost to a fault itself: {jobs_lost_to_faults:?}\n  drains lost before they were seen: {drains_lost_unseen:?}"
        );
        violations.iter().for_each(|violation| println!("  VIOLATION: {violation}"));
        failed.extend((!violations.is_empty()).then_some(seed));
    }
    println!("{} faults: {by_kind:?}", by_kind.values().sum::<usize>());
    assert_eq!(failed, [0; 0], "these seeds broke a promise; see {TIMELINES}");
}
