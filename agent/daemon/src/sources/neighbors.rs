//! Looks for the switches that the host is cabled to. It runs only in a pool that has asked for topology.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use sna_hardware::rdma::{PortState, RdmaFabric};
use sna_hardware::{Inventory, neighbours, process};
use sna_host::programs;
use sna_plan::one_line;
use sna_plan::topology::{LinkLayer, MAX_NEIGHBORS, Neighbor, Neighbors};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::signals::send_if_new;

const DEADLINE: Duration = Duration::from_secs(5);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// A switch's processor answers each InfiniBand query, so a port that has answered rests this many rounds.
const INFINIBAND_REST: u32 = 10;

/// What to look at, and how often.
#[derive(Clone, PartialEq)]
pub struct NeighborQuery {
    interval: Duration,
    /// The active InfiniBand ports, as adapter and number.
    ports: Vec<(String, u32)>,
    clique: Option<String>,
}

impl NeighborQuery {
    pub fn new(inventory: &Inventory, interval: Duration) -> Self {
        // A virtual function may not send these queries, and its parent has the same cable.
        let adapters = inventory.rdma.iter().filter(|adapter| adapter.physical_function.is_none());
        let ports = adapters.flat_map(|adapter| adapter.ports.iter().map(|port| (&adapter.name, port)));
        let active = ports
            .filter(|(_, port)| port.fabric == RdmaFabric::InfiniBand && port.state == PortState::Active);
        let ports =
            active.map(|(adapter, port)| (adapter.clone(), port.number)).take(MAX_NEIGHBORS).collect();
        let mut cliques = inventory.gpus.iter().filter_map(|gpu| gpu.fabric_clique.as_deref());
        let agreed = cliques.next().filter(|first| cliques.all(|other| other == *first));
        Self { interval, ports, clique: agreed.map(|clique| one_line(clique, 64)) }
    }
}

#[derive(Default)]
pub struct NeighborWatcher(Option<NeighborTask>);

struct NeighborTask {
    query: NeighborQuery,
    results: watch::Receiver<Option<Neighbors>>,
    /// Dropping it ends the task and its child.
    _task: JoinSet<()>,
}

impl NeighborWatcher {
    /// New orders start a look at once. Returns the last that has ended.
    pub fn follow(&mut self, query: Option<NeighborQuery>) -> Option<Neighbors> {
        if self.0.as_ref().map(|running| &running.query) != query.as_ref() {
            self.0 = query.map(|query| {
                let ((sender, results), mut task) = (watch::channel(None), JoinSet::new());
                task.spawn(keep_looking(query.clone(), sender));
                NeighborTask { query, results, _task: task }
            });
        }
        self.0.as_mut()?.results.borrow_and_update().clone()
    }

    /// `None` if no result can come.
    pub async fn changed(&mut self) -> Option<()> {
        self.0.as_mut()?.results.changed().await.ok()
    }
}

async fn keep_looking(query: NeighborQuery, results: watch::Sender<Option<Neighbors>>) {
    let mut infiniband = Neighbors::default();
    for round in (0..INFINIBAND_REST).cycle() {
        if round == 0 || infiniband.problem.is_some() {
            infiniband = look_at_infiniband(&query.ports).await;
        }
        let mut seen = Neighbors { clique: query.clique.clone(), ..infiniband.clone() };
        match look_at_ethernet().await {
            Ok(neighbours) => seen.neighbours.extend(neighbours),
            // Many InfiniBand hosts have no lldpd, and need none.
            Err(_) if !query.ports.is_empty() && programs::find("lldpcli").is_none() => {}
            Err(error) => _ = seen.problem.get_or_insert_with(|| describe(&error)),
        }
        seen.neighbours.truncate(MAX_NEIGHBORS);
        send_if_new(&results, Some(seen));
        tokio::time::sleep(query.interval.mul_f64(0.85 + fastrand::f64() * 0.3)).await;
    }
}

fn describe(error: &anyhow::Error) -> String {
    one_line(&format!("{error:#}"), 400)
}

fn neighbour(fabric: LinkLayer, port: &str, switch: &str) -> Neighbor {
    Neighbor { fabric, port: one_line(port, 64), switch: one_line(switch, 64) }
}

/// What a failing program prints has times and process ids in it, which would rewrite the status each round.
async fn output(program: &Path, arguments: &[&str]) -> anyhow::Result<Vec<u8>> {
    let shown = || format!("`{} {}`", program.display(), arguments.join(" "));
    let output = process::run(Command::new(program).args(arguments), DEADLINE, MAX_OUTPUT_BYTES).await;
    let output = output.with_context(shown)?;
    ensure!(output.success, "{} failed", shown());
    Ok(output.stdout)
}

async fn look_at_ethernet() -> anyhow::Result<Vec<Neighbor>> {
    let lldpcli = programs::find("lldpcli").context("lldpd is not installed: install and start it")?;
    let listing = output(&lldpcli, &["-f", "json0", "show", "neighbors", "details"]).await;
    let switches = neighbours::from_lldp(&listing.context("lldpd does not answer: start it")?)
        .context("lldpcli printed no list of neighbours: install lldpd 1.0 or later")?;
    Ok(switches.iter().map(|(port, switch)| neighbour(LinkLayer::Ethernet, port, switch)).collect())
}

async fn look_at_infiniband(ports: &[(String, u32)]) -> Neighbors {
    let mut seen = Neighbors::default();
    for (adapter, port) in ports {
        match switch_of(adapter, *port).await {
            Ok(switch) => seen.neighbours.extend(
                switch.map(|switch| neighbour(LinkLayer::InfiniBand, &format!("{adapter}/{port}"), &switch)),
            ),
            Err(error) => _ = seen.problem.get_or_insert_with(|| describe(&error)),
        }
    }
    seen
}

/// Asks only the other end of the cable, by a directed route, and never sweeps the fabric.
async fn switch_of(adapter: &str, port: u32) -> anyhow::Result<Option<String>> {
    let smpquery =
        programs::find("smpquery").context("smpquery is not installed: install infiniband-diags")?;
    let (port, route) = (port.to_string(), format!("0,{port}"));
    let ask = async |what: &str| {
        let answer = output(&smpquery, &["-C", adapter, "-P", &port, "-D", what, &route]).await;
        let answer =
            answer.context("an InfiniBand switch does not answer: load ib_umad, and check its M_Key")?;
        anyhow::Ok(String::from_utf8_lossy(&answer).into_owned())
    };
    Ok(neighbours::from_smp(&ask("nodeinfo").await?, &ask("nodedesc").await?))
}
