//! The ConfigMap that records what we have published, and has the file that slurm.conf may still include.

use kube::ResourceExt;
use sna_api::Partition;
use sna_api::client::KubeError;
use sna_api::partition::{FILE, config_map};
use sna_plan::partition::{EMPTIED_FILE, PartitionProblem, PartitionReason, PartitionTable, TableEntry};

use crate::shared::context::Context;
use crate::shared::slinky::files::{ConfigMapKind, ManagedConfigMap};

const TABLE_ANNOTATION: &str = "slurm-node-agent.io/partitions";
const KIND: ConfigMapKind =
    ConfigMapKind { file: FILE, component: "partitions", annotation: TABLE_ANNOTATION };

pub struct PartitionLedger(ManagedConfigMap);

impl PartitionLedger {
    pub async fn read(context: &Context, controller: &str) -> Result<Self, KubeError> {
        Ok(Self(ManagedConfigMap::read(context, KIND, config_map(controller)).await?))
    }

    pub fn file(&self) -> Option<&str> {
        self.0.text()
    }

    /// It has a table, and no file that is yet to be emptied.
    pub fn is_settled(&self) -> bool {
        self.0.annotation().is_some() && self.file().is_none_or(|file| file == EMPTIED_FILE)
    }

    /// If it was deleted, each Partition's status has a copy of its entry. So has each of our NodeSets, and
    /// `carried` are those: a partition is never removed because the ledger does not know it.
    pub fn table(
        &self,
        partitions: &[Partition],
        carried: Result<Vec<(String, TableEntry)>, String>,
    ) -> Result<PartitionTable, PartitionProblem> {
        let unusable = |message| PartitionReason::FileNotUsable.problem(message);
        let carried = carried.map_err(unusable)?;
        let copy = |partition: &Partition| {
            let definition = partition.status.as_ref()?.published.clone()?;
            Some((partition.name_any(), TableEntry { definition, ..TableEntry::default() }))
        };
        let copies = partitions.iter().filter(|_| self.0.annotation().is_none()).filter_map(copy);
        let parse = |text| serde_json::from_str(text).map_err(|error| error.to_string());
        let table = self.0.annotation().map_or_else(|| Ok(PartitionTable::default()), parse);
        let table = table.and_then(|mut table| {
            for (name, entry) in carried.into_iter().chain(copies) {
                table.entries.entry(name).or_insert(entry);
            }
            table.check().map(|()| table)
        });
        table.map_err(|cause| {
            unusable(format!(
                "The annotation {TABLE_ANNOTATION} of the ConfigMap {} cannot be read: {cause}. No \
                 partition is changed until you upgrade the controller or remove the annotation.",
                self.0.name()
            ))
        })
    }

    /// Fails if the ConfigMap has changed since it was read.
    pub async fn write(
        &mut self,
        context: &Context,
        table: &PartitionTable,
        file: Option<&str>,
    ) -> anyhow::Result<()> {
        let annotation = serde_json::to_string(table)?;
        if self.file() == file && self.0.annotation() == Some(&annotation) {
            return Ok(());
        }
        self.0.write(context, file, &annotation).await
    }
}
