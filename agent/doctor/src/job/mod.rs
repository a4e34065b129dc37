//! `doctor --job`: real jobs as a real user, with nothing but Slurm's commands.
//!
//! A batch job goes first and answers through its exit status, which needs neither a shared file
//! system nor a connection back. So when `srun` then fails, only its own connections are left.

mod commands;
mod findings;
mod trial;

use std::cell::Cell;
use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use futures::StreamExt;
use nix::unistd::{User, geteuid};
use sna_slurm::Node;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use self::commands::Commands;
pub use self::commands::JobOptions;
use self::trial::Trial;
use crate::{CheckName, CheckResult, Verdict, about, gather, on_thread, within};

const PARALLEL_JOBS: usize = 16;

pub async fn examine(options: &JobOptions, progress: &dyn Fn(&str)) -> anyhow::Result<Vec<CheckResult>> {
    let alone = |name, verdict| Ok(gather([(name, None, verdict)]));
    let name = options.user.clone();
    let found = on_thread(move || User::from_name(&name).map_err(|error| error.to_string()));
    let user = match found.await.flatten() {
        Ok(Some(user)) => user,
        missing => {
            let cause = missing.err().unwrap_or_else(|| "there is no such user".to_owned());
            let message = format!("{} cannot be found on this machine: {cause}", options.user);
            let fix = "check the name, and run this where the user logs in";
            return alone(CheckName::User, Verdict::failed(message, fix));
        }
    };
    let caller = geteuid();
    ensure!(caller.is_root() || caller == user.uid, "only root and {} can try a job as that user", user.name);
    let known = match within(commands::scontrol().nodes()).await {
        Ok(known) => known,
        Err(cause) => {
            let fix = "run this where `sinfo` works, such as in a login pod or on a login host, with Slurm's commands in PATH";
            let message = format!("Slurm cannot be asked: {cause}");
            return alone(CheckName::ToSlurmctld, Verdict::failed(message, fix));
        }
    };
    let nodes = choose(&known, &options.nodes)?;
    let interrupted = watch_signals().context("cannot handle signals")?;
    progress(&format!(
        "Trying two short jobs as {} on {}. If a prolog fails, Slurm drains that node.",
        user.name,
        sna_slurm::hostlist::compress(nodes.iter().map(|node| node.name.as_str()))
    ));

    let prolog_failed = Cell::new(false);
    let examine_one = async |node: &Node| {
        let commands = Commands::new(&user, options, node);
        let verdicts = Trial::run(node, &commands, interrupted.clone(), &prolog_failed).await;
        about(node.name.clone(), verdicts.0).collect::<Vec<_>>()
    };
    let verdicts =
        futures::stream::iter(nodes).map(&examine_one).buffer_unordered(PARALLEL_JOBS).concat().await;
    let reached = (CheckName::ToSlurmctld, None, Verdict::ok("slurmctld answers"));
    Ok(gather(verdicts.into_iter().chain([reached])))
}

fn choose<'a>(known: &'a [Node], names: &BTreeSet<String>) -> anyhow::Result<Vec<&'a Node>> {
    if names.is_empty() {
        let own = crate::host::own_name();
        let rank = |node: &&Node| {
            let record = node.record();
            let is_closed = record.takes_no_job() || record.not_responding;
            (own.as_ref() != Some(&node.name), node.is_slinky_pod(), is_closed, !record.idle)
        };
        return Ok(vec![known.iter().min_by_key(rank).context("Slurm has no node")?]);
    }
    let find = |name: &String| {
        let node = known.iter().find(|node| node.name == *name);
        node.with_context(|| format!("Slurm has no node {name}: see `sinfo -N`"))
    };
    names.iter().map(find).collect()
}

/// From here on a signal ends the trials, and no longer the process, which must cancel their jobs.
fn watch_signals() -> std::io::Result<watch::Receiver<bool>> {
    let (sender, receiver) = watch::channel(false);
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let (mut signals, sender) = (signal(kind)?, sender.clone());
        tokio::spawn(async move {
            signals.recv().await;
            sender.send_replace(true);
        });
    }
    Ok(receiver)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_a_name_an_open_host_is_chosen_over_a_pod() {
        let known: Vec<Node> = serde_json::from_str(
            r#"[{"name":"cpu-0","state":["IDLE"],"comment":"{\"namespace\":\"slurm\",\"podName\":\"slurm-worker-cpu-0\"}"},
                {"name":"n1","state":["IDLE","DRAIN"]},{"name":"n2","state":["MIXED"]}]"#,
        )
        .unwrap();
        assert_eq!(choose(&known, &BTreeSet::new()).unwrap()[0].name, "n2");
    }
}
