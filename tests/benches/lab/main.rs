//! `make bench`: each figure beside its baseline, from one run of the lab.

// A measurement that cannot go on has failed.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod closing;
mod discover;
mod drains;
mod faults;
mod fleet;
mod idle;
mod join;
mod nhc;
mod probes;
mod profile;
mod rollout;
mod scale;
mod scheduler;
mod speed;
mod swarm;
mod xid;

use std::process::ExitCode;

/// Prints a figure against its target, and returns whether it is met.
fn verdict(measure: &str, result: &str, target: &str, met: bool) -> bool {
    println!("{:<7}{measure}: {result} (target: {target})", if met { "ok" } else { "MISSED" });
    met
}

/// A check that could not be made fails the run, as a missed target does.
fn not_run(measure: &str, reason: &str) -> bool {
    println!("NOT RUN {measure}: {reason}");
    false
}

/// The smallest sample that at least `percent` of them do not exceed.
fn percentile(samples: &[f64], percent: usize) -> f64 {
    let mut sorted = samples.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

/// Runs a script and returns its milliseconds, timed on the host so that the lab's overhead is left out.
fn time(host: &sna_tests::Host, script: &str) -> f64 {
    let micros = host.sh(format!(
        "start=${{EPOCHREALTIME/./}}\n{{\n{script}\n}} >/dev/null\necho $((${{EPOCHREALTIME/./}} - start))"
    ));
    micros.parse::<f64>().unwrap() / 1000.0
}

fn main() -> ExitCode {
    let wanted: Vec<String> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let benchmarks = [
        ("join", join::run as fn() -> bool),
        ("xid", xid::run),
        ("closing", closing::run),
        ("drains", drains::run),
        ("idle", idle::run),
        ("nhc", nhc::run),
        ("fleet", fleet::run),
        ("rollout", rollout::run),
        ("scheduler", scheduler::run),
        ("discover", discover::run),
        ("scale", scale::run),
    ];
    let names = benchmarks.map(|(name, _)| name);
    if let Some(unknown) = wanted.iter().find(|want| !names.contains(&want.as_str())) {
        eprintln!("There is no benchmark {unknown:?}. Choose from: {}.", names.join(", "));
        return ExitCode::FAILURE;
    }
    let place = |name: &str| wanted.iter().position(|want| want == name);
    let mut chosen: Vec<_> =
        benchmarks.iter().filter(|(name, _)| wanted.is_empty() || place(name).is_some()).collect();
    chosen.sort_by_key(|(name, _)| place(name));
    // A benchmark that cannot go on has failed, and the others still run.
    let failed: Vec<&str> = chosen
        .into_iter()
        .filter(|(_, run)| !std::panic::catch_unwind(run).unwrap_or(false))
        .map(|(name, _)| *name)
        .collect();
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("These benchmarks missed a target or did not finish: {}.", failed.join(", "));
    ExitCode::FAILURE
}
