//! Copies Slurm's view into each member's `status.slurm`, from one bulk read per cluster.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::call_opt;
use sna_api::member::{JobSummary, RecordPresence, SlurmMirror};
use sna_plan::{Phase, one_line};
use sna_slurm::{Job, Node, Rest, hostlist};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use crate::context::{Census, ClusterKey, Context, PARALLEL_WRITES};
use crate::duty::Duty;
use crate::election::Leadership;

const INTERVAL: Duration = Duration::from_secs(2);
const INTERVAL_WITHOUT_MEMBERS: Duration = Duration::from_secs(10);
/// A restart of slurmctld should not rewrite every member twice.
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_LISTED_JOBS: usize = 10;

/// Keeps one task for each cluster that is led, so that a dead one delays no other.
pub async fn run(context: &Arc<Context>) {
    let (mut pools, mut leadership) = (context.pools.subscribe(), context.leadership.subscribe());
    let mut tasks = JoinSet::new();
    let mut running: BTreeMap<ClusterKey, AbortHandle> = BTreeMap::new();
    loop {
        let clusters: BTreeSet<ClusterKey> = pools
            .borrow_and_update()
            .iter()
            .filter(|(pool, _)| context.leads_pool(pool))
            .map(|(_, link)| link.cluster())
            .collect();
        running.extract_if(.., |cluster, _| !clusters.contains(cluster)).for_each(|(_, task)| task.abort());
        context
            .surveys
            .send_if_modified(|all| all.extract_if(.., |cluster, _| !clusters.contains(cluster)).count() > 0);
        for cluster in clusters {
            running.entry(cluster.clone()).or_insert_with(|| tasks.spawn(follow(context.clone(), cluster)));
        }
        context.mirror_stale.send_replace(());
        while tasks.try_join_next().is_some() {}
        tokio::select! { _ = pools.changed() => {}, _ = leadership.changed() => {} }
    }
}

async fn follow(context: Arc<Context>, cluster: ClusterKey) {
    let mut stale = context.mirror_stale.subscribe();
    let (mut last_answer, mut duty) = (Instant::now(), Duty::default());
    loop {
        stale.mark_unchanged();
        let led = context.led();
        let links: BTreeMap<_, _> = context
            .pools
            .borrow()
            .clone()
            .into_iter()
            .filter(|(pool, link)| link.cluster() == cluster && led.term_of_pool(pool).is_some())
            .collect();
        let mut members = context.members.state();
        members.retain(|member| member.has_joined() && links.contains_key(member.pool()));
        let started = Instant::now();
        let view = match links.values().next().map(|link| &link.rest) {
            Some(Ok(rest)) => read(rest, &members).await,
            Some(Err(error)) => Err(error.clone()),
            // Its pools are gone or no longer led, which says nothing about Slurm.
            None => {
                let _ = stale.changed().await;
                continue;
            }
        };
        context.metrics.slurm_read(started.elapsed());
        let rest_period = if view.is_ok() { duty.rest_after(started.elapsed()) } else { INTERVAL / 2 };
        // The writes below leave slurmrestd alone, so they count as its rest.
        let read_at = Instant::now();

        let survey = view.as_ref().map(|view| view.census.clone()).map_err(String::clone);
        context.surveys.send_if_modified(|all| all.insert(cluster.clone(), survey.clone()) != Some(survey));
        match &view {
            Ok(view) => {
                last_answer = Instant::now();
                write(&context, &led, &members, |name| view.mirror(name)).await;
            }
            Err(_) if last_answer.elapsed() > PATIENCE => {
                write(&context, &led, &members, |_| SlurmMirror::default()).await
            }
            Err(_) => {}
        }

        sleep_until(read_at + rest_period).await;
        let interval = if members.is_empty() && view.is_ok() { INTERVAL_WITHOUT_MEMBERS } else { INTERVAL };
        let _ = tokio::time::timeout_at(read_at + interval, stale.changed()).await;
    }
}

struct View {
    census: Census,
    nodes: HashMap<String, Node>,
    /// By closed node.
    jobs: HashMap<String, Vec<Arc<Job>>>,
}

async fn read(rest: &Rest, members: &[Arc<NodeSetMember>]) -> Result<View, String> {
    let overview = rest.overview().await.map_err(|error| error.to_string())?;
    let topologies = crate::topology::count(&overview.nodes);
    let census = Census { release: one_line(&overview.release, 32), nodes: overview.nodes.len(), topologies };
    let nodes: HashMap<_, _> = overview.nodes.into_iter().map(|node| (node.name.clone(), node)).collect();
    // The job list is large, so it is read only while a drain waits for something.
    let waiting = members.iter().any(|member| {
        nodes.get(&member.name_any()).is_some_and(|node| node.record().takes_no_job() && node.record().busy)
            || member.phase() == Phase::Draining
    });
    // Slurm shows a reservation late, and the agent's word comes first.
    let draining: BTreeSet<String> = members
        .iter()
        .filter(|member| member.phase() == Phase::Draining)
        .map(|member| member.name_any())
        .collect();
    let is_closed = |name: &String| {
        draining.contains(name) || nodes.get(name).is_some_and(|node| node.record().takes_no_job())
    };
    let listed = if waiting { rest.jobs().await.unwrap_or_default() } else { Vec::new() };
    let mut jobs: HashMap<_, Vec<_>> = HashMap::new();
    for job in listed.into_iter().map(Arc::new) {
        let names = hostlist::expand(job.running_on()).unwrap_or_default().into_iter();
        for name in names.filter(is_closed) {
            jobs.entry(name).or_default().push(job.clone());
        }
    }
    Ok(View { census, nodes, jobs })
}

impl View {
    fn mirror(&self, name: &str) -> SlurmMirror {
        let Some(node) = self.nodes.get(name) else {
            return SlurmMirror { record: RecordPresence::Missing, ..SlurmMirror::default() };
        };
        let mut jobs: Vec<&Job> = self.jobs.get(name).into_iter().flatten().map(|job| &**job).collect();
        jobs.sort_by_key(|job| (std::cmp::Reverse(job.ends_by().unwrap_or(u64::MAX)), job.job_id));
        SlurmMirror {
            job_count: u32::try_from(jobs.len()).unwrap_or(u32::MAX),
            jobs: jobs.into_iter().take(MAX_LISTED_JOBS).map(summarize).collect(),
            ..node.mirror()
        }
    }
}

fn summarize(job: &Job) -> JobSummary {
    JobSummary {
        id: job.job_id,
        user: one_line(&job.user_name, 32),
        ends_by: job.ends_by().map(sna_api::format_time),
    }
}

async fn write(
    context: &Context,
    led: &Leadership,
    members: &[Arc<NodeSetMember>],
    mirror: impl Fn(&str) -> SlurmMirror,
) {
    let api = &context.api::<NodeSetMember>();
    let mut changed = Vec::new();
    for member in members {
        let name = member.name_any();
        let fresh = mirror(&name);
        if member.mirror() != Some(&fresh) {
            changed.push((name, member.pool().clone(), Patch::Merge(json!({"status": {"slurm": fresh}}))));
        }
    }
    let writes = futures::stream::iter(changed).for_each_concurrent(
        PARALLEL_WRITES,
        |(node, pool, patch)| async move {
            let params = PatchParams::default();
            if let Some(Err(error)) =
                led.run_for_pool(&pool, call_opt(api.patch_status(&node, &params, &patch))).await
            {
                tracing::warn!(node, %error, "Slurm's view was not written");
            }
        },
    );
    writes.await;
}
