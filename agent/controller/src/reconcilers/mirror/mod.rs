//! Copies Slurm's view into each member's `status.slurm`, from one bulk read per cluster.

mod confirm;
mod write;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use sna_api::NodeSetMember;
use sna_api::member::{RecordPresence, SlurmMirror};
use sna_plan::fleet::JobsEnd;
use sna_plan::health::FailedLaunches;
use sna_plan::{Phase, one_line};
use sna_slurm::{Job, Node, Rest, hostlist};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use self::write::MirrorWriter;
use crate::shared::context::{ClusterKey, ClusterSummary, Context};
use crate::shared::launches::LaunchWatch;
use crate::shared::throttle::Throttle;

const INTERVAL: Duration = Duration::from_secs(2);
const INTERVAL_WITHOUT_MEMBERS: Duration = Duration::from_secs(10);
/// A restart of slurmctld should not rewrite every member twice.
const UNKNOWN_AFTER: Duration = Duration::from_secs(30);
const MAX_LISTED_JOBS: usize = 10;

/// Keeps one task for each cluster that is led, so that a dead one delays no other.
pub async fn run(context: &Arc<Context>) {
    let (mut pools, mut leadership) = (context.pools.subscribe(), context.leadership.subscribe());
    let mut tasks = JoinSet::new();
    let mut running: BTreeMap<ClusterKey, AbortHandle> = BTreeMap::new();
    loop {
        let mut led = pools.borrow_and_update().clone();
        led.retain(|pool, _| context.leads_pool(pool));
        let clusters: BTreeSet<ClusterKey> = led.values().map(|connection| connection.cluster()).collect();
        running.extract_if(.., |cluster, _| !clusters.contains(cluster)).for_each(|(_, task)| task.abort());
        context
            .polls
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
    let (mut stale, mut unconfirmed) = (context.mirror_stale.subscribe(), context.unconfirmed.subscribe());
    let (mut last_answer, mut throttle) = (Instant::now(), Throttle::default());
    let (mut launches, writer) = (LaunchWatch::default(), MirrorWriter::default());
    loop {
        stale.mark_unchanged();
        let led = context.led();
        let mut connections = context.pools.borrow().clone();
        connections
            .retain(|pool, connection| connection.cluster() == cluster && led.term_of_pool(pool).is_some());
        let mut members = context.members.state();
        members.retain(|member| {
            member.has_joined() && !member.is_login() && connections.contains_key(member.pool())
        });
        let is_rolling = |member: &NodeSetMember| {
            let rollout = connections.get(member.pool()).and_then(|pool| pool.bundle.rollout.as_ref());
            !rollout.is_some_and(|rollout| rollout.paused)
        };
        let queued = members.iter().filter(|member| member.awaits_turn() && is_rolling(member));
        let (queued, started) = (queued.map(|member| member.name_any()).collect(), Instant::now());
        let bulk = match connections.values().next().map(|connection| &connection.rest) {
            Some(Ok(rest)) => read(rest, &members, &queued, &mut launches).await,
            Some(Err(error)) => Err(error.clone()),
            // Its pools are gone or no longer led, which says nothing about Slurm.
            None => {
                let _ = stale.changed().await;
                continue;
            }
        };
        context.metrics.slurm_read(started.elapsed());
        if let Some((bulk, connection)) = bulk.as_ref().ok().zip(connections.values().next()) {
            context.node_samples.offer(&connection.bundle, &bulk.nodes.0, started);
        }
        let pause = if bulk.is_ok() { throttle.pause_after(started.elapsed()) } else { INTERVAL / 2 };
        // The writes below leave slurmrestd alone, so they count as its rest.
        let read_at = Instant::now();

        let poll = bulk.as_ref().map(|bulk| bulk.summary.clone()).map_err(String::clone);
        context.polls.send_if_modified(|all| all.insert(cluster.clone(), poll.clone()) != Some(poll));
        context.jobs_end.send_modify(|all| {
            members
                .iter()
                .filter_map(|member| member.metadata.name.as_ref())
                .for_each(|name| _ = all.remove(name));
            all.extend(
                bulk.iter().flat_map(|bulk| queued.iter().map(|name| (name.clone(), bulk.jobs_end(name)))),
            );
        });
        if !queued.is_empty() {
            context.fleet_stale.notify_one();
        }
        match &bulk {
            Ok(bulk) => {
                last_answer = Instant::now();
                writer.write_changed(&context, &led, &members, |name| bulk.mirror(name)).await;
            }
            Err(_) if last_answer.elapsed() > UNKNOWN_AFTER => {
                writer.write_changed(&context, &led, &members, |_| SlurmMirror::default()).await
            }
            Err(_) => {}
        }

        let interval = if members.is_empty() && bulk.is_ok() { INTERVAL_WITHOUT_MEMBERS } else { INTERVAL };
        // Or every member that changes during the pause would be in memory twice.
        drop((members, bulk));
        confirm::until(&context, &cluster, &writer, &mut unconfirmed, read_at + pause).await;
        let _ = tokio::time::timeout_at(read_at + interval, stale.changed()).await;
    }
}

/// Sorted in place, since a map would hold every node twice for a moment.
struct NodesByName(Vec<Node>);

impl NodesByName {
    fn new(mut nodes: Vec<Node>) -> Self {
        nodes.sort_unstable_by(|first, second| first.name.cmp(&second.name));
        Self(nodes)
    }

    fn get(&self, name: &str) -> Option<&Node> {
        self.0.get(self.0.binary_search_by(|node| node.name.as_str().cmp(name)).ok()?)
    }
}

struct BulkRead {
    summary: ClusterSummary,
    nodes: NodesByName,
    /// By node that is draining, or waits for its turn.
    jobs: HashMap<String, Vec<Arc<Job>>>,
    /// The nodes whose members list their jobs.
    draining: BTreeSet<String>,
    failed_launches: BTreeMap<String, FailedLaunches>,
    /// By node whose test gives way to jobs.
    jobs_waiting: HashMap<String, bool>,
}

async fn read(
    rest: &Rest,
    members: &[Arc<NodeSetMember>],
    queued: &BTreeSet<String>,
    launches: &mut LaunchWatch,
) -> Result<BulkRead, String> {
    let overview = rest.overview().await.map_err(|error| error.to_string())?;
    let mut topologies = BTreeMap::new();
    for node in &overview.nodes {
        *topologies.entry(node.topology.clone().unwrap_or_default()).or_default() += 1;
    }
    let summary =
        ClusterSummary { release: one_line(&overview.release, 32), nodes: overview.nodes.len(), topologies };
    let nodes = NodesByName::new(overview.nodes);
    // Slurm shows a reservation late, so the agent's report counts too.
    let is_draining = |member: &&Arc<NodeSetMember>| {
        let record = nodes.get(&member.name_any()).map(Node::record);
        member.phase() == Phase::Draining
            || member.turn_at().is_some()
            || record.is_some_and(|record| record.takes_no_job() && record.busy)
    };
    let draining: BTreeSet<String> =
        members.iter().filter(is_draining).map(|member| member.name_any()).collect();
    let gives_way =
        |member: &&Arc<NodeSetMember>| member.tests().is_some_and(|it| it.gives_way) && !member.is_silent();
    let testing: Vec<&Node> =
        members.iter().filter(gives_way).filter_map(|it| nodes.get(&it.name_any())).collect();
    // The job list is large, so it is read only while a drain, a turn or a test depends on it, or to see how jobs launch.
    let is_due = launches.is_due(members.iter().filter_map(|member| nodes.get(&member.name_any())));
    let (mut listed, started) = (Vec::new(), Instant::now());
    let (mut jobs_waiting, mut by_partitions) = (HashMap::new(), HashMap::new());
    let is_busy = |name: &String| nodes.get(name).is_some_and(|node| node.record().busy);
    if is_due || !draining.is_empty() || queued.iter().any(is_busy) || !testing.is_empty() {
        let answer = rest.jobs().await.ok();
        for node in testing {
            // A list that cannot be read may hide a job.
            let waits =
                || answer.as_ref().is_none_or(|jobs| jobs.iter().any(|job| job.waits_for(&node.partitions)));
            jobs_waiting
                .insert(node.name.clone(), *by_partitions.entry(&node.partitions).or_insert_with(waits));
        }
        launches.take(answer.as_deref(), started);
        listed = answer.unwrap_or_default();
    }
    let mut jobs: HashMap<_, Vec<_>> = HashMap::new();
    for job in listed.into_iter().map(Arc::new) {
        let names = hostlist::expand(job.running_on()).unwrap_or_default().into_iter();
        for name in names.filter(|name| draining.contains(name) || queued.contains(name)) {
            jobs.entry(name).or_default().push(job.clone());
        }
    }
    Ok(BulkRead { summary, nodes, jobs, draining, failed_launches: launches.found.clone(), jobs_waiting })
}

impl BulkRead {
    fn jobs_end(&self, name: &str) -> JobsEnd {
        let ends = self.jobs.get(name).into_iter().flatten().map(|job| job.ends_by());
        let last = ends.collect::<Option<Vec<_>>>().and_then(|ends| ends.into_iter().max());
        last.map_or(JobsEnd::Unknown, JobsEnd::At)
    }

    fn mirror(&self, name: &str) -> SlurmMirror {
        let Some(node) = self.nodes.get(name) else {
            return SlurmMirror { record: RecordPresence::Missing, ..SlurmMirror::default() };
        };
        let listed = self.jobs.get(name).filter(|_| self.draining.contains(name));
        let mut jobs: Vec<&Job> = listed.into_iter().flatten().map(|job| &**job).collect();
        jobs.sort_by_key(|job| (std::cmp::Reverse(job.ends_by().unwrap_or(u64::MAX)), job.job_id));
        SlurmMirror {
            job_count: u32::try_from(jobs.len()).unwrap_or(u32::MAX),
            jobs: jobs.into_iter().take(MAX_LISTED_JOBS).map(Job::summary).collect(),
            failed_launches: self.failed_launches.get(name).copied(),
            jobs_waiting: self.jobs_waiting.get(name).copied(),
            ..node.mirror()
        }
    }
}
