//! Changes slurm.key. Slurm requeues a job that ends while its node and slurmctld have different keys, so the
//! whole cluster is idle and closed from before the first of them changes until the last one has.

mod pods;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Context as _, anyhow};
use futures::{FutureExt, StreamExt};
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{ApiResource, ObjectMeta, PostParams};
use serde_json::json;
use sna_api::client::call;
use sna_slurm::{Node, Rest};
use tokio::time::{sleep, timeout};

use crate::shared::context::{Context, delete, merge};
use crate::shared::election::LeaderScope;
use crate::shared::key_request::{KeyRequest, KeyStep};
use crate::shared::slinky::{Controller, SlinkyObjects};
use crate::shared::{secrets, watching};

/// With a dot, so that it is no node's reservation.
const RESERVATION: &str = "slurm-node-agent.key-change";
const COMMENT: &str = "slurm.key is being changed. See `slurm-node-agent rotate-key --help`.";
const CHANGED_AT: &str = "slurm-node-agent.io/key-changed-at";
const POLL: Duration = Duration::from_secs(1);
const RESYNC: Duration = Duration::from_secs(300);
/// How long a node that Slurm cannot reach is given to come back, before the cluster opens without it.
const HOST_GRACE: Duration = Duration::from_secs(45);
const POD_GRACE: Duration = Duration::from_secs(180);
const WAKE_SECONDS: u64 = 10;

pub async fn run(context: &Context) {
    let secrets = watching::changes(&context.client, &ApiResource::erase::<Secret>(&()));
    let mut changes = futures::stream::select(secrets, context.leadership_changes().boxed());
    // By cluster: when the new slurmctld first answered.
    let mut restarted = HashMap::<String, Option<Instant>>::new();
    loop {
        let (led, began, mut is_busy) = (context.led(), Instant::now(), false);
        for cluster in led.cluster_map.iter().flat_map(|map| &map.clusters) {
            let step = reconcile(context, cluster, restarted.entry(cluster.clone()).or_default());
            is_busy |= led.run(&LeaderScope::Cluster(cluster.clone()), step).await.is_some_and(|outcome| {
                let failed = |error| {
                    tracing::warn!(cluster, error = format!("{error:#}"), "Cannot follow a key change.")
                };
                outcome.map_err(failed).unwrap_or(true)
            });
        }
        if is_busy {
            // The lists of a large cluster keep slurmrestd busy for seconds.
            sleep((began.elapsed() * 4).clamp(POLL, POLL * 15)).await;
        } else {
            let _ = timeout(RESYNC, changes.next()).await;
        }
        while let Some(Some(())) = changes.next().now_or_never() {}
    }
}

/// Returns whether a change is under way.
async fn reconcile(
    context: &Context,
    cluster: &str,
    restarted: &mut Option<Instant>,
) -> anyhow::Result<bool> {
    let request = KeyRequest::get(&context.client, cluster).await?;
    let Some(mut request) = request.filter(|request| !request.progress.step.is_over()) else {
        *restarted = None;
        return Ok(false);
    };
    let objects = SlinkyObjects::read(&context.client).await?;
    let controller = objects.controller(cluster).context("its Controller is gone")?;
    let change = KeyChange { context, objects: &objects, controller };
    let before = request.progress.clone();
    let outcome = match before.step {
        KeyStep::Draining => change.drain(&mut request).await,
        KeyStep::Replacing => change.replace(&request).await,
        KeyStep::Restarting => change.await_nodes(&request, restarted).await,
        KeyStep::Cancelling | KeyStep::Done | KeyStep::Cancelled => change.cancel().await,
    };
    let (step, message) = outcome.unwrap_or_else(|error| (before.step, format!("{error:#}")));
    if (step, &message) != (before.step, &before.message) {
        request.advance(&context.client, step, &message).await?;
        tracing::info!(cluster, ?step, "Changing slurm.key: {message}");
    }
    Ok(true)
}

struct KeyChange<'a> {
    context: &'a Context,
    objects: &'a SlinkyObjects,
    controller: &'a Controller,
}

/// The step to be in, and what to tell the administrator.
type NextStep = anyhow::Result<(KeyStep, String)>;

impl KeyChange<'_> {
    async fn slurm(&self) -> anyhow::Result<Rest> {
        secrets::connect(self.context, self.objects, self.controller).await?.map_err(|cause| anyhow!(cause))
    }

    async fn drain(&self, request: &mut KeyRequest) -> NextStep {
        let waiting = |what: String| Ok((KeyStep::Draining, format!("waiting for {what}")));
        let (key, slurm) = (&self.controller.spec.slurm_key_ref, self.slurm().await?);
        if let Some(pod) = pods::without_owner(self.context, &key.name).await? {
            return waiting(format!(
                "you to delete the pod {pod}, which has the key and which nothing would restart"
            ));
        }
        if !slurm.keep_all_reserved(RESERVATION, COMMENT).await? {
            return waiting("Slurm to stop starting jobs".to_owned());
        }
        let jobs = slurm.jobs().await?;
        let running = jobs.iter().filter(|job| !job.running_on().is_empty());
        let running: Vec<String> = running.map(|job| job.job_id.to_string()).collect();
        if !running.is_empty() {
            return waiting(format!("these jobs to end, while no new job starts: {}", some_of(&running)));
        }
        request.progress.old_slurmctld = slurm.slurmctld_started().await?;
        let old = self.context.get::<Secret>(&key.name).await?;
        let old = old.with_context(|| format!("the Secret {} is missing: restore it", key.name))?;
        request.set_replacement(&with_key(old, &key.key, sna_api::seal::random_slurm_key()?))?;
        Ok((KeyStep::Replacing, "stopping the pods that have the old key".to_owned()))
    }

    async fn replace(&self, request: &KeyRequest) -> NextStep {
        let new = request.replacement().context("the request has lost the new key")?;
        let (context, name) = (self.context, new.name_any());
        let blocker = KeyRequest::name(&self.controller.name_any());
        let present = context.get::<Secret>(&name).await?;
        if present.as_ref().is_none_or(|present| present.data != new.data) {
            pods::block_new(context, &blocker).await?;
            let left = pods::stop(context, &name).await?;
            if !left.is_empty() {
                return Ok((
                    KeyStep::Replacing,
                    format!("waiting for these pods to stop: {}", some_of(&left)),
                ));
            }
            // Slinky's chart makes it immutable.
            delete::<Secret>(&context.client, &name).await?;
            call(context.api::<Secret>().create(&PostParams::default(), &new)).await?;
        }
        pods::allow_new(context, &blocker).await?;
        Ok((KeyStep::Restarting, "the Secret has the new key".to_owned()))
    }

    async fn await_nodes(&self, request: &KeyRequest, restarted: &mut Option<Instant>) -> NextStep {
        let waiting = |what: String| Ok((KeyStep::Restarting, format!("waiting for {what}")));
        self.wake_operator().await?;
        let slurm = self.slurm().await?;
        let started = slurm.slurmctld_started().await.ok().flatten();
        if started.is_none() || started == request.progress.old_slurmctld {
            return waiting("slurmctld and slurmrestd to start with the new key".to_owned());
        }
        let waited = restarted.get_or_insert_with(Instant::now).elapsed();
        let is_awaited = |node: &Node| {
            let is_host = self.context.member(&node.name).is_some_and(|member| member.pod().is_none());
            could_get_a_job(node) || waited < if is_host { HOST_GRACE } else { POD_GRACE }
        };
        // A new slurmctld knows a slurmd's start only from a registration, which takes the new key.
        let mut absent = slurm.overview().await?.nodes;
        absent.retain(|node| node.slurmd_start_time.get().is_none());
        let names: Vec<String> = absent.iter().map(|node| node.name.clone()).collect();
        if absent.iter().any(is_awaited) {
            return waiting(format!("these nodes to register with the new key: {}", some_of(&names)));
        }
        slurm.release(RESERVATION).await?;
        let mut message = "Slurm has the new key, and starts jobs again.".to_owned();
        if !names.is_empty() {
            message +=
                &format!(" These nodes are away, and get the key when they return: {}.", some_of(&names));
        }
        Ok((KeyStep::Done, message))
    }

    /// Slinky's operator makes no worker pod while Slurm is away, and by now waits for minutes between attempts.
    /// Each change to the key's Secret brings one.
    async fn wake_operator(&self) -> anyhow::Result<()> {
        let time = sna_api::format_time(sna_api::now() / WAKE_SECONDS * WAKE_SECONDS);
        let (name, mark) =
            (&self.controller.spec.slurm_key_ref.name, json!({"annotations": {CHANGED_AT: time}}));
        Ok(merge::<Secret>(&self.context.client, name, json!({"metadata": mark})).await.map(drop)?)
    }

    async fn cancel(&self) -> NextStep {
        self.slurm().await?.release(RESERVATION).await?;
        Ok((
            KeyStep::Cancelled,
            "The change is cancelled. Slurm has the old key, and starts jobs again.".to_owned(),
        ))
    }
}

fn could_get_a_job(node: &Node) -> bool {
    let record = node.record();
    record.idle && !record.not_responding && !record.closed() && !record.power.is_changing()
}

/// Helm knows its own objects by their labels and annotations, so those stay.
fn with_key(old: Secret, entry: &str, key: Vec<u8>) -> Secret {
    let ObjectMeta { name, labels, mut annotations, .. } = old.metadata;
    // It would quote the old key.
    annotations
        .iter_mut()
        .for_each(|all| drop(all.remove("kubectl.kubernetes.io/last-applied-configuration")));
    let mut data = old.data.unwrap_or_default();
    data.insert(entry.to_owned(), ByteString(key));
    Secret {
        metadata: ObjectMeta { name, labels, annotations, ..ObjectMeta::default() },
        data: Some(data),
        ..old
    }
}

fn some_of(names: &[String]) -> String {
    match names.split_at_checked(5) {
        Some((first, rest)) if !rest.is_empty() => format!("{} and {} more", first.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
