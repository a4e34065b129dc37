//! Runs the rounds of a fabric test, each pair as a job that has both hosts to itself.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use sna_hardware::process;
use sna_plan::burn_in::fabric::{FabricSearch, LinkVerdict, PairResult};
use sna_slurm::{Node, Scontrol};
use tokio::process::Command;

use super::peer::{FabricTool, PEER_COMMAND};

const MAX_HOSTS: usize = 2048;
const PAIRS_AT_ONCE: usize = 256;
/// For a host with sixteen rails.
const MEASUREMENTS: u64 = 32;

pub struct FabricOptions {
    pub hosts: BTreeSet<String>,
    pub tool: FabricTool,
    pub seconds: u32,
    pub least: Option<u64>,
    pub tolerance_percent: u64,
    pub partition: Option<String>,
    pub account: Option<String>,
    /// How long a pair's job may wait for its hosts.
    pub patience: Duration,
}

pub struct FabricReport {
    pub rounds: usize,
    pub hosts: Vec<(String, LinkVerdict)>,
}

/// Its switches from the top down, by its Topology or else by the features that name its tiers.
fn path(node: &Node) -> String {
    let tiers = node.features.iter().filter(|feature| feature.starts_with("tier")).collect::<BTreeSet<_>>();
    let by_features = || tiers.into_iter().rev().map(String::as_str).collect::<Vec<_>>().join(":");
    node.topology.clone().filter(|topology| !topology.is_empty()).unwrap_or_else(by_features)
}

pub async fn find_slow_hosts(options: &FabricOptions, show: impl Fn(&str)) -> anyhow::Result<FabricReport> {
    ensure!(
        (2..=MAX_HOSTS).contains(&options.hosts.len()),
        "a fabric test takes from 2 to {MAX_HOSTS} hosts"
    );
    let scontrol = Scontrol { program: "scontrol".into(), conf: None, sack: None };
    let listed =
        scontrol.nodes().await.context("run this where Slurm's commands work, such as on a login host")?;
    let nodes: BTreeMap<&str, &Node> = listed.iter().map(|node| (node.name.as_str(), node)).collect();
    let (mut open, mut closed) = (Vec::new(), Vec::new());
    for name in &options.hosts {
        match nodes.get(name.as_str()) {
            None => bail!("Slurm has no node {name}: see `sinfo -N`"),
            Some(node) if node.record().takes_no_job() => closed
                .push((name.clone(), LinkVerdict::Untested("it is drained, down or reserved".to_owned()))),
            Some(node) => open.push((name.clone(), path(node))),
        }
    }
    let mut search = FabricSearch::new(open, options.least, options.tolerance_percent);
    loop {
        let pairs = search
            .pairs()
            .into_iter()
            .filter_map(|[one, other]| Some([*nodes.get(one)?, *nodes.get(other)?]));
        let pairs: Vec<[&Node; 2]> = pairs.collect();
        if pairs.is_empty() {
            let hosts = search.verdicts().map(|(name, verdict)| (name.to_owned(), verdict)).chain(closed);
            return Ok(FabricReport { rounds: search.rounds, hosts: hosts.collect() });
        }
        show(&format!("Round {}: testing {} of the pairs.", search.rounds + 1, pairs.len()));
        let jobs = futures::stream::iter(&pairs).map(|pair| test_pair(options, *pair));
        let results: Vec<PairResult> = jobs.buffered(PAIRS_AT_ONCE).collect().await;
        for (([one, other], result), verdict) in pairs.iter().zip(&results).zip(search.take(&results)) {
            let least = result.iter().flatten().map(|(_, speed)| *speed).min().unwrap_or_default();
            show(&format!(
                "{} and {}: {}",
                one.name,
                other.name,
                match verdict {
                    LinkVerdict::Fast => format!("{least} MB/s"),
                    LinkVerdict::Slow(how) | LinkVerdict::InSlowPair(how) => format!("slow, with {how}"),
                    LinkVerdict::Untested(cause) => format!("no result: {cause}"),
                }
            ));
        }
    }
}

async fn test_pair(options: &FabricOptions, [one, other]: [&Node; 2]) -> PairResult {
    let shared = one.partitions.iter().filter(|name| other.partitions.contains(name));
    let partition =
        options.partition.clone().unwrap_or_else(|| shared.cloned().collect::<Vec<_>>().join(","));
    if partition.is_empty() {
        return Err("no partition has both hosts".to_owned());
    }
    let minutes = (u64::from(options.seconds) + 5) * MEASUREMENTS / 60 + 5;
    let mut srun = Command::new("srun");
    // Inside another job, srun would make a step of that one.
    std::env::vars_os()
        .filter(|(key, _)| key.to_string_lossy().starts_with("SLURM_JOB"))
        .for_each(|(key, _)| _ = srun.env_remove(key));
    srun.args(["--job-name=sna-fabric", "--exclusive", "--ntasks=2", "--distribution=arbitrary", "--mem=0"]);
    srun.args(["--cpu-bind=none", "--chdir=/", "--quiet", "--export=ALL", "--kill-on-bad-exit"]);
    srun.args([format!("--nodelist={},{}", one.name, other.name), format!("--partition={partition}")]);
    srun.args([format!("--time={minutes}"), format!("--immediate={}", options.patience.as_secs())]);
    srun.args(options.account.as_ref().map(|account| format!("--account={account}")));
    srun.args((options.tool == FabricTool::Nccl).then_some("--mpi=pmix"));
    srun.args(["slurm-node-agent", PEER_COMMAND, &options.tool.to_string(), &options.seconds.to_string()]);
    srun.args([&one.address, &other.address]);
    let deadline = options.patience + Duration::from_secs((minutes + 2) * 60);
    let output =
        process::run(&mut srun, deadline, 1 << 20).await.map_err(|error| format!("srun: {error}"))?;
    let text = String::from_utf8_lossy(&output.stdout);
    let ends: Vec<PairResult> = text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let mut speeds = BTreeMap::<String, u64>::new();
    for (rail, speed) in ends.iter().cloned().collect::<Result<Vec<_>, _>>()?.into_iter().flatten() {
        speeds.entry(rail).and_modify(|least| *least = speed.min(*least)).or_insert(speed);
    }
    if ends.len() == 2 && output.success { Ok(speeds) } else { Err(output.text()) }
}
