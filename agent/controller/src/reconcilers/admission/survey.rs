//! Tells a joining host whom to try to reach, since it cannot ask Slurm yet.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ConfigMap;
use sna_api::request::PathSurvey;
use sna_slurm::conf::Conf;
use sna_slurm::paths::{self, NetworkedPods, NodeSample};
use tokio::sync::Mutex;

use crate::shared::context::{ClusterKey, Context, PoolConnection};

/// A reading serves for this many times as long as it took, so that a fleet's joins leave slurmrestd alone.
const REUSE: u32 = 30;
const DEADLINE: Duration = Duration::from_secs(12);

#[derive(Default)]
pub struct Surveyor(Mutex<BTreeMap<ClusterKey, (Instant, NodeSample)>>);

impl Surveyor {
    pub async fn survey(&self, context: &Context, connection: &PoolConnection) -> anyhow::Result<PathSurvey> {
        tokio::time::timeout(DEADLINE, self.read(context, connection)).await?
    }

    async fn read(&self, context: &Context, connection: &PoolConnection) -> anyhow::Result<PathSurvey> {
        let bundle = &connection.bundle;
        let name = format!("{}-config", bundle.controller);
        let (map, pods) = tokio::try_join!(
            context.get::<ConfigMap>(&name),
            NetworkedPods::read(&context.client, "login,slurmctld")
        )?;
        let conf = map.and_then(|map| Some(Conf::parse(map.data?.get("slurm.conf")?)));
        let partitions = conf.as_ref().map(|conf| paths::partitions_of(conf, &bundle.set_name));

        let (mut samples, cluster) = (self.0.lock().await, connection.cluster());
        let started = Instant::now();
        let (until, sample) = match samples.remove(&cluster).filter(|(until, _)| *until > started) {
            Some(fresh) => fresh,
            None => {
                let rest = connection.rest.as_ref().map_err(|cause| anyhow::anyhow!("{cause}"))?;
                let sample = NodeSample::of(&rest.overview().await?.nodes, &bundle.set_names);
                (started + started.elapsed() * REUSE, sample)
            }
        };
        let mut survey = sample.survey(conf.as_ref(), &partitions.unwrap_or_default());
        samples.insert(cluster, (until, sample));
        survey.groups.extend(pods.groups());
        Ok(survey)
    }
}
