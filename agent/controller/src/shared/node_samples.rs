//! The peers that joining hosts are told to try, kept so that a fleet's joins leave slurmrestd alone.

use std::collections::BTreeMap;

use sna_api::Bundle;
use sna_slurm::paths::NodeSample;
use sna_slurm::{Node, Rest};
use tokio::sync::Mutex;
use tokio::time::Instant;

/// A sample serves for this many times as long as its reading took.
const REUSE: u32 = 30;
/// From this size on, a second list of the nodes costs more than a fresher sample is worth.
const MANY_NODES: usize = 1000;

/// By Slinky Controller, each with the time until which it serves.
#[derive(Default)]
pub struct NodeSamples(Mutex<BTreeMap<String, (Instant, NodeSample)>>);

fn sample(bundle: &Bundle, nodes: &[Node], read_began: Instant) -> (Instant, NodeSample) {
    (read_began + read_began.elapsed() * REUSE, NodeSample::of(nodes, &bundle.set_names))
}

impl NodeSamples {
    pub async fn get(&self, bundle: &Bundle, rest: &Result<Rest, String>) -> anyhow::Result<NodeSample> {
        let (mut samples, cluster) = (self.0.lock().await, bundle.controller.clone());
        let began = Instant::now();
        if let Some((_, fresh)) = samples.get(&cluster).filter(|(until, _)| *until > began) {
            return Ok(fresh.clone());
        }
        let rest = rest.as_ref().map_err(|cause| anyhow::anyhow!("{cause}"))?;
        let (until, sample) = sample(bundle, &rest.overview().await?.nodes, began);
        samples.insert(cluster, (until, sample.clone()));
        Ok(sample)
    }

    /// Takes the nodes that were read for another purpose.
    pub fn offer(&self, bundle: &Bundle, nodes: &[Node], read_began: Instant) {
        if let Some(mut samples) = self.0.try_lock().ok().filter(|_| nodes.len() >= MANY_NODES) {
            samples.insert(bundle.controller.clone(), sample(bundle, nodes, read_began));
        }
    }
}
