//! Real hosts under a stream of jobs and a seeded schedule of faults. See docs/design/reliability.md.

mod checker;
mod closed_periods;
mod cluster;
mod commands;
mod convergence;
mod excuses;
mod history;
mod injector;
mod machines;
mod schedule;
mod step;

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use self::checker::{Checker, Verdict};
use self::cluster::ChaosCluster;
use self::history::History;
use self::injector::StepRecord;
use self::schedule::Size;
use self::step::{Kind, Step};
use crate::support::assert_has;

const FULL: Size = Size { hosts: 10, acts: 4, rounds: 4, act_seconds: 72.0, with_slow_faults: true };
const SHORT: Size = Size { hosts: 4, acts: 1, rounds: 1, act_seconds: 12.0, with_slow_faults: false };
const FOCUSED_HOSTS: usize = 4;
const REPAIR_EVENTS: [&str; 6] =
    ["TestPassed", "TestFailed", "TestGaveWay", "ResettingGpu", "Rebooting", "Quarantined"];
const LONGEST_JOB: u32 = 12;
/// Each run leaves its steps and all logs here.
const TIMELINES: &str = env!("CARGO_TARGET_TMPDIR");

struct Outcome {
    played: Vec<StepRecord>,
    verdict: Verdict,
    jobs: usize,
    /// How often the agents logged each of [`REPAIR_EVENTS`].
    repairs: [(&'static str, usize); 6],
    /// From the last fault's end.
    converged_in: Duration,
}

impl Outcome {
    fn faults(&self) -> impl Iterator<Item = Kind> {
        let landed = self.played.iter().filter(|played| played.landed.is_some());
        landed.map(|played| played.step.kind).filter(|kind| kind.is_fault())
    }

    fn print(&self, seed: u64) {
        let Self { verdict, jobs, converged_in, .. } = self;
        println!(
            "seed {seed}: {} faults, {jobs} jobs, settled in {converged_in:.0?}; watched {} drains, {} known faults \
             and holds, and {} comments",
            self.faults().count(),
            verdict.drains_watched,
            verdict.closed_periods_watched,
            verdict.comments_watched
        );
        println!("  {:?}", self.repairs);
        let lost = [
            (&"jobs lost to a fault itself", &verdict.jobs_lost_to_faults),
            (&"drains lost before they were seen", &verdict.drains_lost_unseen),
        ];
        for (excuse, cases) in lost.into_iter().chain(&verdict.excused) {
            println!("  {excuse}: {}", cases.len());
        }
        verdict.violations.iter().for_each(|violation| println!("  VIOLATION: {violation}"));
    }
}

fn run(cluster: &ChaosCluster, seed: u64, steps: &[Step], longest_job: u32) -> Outcome {
    cluster.start_jobs(seed, longest_job);
    let mut played = std::thread::scope(|scope| {
        // In a long run, dead jobs would come to fill the hosts.
        let (_playing, ended) = mpsc::channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(Duration::from_secs(20)) == Err(mpsc::RecvTimeoutError::Timeout) {
                cluster.cancel_dead_jobs();
            }
        });
        injector::play(&cluster.site, steps)
    });
    let over = Instant::now();
    // Otherwise some host would always be at its test.
    cluster.site.set_pool(r#"{"tests": {"whenIdle": []}}"#);
    cluster.boot_hosts();
    let converged = convergence::rejoin_removed(cluster, &played)
        .and_then(|()| convergence::converge(cluster, &mut played));
    let converged_in = over.elapsed();
    let at_rest = converged.and_then(|()| {
        let standing = played.iter_mut().filter(|played| played.cured.0.is_infinite());
        standing.for_each(|played| injector::cure(&cluster.site, played));
        convergence::converge(cluster, &mut played)
    });
    let at_rest = at_rest.and(cluster.finish_jobs());
    cluster.boot_hosts();
    let history = History::read(&cluster.site.ctl(), &cluster.workers);
    std::fs::write(format!("{TIMELINES}/chaos-{seed}.log"), history.timeline(&cluster.site.kube(), &played))
        .unwrap();
    let mut verdict = Checker { history: &history, played: &played }.check();
    verdict.violations.extend(at_rest.err());
    let excused = verdict.excused.values().flatten().chain(&verdict.jobs_lost_to_faults);
    let excused: Vec<&str> = excused.chain(&verdict.drains_lost_unseen).map(String::as_str).collect();
    std::fs::write(format!("{TIMELINES}/chaos-{seed}.excused"), excused.join("\n")).unwrap();
    let repairs = REPAIR_EVENTS.map(|event| (event, history.count_events(event)));
    Outcome { played, verdict, repairs, jobs: history.jobs.len(), converged_in }
}

#[test]
fn a_short_run_keeps_the_promises_and_breaking_them_is_noticed() {
    let cluster = ChaosCluster::new(SHORT.hosts, false);
    let Outcome { verdict, jobs, repairs: [(_, tests), ..], .. } =
        run(&cluster, 0, &schedule::plan(0, SHORT), LONGEST_JOB);
    assert_eq!(verdict.violations, [""; 0], "see {TIMELINES}");
    assert!(jobs > 0 && tests > 0 && verdict.drains_watched > 0 && verdict.closed_periods_watched > 0);
    break_the_rules(&cluster);
}

/// A script on a host does, with the agent's powers, what the agent must not.
fn break_the_rules(ChaosCluster { site, workers }: &ChaosCluster) {
    let drain = |id, kind, node: &str| {
        let step = Step { id, kind, node: node.to_owned(), at: Duration::ZERO, lasts: None, dice: 0 };
        let played = injector::cause(site, &step);
        match kind {
            Kind::Comment => {}
            Kind::Xid => drop(site.wait_for_reason(node, &step.tag())),
            _ => drop(site.wait_for_message(node, "Ready", &step.tag())),
        }
        played
    };
    let played = [
        drain(101, Kind::ScontrolDrain, "n1"),
        drain(102, Kind::ScontrolDrain, "n2"),
        drain(103, Kind::SpecDrain, "n3"),
        drain(104, Kind::Xid, "n4"),
        drain(105, Kind::Comment, "n4"),
    ];
    workers[3].sh("sleep 1; systemctl stop slurm-node-agent
        scontrol delete reservation=slurm-node-agent_n4 || true
        scontrol update nodename=n4 state=undrain comment=mine");
    let job = site.start_job("n4");
    workers[2].sh("systemctl stop slurm-node-agent
        scontrol update nodename=n1,n3 state=undrain
        scontrol update nodename=n2 state=drain reason='slurm-node-agent: mine'
        scontrol update nodename=n4 state=down reason='slurm-node-agent: mine'");
    let history = History::read(&site.ctl(), workers);
    let found = Checker { history: &history, played: &played }.check().violations.join("\n");
    let lost = format!("job {} was lost", job.id());
    assert_has(&found, &[&format!("job {} started on n4", job.id()), "(Comment n4) was erased"]);
    assert_has(
        &found,
        &["ScontrolDrain n1) was released", "n2) was overwritten", "SpecDrain n3) was released", &lost],
    );
    assert!(convergence::look(site, &workers[2], &site.nodes(), &played).is_err());
}

fn seeds() -> Vec<u64> {
    let seeds = std::env::var("SNA_SEEDS").unwrap_or_default();
    seeds.split_whitespace().map(|seed| seed.parse().expect("a seed is a number")).collect()
}

fn number_from(variable: &str) -> Option<usize> {
    let text = std::env::var(variable).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{variable} is no number")))
}

/// Plays the seeds of `SNA_SEEDS`, or else 1, 2, ... until `SNA_FAULTS` faults have landed.
#[test]
#[ignore = "make chaos"]
fn full_runs() {
    let size = Size { acts: number_from("SNA_ACTS").unwrap_or(FULL.acts), ..FULL };
    let (seeds, enough) = match seeds() {
        seeds if seeds.is_empty() => {
            ((1..=100).collect(), number_from("SNA_FAULTS").expect("SNA_FAULTS is set"))
        }
        seeds => (seeds, usize::MAX),
    };
    let (mut by_kind, mut failed) = (BTreeMap::<Kind, usize>::new(), Vec::new());
    for seed in seeds {
        let cluster = ChaosCluster::new(size.hosts, schedule::has_epilog(seed));
        let outcome = run(&cluster, seed, &schedule::plan(seed, size), LONGEST_JOB);
        outcome.print(seed);
        outcome.faults().for_each(|kind| *by_kind.entry(kind).or_default() += 1);
        failed.extend((!outcome.verdict.violations.is_empty()).then_some(seed));
        if by_kind.values().sum::<usize>() >= enough {
            break;
        }
    }
    println!("{} faults: {by_kind:?}", by_kind.values().sum::<usize>());
    assert_eq!(failed, [0; 0], "these seeds broke a promise; see {TIMELINES}");
}

/// Shows in a minute whether a binary keeps its nodes closed and leaves others' drains alone.
#[test]
#[ignore = "make chaos-focused"]
fn focused_run() {
    let seed = seeds().first().copied().unwrap_or_default();
    let cluster = ChaosCluster::new(FOCUSED_HOSTS, schedule::has_epilog(seed));
    // Short jobs leave a CPU free for the next whenever a node opens.
    let outcome = run(&cluster, seed, &schedule::focused(seed, FOCUSED_HOSTS), 1);
    outcome.print(seed);
    // A failure with the lab still held would bury the violations under its journals.
    drop(cluster);
    assert!(outcome.verdict.violations.is_empty(), "a promise was broken; see {TIMELINES}");
}
