//! The file that slurm.conf includes, and the table that it is made from.

use kube::ResourceExt;
use sna_api::Partition;
use sna_api::client::KubeError;
use sna_api::partition::{FILE, config_map};
use sna_plan::partition::{
    NameSet, ObservedSlurm, PartitionProblem, PartitionReason, PartitionTable, TableEntry, feature,
    feature_of_set,
};
use sna_slurm::conf::Conf;

use crate::shared::context::Context;
use crate::shared::slinky::files::{ConfigMapKind, ManagedConfigMap};

const TABLE_ANNOTATION: &str = "slurm-node-agent.io/partitions";
const KIND: ConfigMapKind =
    ConfigMapKind { file: FILE, component: "partitions", annotation: TABLE_ANNOTATION };

pub struct PartitionConfigMap(ManagedConfigMap);

impl PartitionConfigMap {
    pub async fn read(context: &Context, controller: &str) -> Result<Self, KubeError> {
        Ok(Self(ManagedConfigMap::read(context, KIND, config_map(controller)).await?))
    }

    pub fn has_table(&self) -> bool {
        self.0.annotation().is_some()
    }

    /// If it was deleted, each Partition's status has a copy of its entry.
    pub fn table(&self, partitions: &[Partition]) -> Result<PartitionTable, PartitionProblem> {
        let copied = || {
            let copy = |partition: &Partition| {
                let definition = partition.status.as_ref()?.published.clone()?;
                Some((partition.name_any(), TableEntry { definition, ..TableEntry::default() }))
            };
            let mut table = PartitionTable::default();
            table.entries = partitions.iter().filter_map(copy).collect();
            Ok(table)
        };
        let parse = |text| serde_json::from_str(text).map_err(|error| error.to_string());
        let table = self.0.annotation().map_or_else(copied, parse);
        table.and_then(|table| table.check().map(|()| table)).map_err(|cause| PartitionProblem {
            reason: PartitionReason::FileNotUsable,
            message: format!(
                "The annotation {TABLE_ANNOTATION} of the ConfigMap {} cannot be read: {cause}. No \
                 partition is changed until you upgrade the controller or remove the annotation.",
                self.0.name()
            ),
        })
    }

    /// Fails if the file has, or had, a partition that we know nothing of. A rewrite would kill its jobs.
    pub fn check_accounted_for(
        &self,
        known: &NameSet,
        slurm: Option<&ObservedSlurm>,
    ) -> Result<(), PartitionProblem> {
        let conf = Conf::parse(self.0.text().unwrap_or_default());
        let loaded = slurm.filter(|_| !self.has_table()).into_iter().flat_map(|slurm| &slurm.partitions);
        let loaded = loaded
            .filter(|(name, observed)| observed.sets.iter().any(|set| feature_of_set(set) == feature(name)));
        let mut names = conf.all("partitionname").chain(loaded.map(|(name, _)| name.as_str()));
        names.find(|name| !known.contains(*name)).map_or(Ok(()), |unknown| {
            let message = format!(
                "The ConfigMap {} has or had the partition {unknown}, which no Partition accounts for. \
                 Rewriting the file would kill that partition's jobs, so nothing is written. Create a \
                 Partition of that name, or define the partition in slurm.conf.",
                self.0.name()
            );
            Err(PartitionProblem { reason: PartitionReason::FileNotUsable, message })
        })
    }

    /// Fails if the ConfigMap has changed since it was read.
    pub async fn write(&mut self, context: &Context, table: &PartitionTable) -> anyhow::Result<()> {
        let (text, annotation) = (table.render(), serde_json::to_string(table)?);
        if self.0.text() == Some(&text) && self.0.annotation() == Some(&annotation) {
            return Ok(());
        }
        self.0.write(context, &text, &annotation).await?;
        tracing::info!(config_map = self.0.name(), "Published the partitions' file.");
        Ok(())
    }
}
