//! Slinky's objects, by which the Partitions' specs are judged.

use kube::{Client, ResourceExt};
use sna_api::Partition;
use sna_api::client::KubeError;

use crate::shared::slinky::SlinkyObjects;

/// The objects must be read after the specs. Older ones could lack a NodeSet or a label that a spec names, or
/// still have one that is gone.
pub struct Basis {
    pub objects: SlinkyObjects,
    specs: Vec<SpecVersion>,
}

/// A Partition's uid and generation.
type SpecVersion = (Option<String>, Option<i64>);

fn spec_version(partition: &Partition) -> SpecVersion {
    (partition.uid(), partition.metadata.generation)
}

impl Basis {
    pub async fn read(client: &Client, partitions: &[Partition]) -> Result<Self, KubeError> {
        let specs = partitions.iter().map(spec_version).collect();
        Ok(Self { objects: SlinkyObjects::read(client).await?, specs })
    }

    pub fn is_older_than(&self, partitions: &[Partition]) -> bool {
        partitions.iter().any(|partition| !self.specs.contains(&spec_version(partition)))
    }
}
