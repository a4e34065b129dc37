//! The loop for one Slurm cluster: read, decide, store the ledger, then act.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::{CustomResourceExt, ResourceExt};
use serde_json::json;
use sna_api::client::KubeError;
use sna_api::{NodeSetMember, Partition};
use sna_plan::partition::{
    DesiredPartition, EMPTIED_FILE, HandoverStep, NameSet, PartitionInputs, PartitionOutcome, PartitionPlan,
    PartitionProblem, PartitionReason, PartitionTable, PartitionUpdate, decide, hand_over, is_file_loaded,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::basis::Basis;
use super::desired;
use super::ledger::PartitionLedger;
use super::node_sets::OwnNodeSets;
use super::reading::{SlurmSnapshot, SnapshotReader};
use super::site::{self, ClusterSetup};
use super::status::{self, PartitionReport};
use crate::shared::context::{Context, PARALLEL_WRITES, merge};
use crate::shared::election::LeaderScope;
use crate::shared::partitions::{list, set_finalizer};

const INTERVAL: Duration = Duration::from_secs(2);
const INTERVAL_WHILE_UNUSED: Duration = Duration::from_secs(60);
/// While a step is under way.
const INTERVAL_WHILE_CHANGING: Duration = Duration::from_secs(1);
/// An update that Slurm refused, or that had no effect, is not sent again sooner.
const RESEND_AFTER: Duration = Duration::from_secs(5);
/// A job may keep a step waiting for days.
const MAX_EXTRA_PAUSE: Duration = Duration::from_secs(30);

struct ClusterPartitions {
    context: Arc<Context>,
    name: String,
    basis: Arc<Basis>,
    reader: SnapshotReader,
    wants_details: bool,
    /// The last plan's outcomes, and since when they have been so.
    outcomes: (BTreeMap<String, PartitionOutcome>, Instant),
    /// Why nothing could be decided in the last reconcile. There may be no Partition to say so.
    stalled: Option<PartitionProblem>,
    /// The updates of the last plan, when each was sent, and why Slurm refused it.
    sent: Vec<(PartitionUpdate, Instant, Option<String>)>,
}

pub async fn follow(context: Arc<Context>, name: String, mut changes: watch::Receiver<Arc<Basis>>) {
    let basis = changes.borrow_and_update().clone();
    let mut cluster = ClusterPartitions {
        context,
        name,
        basis,
        reader: SnapshotReader::default(),
        wants_details: false,
        outcomes: (BTreeMap::new(), Instant::now()),
        stalled: None,
        sent: Vec::new(),
    };
    let mut setup = None;
    // Before that, every member would seem to have left.
    if cluster.context.members.wait_until_ready().await.is_err() {
        return;
    }
    loop {
        let led = cluster.context.led();
        let scope = cluster.exists().then(|| LeaderScope::Cluster(cluster.name.clone()));
        let scope = scope.unwrap_or(LeaderScope::Namespace);
        let outcome = led.run(&scope, cluster.reconcile(&mut setup)).await.unwrap_or_else(|| {
            // Another leader may change anything meanwhile.
            (setup, cluster.reader, cluster.wants_details) = (None, SnapshotReader::default(), false);
            Ok(Instant::now() + INTERVAL)
        });
        let due = outcome.unwrap_or_else(|error| {
            let error = format!("{error:#}");
            tracing::warn!(controller = cluster.name, error, "Cannot reconcile the partitions.");
            Instant::now() + INTERVAL_WHILE_CHANGING
        });
        match timeout_at(due, changes.changed()).await {
            Ok(Ok(())) => (cluster.basis, setup) = (changes.borrow_and_update().clone(), None),
            Ok(Err(_)) => return,
            Err(_) => sleep(Duration::from_millis(20)).await,
        }
    }
}

impl ClusterPartitions {
    fn exists(&self) -> bool {
        self.basis.objects.controller(&self.name).is_some()
    }

    /// Returns when the next reconcile is due.
    async fn reconcile(&mut self, cached: &mut Option<ClusterSetup>) -> anyhow::Result<Instant> {
        let context = self.context.clone();
        let (listed, existed) = (list(&context.client).await?, self.exists());
        if self.basis.is_older_than(&listed) {
            (self.basis, *cached) = (Arc::new(Basis::read(&context.client, &listed).await?), None);
        }
        // Another replica may be the one to lead it now.
        if self.exists() != existed {
            return Ok(Instant::now());
        }
        let mut partitions = self.own(listed).await?;
        let setup = match cached.take() {
            Some(setup) => Ok(setup),
            None => site::read(&context, &self.basis.objects, &self.name).await?,
        };
        let outcome = match setup {
            Ok(setup) => self.apply(cached.insert(setup), &mut partitions).await?,
            Err(problem) => Err(problem),
        };
        let before = std::mem::replace(&mut self.stalled, outcome.clone().err());
        if let Some(problem) = self.stalled.as_ref().filter(|_| before != self.stalled) {
            tracing::warn!(controller = self.name, "{}", sna_plan::one_line(&problem.message, 700));
        }
        let problem = match outcome {
            Ok(due) => return Ok(due),
            Err(problem) => problem,
        };
        if !self.exists() {
            OwnNodeSets::read(&context, &self.name).await?.release_deleted(&context).await?;
        }
        for partition in &mut partitions {
            let published = partition.status.as_ref().is_some_and(|status| status.published.is_some());
            if partition.is_deleted() && !(self.exists() && published) {
                set_finalizer(&context.client, partition, false).await?;
            } else {
                status::write_stalled(&context, partition, &problem).await?;
            }
        }
        Ok(Instant::now()
            + if problem.reason == PartitionReason::Moving { INTERVAL_WHILE_CHANGING } else { INTERVAL })
    }

    /// The cluster's Partitions, less those that go with their CRD or namespace: nobody has asked
    /// for their partitions to close.
    async fn own(&self, mut partitions: Vec<Partition>) -> anyhow::Result<Vec<Partition>> {
        partitions.retain(|partition| desired::controller_of(partition, &self.basis.objects) == self.name);
        if partitions.iter().any(Partition::is_deleted)
            && self.context.crd_uid(Partition::crd_name()).await?.is_none()
        {
            let deleted: Vec<_> = partitions.extract_if(.., |partition| partition.is_deleted()).collect();
            for mut partition in deleted {
                set_finalizer(&self.context.client, &mut partition, false).await?;
            }
        }
        Ok(partitions)
    }

    async fn apply(
        &mut self,
        setup: &mut ClusterSetup,
        partitions: &mut [Partition],
    ) -> anyhow::Result<Result<Instant, PartitionProblem>> {
        let context = self.context.clone();
        for partition in partitions.iter_mut().filter(|partition| !partition.is_deleted()) {
            set_finalizer(&context.client, partition, true).await?;
        }
        let (mut ledger, node_sets) = tokio::try_join!(
            PartitionLedger::read(&context, &self.name),
            OwnNodeSets::read(&context, &self.name)
        )?;
        let mut old = match ledger.table(partitions, node_sets.entries()) {
            Ok(table) => table,
            Err(problem) => return Ok(Err(problem)),
        };
        let members = desired::members(&context, &self.basis.objects, &self.name);
        let hosts = desired::hosts(&members);
        let desired: Vec<DesiredPartition> = partitions
            .iter()
            .map(|partition| desired::partition(partition, &self.basis.objects, &self.name, &members))
            .collect();
        let unused = ledger.is_settled()
            && node_sets.is_empty()
            && desired.is_empty()
            && old.entries.is_empty()
            && hosts.values().all(|host| host.assigned.is_empty());
        let snapshot = if unused { Err(String::new()) } else { self.read_slurm(setup, &old, &desired).await };

        let slurm = snapshot.as_ref().ok().map(|snapshot| &snapshot.slurm);
        let details = self.reader.details.as_ref();
        let inputs = PartitionInputs { desired: &desired, site: &setup.site, hosts: &hosts, slurm, details };
        if let Some(step) = hand_over(ledger.file(), !node_sets.is_empty(), &mut old, &inputs) {
            self.wants_details = true;
            return Ok(Err(take_step(&context, step, &mut ledger, &node_sets, &old).await?));
        }
        // Until then, a slurm.conf that includes the file may still be in force.
        let is_spent = setup.site.includes_file || !is_file_loaded(&inputs);
        let file = match ledger.file() {
            Some(file) if !is_spent => Some(file.to_owned()),
            None if !setup.site.includes_file => None,
            _ => Some(EMPTIED_FILE.to_owned()),
        };
        let plan = decide(&old, &inputs);
        if self.outcomes.0 != plan.outcomes {
            self.outcomes = (plan.outcomes.clone(), Instant::now());
        }
        self.reader.extra_pause = (self.outcomes.1.elapsed() / 4).min(MAX_EXTRA_PAUSE);
        ledger.write(&context, &plan.table, file.as_deref()).await?;
        let updated = self.update(setup, &plan).await;
        let mut definitions = plan.table.node_sets();
        // As they were admitted, since one may take what an older one has just given up.
        definitions.sort_by_key(|set| {
            (set.partition.is_some(), desired.iter().position(|desired| desired.name == set.name))
        });
        let published = async {
            node_sets.write(&context, &definitions, &plan.table).await?;
            node_sets.delete_others(&context, &definitions, &old).await
        };
        let mut missing_steps = setup.missing_steps.clone();
        match published.await {
            Err(error) if error.code() == Some(409) => return Err(error.into()),
            published => missing_steps.extend(published.err().map(not_written)),
        }
        assign_features(&context, &plan.assignments).await;

        // A status from before the long lists were read would be replaced a moment later.
        let early = plan.wants_details && !self.wants_details && snapshot.is_ok();
        self.wants_details = plan.wants_details;
        let mut written = Ok(());
        for partition in partitions.iter_mut().filter(|_| !early) {
            let name = partition.name_any();
            let mut sent = self.sent.iter().filter(|(update, ..)| update.name == name);
            let rejection = sent.find_map(|(.., rejection)| rejection.as_deref());
            let report = PartitionReport {
                controller: &self.name,
                plan: &plan,
                snapshot: &snapshot,
                missing_steps: &missing_steps,
                rejection,
            };
            let gone = partition.is_deleted() && !plan.table.entries.contains_key(&name);
            let outcome = if gone {
                set_finalizer(&context.client, partition, false).await
            } else {
                status::write(&context, partition, &report).await
            };
            written = outcome.and(written);
        }
        written?;
        let now = Instant::now();
        let settled = plan.outcomes.values().all(|outcome| outcome.waits.is_empty());
        Ok(Ok(match () {
            () if updated => now,
            () if early => self.reader.next_list_read().min(now + INTERVAL_WHILE_CHANGING),
            () if unused => now + INTERVAL_WHILE_UNUSED,
            () if settled || snapshot.is_err() => now + INTERVAL,
            () => now + INTERVAL_WHILE_CHANGING,
        }))
    }

    async fn read_slurm(
        &mut self,
        setup: &mut ClusterSetup,
        table: &PartitionTable,
        desired: &[DesiredPartition],
    ) -> Result<SlurmSnapshot, String> {
        setup.site.qos = (!setup.has_accounting).then(BTreeMap::new);
        let rest = setup.rest.as_ref().inspect_err(|_| self.reader.details = None)?;
        let published = table.entries.values().map(|entry| &entry.definition);
        let mut definitions = published.chain(desired.iter().map(|desired| &desired.definition));
        if setup.has_accounting && definitions.any(|definition| !definition.options.qos_names().is_empty()) {
            setup.site.qos = self.reader.qos(rest).await;
        }
        self.reader.read(rest, self.wants_details).await.map_err(|error| error.to_string())
    }

    /// Returns whether Slurm took any.
    async fn update(&mut self, setup: &ClusterSetup, plan: &PartitionPlan) -> bool {
        let Ok(rest) = &setup.rest else { return false };
        self.sent.retain(|(update, at, _)| plan.updates.contains(update) && at.elapsed() < RESEND_AFTER);
        let mut updated = false;
        for update in &plan.updates {
            if self.sent.iter().any(|(sent, ..)| sent == update) {
                continue;
            }
            let rejection = rest.update_partition(update).await.err().map(|error| error.to_string());
            tracing::info!(partition = update.name, state = ?update.state, settings = ?update.settings.keys(), rejection, "Sent a partition update to Slurm.");
            updated |= rejection.is_none();
            self.sent.push((update.clone(), Instant::now(), rejection));
        }
        updated
    }
}

fn not_written(error: KubeError) -> PartitionProblem {
    PartitionReason::NotWritten.problem(format!(
        "The NodeSets that put the partitions into slurm.conf cannot be written: {error}. Check that Slinky's \
         webhook runs, and that the controller may create, patch and delete NodeSets."
    ))
}

/// Returns what the Partitions' status is to say.
async fn take_step(
    context: &Context,
    step: HandoverStep,
    ledger: &mut PartitionLedger,
    node_sets: &OwnNodeSets,
    table: &PartitionTable,
) -> anyhow::Result<PartitionProblem> {
    ledger.write(context, table, Some(&step.file)).await?;
    Ok(node_sets.write(context, &step.node_sets, table).await.map_or_else(not_written, |()| step.status))
}

async fn assign_features(context: &Context, assignments: &BTreeMap<String, NameSet>) {
    let write = |(node, features): (String, NameSet)| async move {
        let features = Some(features).filter(|features| !features.is_empty());
        let patch = json!({"spec": {"assigned": {"partitionFeatures": features}}});
        if let Err(error) = merge::<NodeSetMember>(&context.client, &node, patch).await {
            tracing::warn!(node, %error, "Cannot assign the partition features to a member.");
        }
    };
    futures::stream::iter(assignments.clone()).for_each_concurrent(PARALLEL_WRITES, write).await;
}
