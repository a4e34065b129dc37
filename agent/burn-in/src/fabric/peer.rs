//! One end of a pair. Each end serves in turn, since a link can be slow in one direction only.

use std::collections::BTreeMap;

use anyhow::Context;
use sna_host::burn_in::active_adapters;
use sna_host::programs;
use sna_plan::burn_in::fabric::PairResult;
use sna_plan::burn_in::{TestOutcome, TestVerdict};

use crate::session::Session;
use crate::tools::{inventory, iperf, nccl, perftest};

/// The hidden subcommand that the jobs run.
pub const PEER_COMMAND: &str = "fabric-peer";
const FIRST_PORT: u16 = 18_515;
/// Beyond the time of the measurement, for one end to wait for the other.
const SPARE_SECONDS: u32 = 30;
const NCCL_SECONDS: u32 = 300;

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "kebab-case")]
pub enum FabricTool {
    Auto,
    IbWriteBw,
    Iperf3,
    Nccl,
}

/// `addresses` are those of both ends, in the order of their tasks. Returns what this end has measured.
pub async fn run_peer(tool: FabricTool, seconds: u32, addresses: &[String]) -> anyhow::Result<PairResult> {
    let rank: usize = std::env::var("SLURM_PROCID").context("this runs only under srun")?.parse()?;
    let other = addresses.get(usize::from(rank == 0)).context("the other end has no address")?;
    let inventory = inventory();
    let has_rdma =
        active_adapters(&inventory).next().is_some() && programs::find_tool("ib_write_bw").is_some();
    let rails: Vec<&str> = match tool {
        FabricTool::Nccl => {
            let (Ok(outcome) | Err(outcome)) = nccl::run(&Session::new(NCCL_SECONDS)).await;
            let measured = (rank == 0).then(|| speed(outcome).map(|speed| ("nccl".to_owned(), speed)));
            return Ok(measured.into_iter().collect());
        }
        FabricTool::IbWriteBw if !has_rdma => {
            return Ok(Err("ib_write_bw or an active RDMA port is missing".to_owned()));
        }
        FabricTool::IbWriteBw | FabricTool::Auto if has_rdma => active_adapters(&inventory).collect(),
        _ => Vec::new(),
    };
    let adapters = rails.iter().copied().map(Some).chain(rails.is_empty().then_some(None));
    let mut speeds = BTreeMap::new();
    for (adapter, port) in adapters.zip(FIRST_PORT..) {
        for serves in [rank == 0, rank != 0] {
            let session = Session::new(seconds.saturating_add(SPARE_SECONDS));
            let outcome = measure(&session, adapter, (!serves).then_some(other), port, seconds).await;
            match outcome.transpose().map(|(Ok(outcome) | Err(outcome))| speed(outcome)).transpose() {
                Ok(speed) => speeds.extend(speed.map(|speed| (adapter.unwrap_or("TCP").to_owned(), speed))),
                Err(cause) => return Ok(Err(cause)),
            }
        }
    }
    Ok(Ok(speeds))
}

fn speed(outcome: TestOutcome) -> Result<u64, String> {
    outcome.score.filter(|_| outcome.verdict == TestVerdict::Passed).ok_or(outcome.message)
}

/// Without a `server` this end is it, and measures nothing.
async fn measure(
    session: &Session,
    adapter: Option<&str>,
    server: Option<&String>,
    port: u16,
    seconds: u32,
) -> Result<Option<TestOutcome>, TestOutcome> {
    match (adapter.map(|adapter| perftest::command(adapter, port, seconds)).transpose()?, server) {
        (Some(command), Some(server)) => perftest::connect(session, command, server).await.map(Some),
        (Some(mut command), None) => session.run(&mut command).await.map(|_| None),
        (None, Some(server)) => iperf::connect(session, server, port, seconds).await.map(Some),
        (None, None) => iperf::serve(session, port).await.map(|_| None),
    }
}
