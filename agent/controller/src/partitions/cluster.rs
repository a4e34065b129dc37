//! The loop for one Slurm cluster: read, decide, store the file, then act.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Patch, PatchParams};
use kube::{CustomResourceExt, ResourceExt};
use serde_json::json;
use sna_api::client::call_opt;
use sna_api::{NodeSetMember, Partition};
use sna_plan::partition::{Facts, Ledger, Names, Outcome, Plan, Refusal, Update, Wish, decide};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::file::File;
use super::reading::{Reader, View};
use super::site::{self, Setup};
use super::status::{self, Report};
use super::{finalizer, wishes};
use crate::context::{Context, PARALLEL_WRITES};
use crate::election::Scope;
use crate::slinky::Release;

const INTERVAL: Duration = Duration::from_secs(2);
const INTERVAL_WHILE_UNUSED: Duration = Duration::from_secs(60);
/// While a step is under way.
const BRISK: Duration = Duration::from_secs(1);
/// An update that Slurm refused, or that had no effect, is not sent again sooner.
const REPEAT: Duration = Duration::from_secs(5);
/// A job may keep a step waiting for days.
const MOST_PATIENCE: Duration = Duration::from_secs(30);
const LOST_FILE_PATIENCE: Duration = Duration::from_secs(60);

struct Cluster {
    context: Arc<Context>,
    name: String,
    release: Arc<Release>,
    reader: Reader,
    wants_details: bool,
    /// The last plan's outcomes, and since when they have been so.
    outcomes: (BTreeMap<String, Outcome>, Instant),
    /// When Slurm last answered, or this replica began to lead.
    last_read: Instant,
    /// Why nothing could be decided in the last turn. There may be no Partition to say so.
    stalled: Option<Refusal>,
    /// The updates of the last plan, when each was sent, and Slurm's objection.
    sent: Vec<(Update, Instant, Option<String>)>,
}

pub async fn follow(context: Arc<Context>, name: String, mut releases: watch::Receiver<Arc<Release>>) {
    let release = releases.borrow_and_update().clone();
    let mut cluster = Cluster {
        context,
        name,
        release,
        reader: Reader::default(),
        wants_details: false,
        outcomes: (BTreeMap::new(), Instant::now()),
        last_read: Instant::now(),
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
        let scope = if cluster.exists() { Scope::Cluster(cluster.name.clone()) } else { Scope::Namespace };
        let outcome = led.run(&scope, cluster.turn(&mut setup)).await.unwrap_or_else(|| {
            // Another leader may change anything meanwhile.
            (setup, cluster.reader, cluster.wants_details) = (None, Reader::default(), false);
            cluster.last_read = Instant::now();
            Ok(Instant::now() + INTERVAL)
        });
        let due = outcome.unwrap_or_else(|error| {
            tracing::warn!(
                controller = cluster.name,
                error = format!("{error:#}"),
                "partitions were not reconciled"
            );
            Instant::now() + BRISK
        });
        match timeout_at(due, releases.changed()).await {
            Ok(Ok(())) => (cluster.release, setup) = (releases.borrow_and_update().clone(), None),
            Ok(Err(_)) => return,
            Err(_) => sleep(Duration::from_millis(20)).await,
        }
    }
}

impl Cluster {
    fn exists(&self) -> bool {
        self.release.controller(&self.name).is_some()
    }

    /// Returns when the next turn is due.
    async fn turn(&mut self, cached: &mut Option<Setup>) -> anyhow::Result<Instant> {
        let context = self.context.clone();
        let mut partitions = self.partitions().await?;
        let setup = match cached.take() {
            Some(setup) => Ok(setup),
            None => site::read(&context, &self.release, &self.name).await?,
        };
        let outcome = match setup {
            Ok(setup) => self.tend(cached.insert(setup), &mut partitions).await?,
            Err(refusal) => Err(refusal),
        };
        let before = std::mem::replace(&mut self.stalled, outcome.clone().err());
        if let Some(refusal) = self.stalled.as_ref().filter(|_| before != self.stalled) {
            tracing::warn!(controller = self.name, "{}", sna_plan::one_line(&refusal.message, 700));
        }
        let refusal = match outcome {
            Ok(due) => return Ok(due),
            Err(refusal) => refusal,
        };
        for partition in &mut partitions {
            let published = partition.status.as_ref().is_some_and(|status| status.published.is_some());
            if partition.metadata.deletion_timestamp.is_some() && !(self.exists() && published) {
                finalizer::set(&context.client, partition, false).await?;
            } else {
                status::write_stalled(&context, partition, &refusal).await?;
            }
        }
        Ok(Instant::now() + INTERVAL)
    }

    /// The cluster's Partitions, less those that go with their CRD or namespace: nobody has asked
    /// for their partitions to close.
    async fn partitions(&self) -> anyhow::Result<Vec<Partition>> {
        let mut partitions = super::list(&self.context.client).await?;
        partitions.retain(|partition| wishes::controller_of(partition, &self.release) == self.name);
        let deleted = |partition: &Partition| partition.metadata.deletion_timestamp.is_some();
        if partitions.iter().any(deleted) && self.context.standing(Partition::crd_name()).await?.is_none() {
            for mut partition in partitions.extract_if(.., |partition| deleted(partition)).collect::<Vec<_>>()
            {
                finalizer::set(&self.context.client, &mut partition, false).await?;
            }
        }
        Ok(partitions)
    }

    async fn tend(
        &mut self,
        setup: &mut Setup,
        partitions: &mut [Partition],
    ) -> anyhow::Result<Result<Instant, Refusal>> {
        let context = self.context.clone();
        for partition in
            partitions.iter_mut().filter(|partition| partition.metadata.deletion_timestamp.is_none())
        {
            finalizer::set(&context.client, partition, true).await?;
        }
        let mut file = File::read(&context, &self.name).await?;
        let old = match file.ledger(partitions) {
            Ok(ledger) => ledger,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let members = wishes::members(&context, &self.release, &self.name);
        let hosts = wishes::hosts(&members);
        let wishes: Vec<Wish> = partitions
            .iter()
            .map(|partition| wishes::wish(partition, &self.release, &self.name, &members))
            .collect();
        let unused = file.has_ledger()
            && wishes.is_empty()
            && old.entries.is_empty()
            && hosts.values().all(|host| host.ordered.is_empty());
        let view = if unused { Err(String::new()) } else { self.read_slurm(setup, &old, &wishes).await };

        let slurm = view.as_ref().ok().map(|view| &view.slurm);
        if slurm.is_some() {
            self.last_read = Instant::now();
        } else if !file.has_ledger()
            && setup.site.includes > 0
            && let Some(refusal) = self.doubt_about_lost_file()
        {
            return Ok(Err(refusal));
        }
        let details = self.reader.details.as_ref();
        let plan = decide(&old, &Facts { wishes: &wishes, site: &setup.site, hosts: &hosts, slurm, details });
        let known = old.entries.keys().chain(plan.ledger.entries.keys()).chain(&setup.site.partitions);
        if let Err(refusal) = file.check_accounted_for(&known.cloned().collect(), slurm) {
            self.wants_details = plan.wants_details;
            return Ok(Err(refusal));
        }
        if self.outcomes.0 != plan.outcomes {
            self.outcomes = (plan.outcomes.clone(), Instant::now());
        }
        self.reader.patience = (self.outcomes.1.elapsed() / 4).min(MOST_PATIENCE);
        file.write(&context, &plan.ledger).await?;
        let updated = self.update(setup, &plan).await;
        order(&context, &plan.orders).await;

        // A status from before the long lists were read would be replaced a moment later.
        let early = plan.wants_details && !self.wants_details && view.is_ok();
        self.wants_details = plan.wants_details;
        let mut written = Ok(());
        for partition in partitions.iter_mut().filter(|_| !early) {
            let name = partition.name_any();
            let objection = self
                .sent
                .iter()
                .filter(|(update, ..)| update.name == name)
                .find_map(|sent| sent.2.as_deref());
            let report =
                Report { controller: &self.name, plan: &plan, view: &view, gaps: &setup.gaps, objection };
            let gone =
                partition.metadata.deletion_timestamp.is_some() && !plan.ledger.entries.contains_key(&name);
            let outcome = if gone {
                finalizer::set(&context.client, partition, false).await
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
            () if early => self.reader.rested().min(now + BRISK),
            () if unused => now + INTERVAL_WHILE_UNUSED,
            () if settled || view.is_err() => now + INTERVAL,
            () => now + BRISK,
        }))
    }

    /// Only Slurm can tell of a partition that a lost file had and no Partition has. But slurmctld may
    /// be down for want of that very file, so it is not waited for long unless it has told of one.
    fn doubt_about_lost_file(&self) -> Option<Refusal> {
        let message = "The partitions' file has no record of its own, and Slurm cannot be asked what it had.";
        let unknown = || Refusal { reason: "SlurmUnknown", message: message.to_owned() };
        let known = self.stalled.clone().filter(|refusal| refusal.reason == "FileNotUsable");
        known.or_else(|| (self.last_read.elapsed() < LOST_FILE_PATIENCE).then(unknown))
    }

    async fn read_slurm(
        &mut self,
        setup: &mut Setup,
        ledger: &Ledger,
        wishes: &[Wish],
    ) -> Result<View, String> {
        setup.site.qos = (!setup.has_accounting).then(BTreeMap::new);
        let rest = setup.rest.as_ref().inspect_err(|_| self.reader.details = None)?;
        let published = ledger.entries.values().map(|entry| &entry.definition);
        let mut definitions = published.chain(wishes.iter().map(|wish| &wish.definition));
        if setup.has_accounting && definitions.any(|definition| !definition.options.qos_names().is_empty()) {
            setup.site.qos = self.reader.qos(rest).await;
        }
        self.reader.read(rest, self.wants_details).await.map_err(|error| error.to_string())
    }

    /// Returns whether Slurm took any.
    async fn update(&mut self, setup: &Setup, plan: &Plan) -> bool {
        let Ok(rest) = &setup.rest else { return false };
        self.sent.retain(|(update, at, _)| plan.updates.contains(update) && at.elapsed() < REPEAT);
        let mut updated = false;
        for update in &plan.updates {
            if self.sent.iter().any(|(sent, ..)| sent == update) {
                continue;
            }
            let objection = rest.update_partition(update).await.err().map(|error| error.to_string());
            tracing::info!(partition = update.name, state = ?update.state, settings = ?update.settings.keys(), objection, "sent an update");
            updated |= objection.is_none();
            self.sent.push((update.clone(), Instant::now(), objection));
        }
        updated
    }
}

async fn order(context: &Context, orders: &BTreeMap<String, Names>) {
    let api = &context.api::<NodeSetMember>();
    let orders: Vec<_> = orders.clone().into_iter().collect();
    let writes =
        futures::stream::iter(orders).for_each_concurrent(PARALLEL_WRITES, |(node, features)| async move {
            let features = Some(features).filter(|features| !features.is_empty());
            let patch = Patch::Merge(json!({"spec": {"assigned": {"partitionFeatures": features}}}));
            if let Err(error) = call_opt(api.patch(&node, &PatchParams::default(), &patch)).await {
                tracing::warn!(node, %error, "the partition features were not ordered");
            }
        });
    writes.await;
}
