//! Tells a joining host whom to try to reach, since it cannot ask Slurm yet.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use sna_api::request::PathSurvey;
use sna_slurm::conf::Conf;
use sna_slurm::paths::{self, NetworkedPods};

use crate::shared::context::{Context, PoolConnection};

const DEADLINE: Duration = Duration::from_secs(12);

pub async fn survey(context: &Context, connection: &PoolConnection) -> anyhow::Result<PathSurvey> {
    tokio::time::timeout(DEADLINE, read(context, connection)).await?
}

async fn read(context: &Context, connection: &PoolConnection) -> anyhow::Result<PathSurvey> {
    let bundle = &connection.bundle;
    let name = format!("{}-config", bundle.controller);
    let (map, pods) = tokio::try_join!(
        context.get::<ConfigMap>(&name),
        NetworkedPods::read(&context.client, "login,slurmctld")
    )?;
    let conf = map.and_then(|map| Some(Conf::parse(map.data?.get("slurm.conf")?)));
    let partitions = conf.as_ref().map(|conf| paths::partitions_of(conf, &bundle.set_name));
    let sample = context.node_samples.get(bundle, &connection.rest).await?;
    let mut survey = sample.survey(conf.as_ref(), &partitions.unwrap_or_default());
    survey.groups.extend(pods.groups());
    Ok(survey)
}
