//! The file that slurm.conf includes, and the ledger that it is made from.

use kube::ResourceExt;
use sna_api::Partition;
use sna_api::client::KubeError;
use sna_api::partition::{FILE, config_map};
use sna_plan::partition::{Entry, Ledger, Names, Refusal, Slurm, feature, feature_of_set};
use sna_slurm::conf::Conf;

use crate::context::Context;
use crate::slinky::files::{Kind, OwnFile};

const LEDGER: &str = "slurm-node-agent.io/partitions";
const KIND: Kind = Kind { file: FILE, component: "partitions", annotation: LEDGER };

pub struct File {
    stored: OwnFile,
}

impl File {
    pub async fn read(context: &Context, controller: &str) -> Result<Self, KubeError> {
        Ok(Self { stored: OwnFile::read(context, KIND, config_map(controller)).await? })
    }

    pub fn has_ledger(&self) -> bool {
        self.stored.annotation().is_some()
    }

    /// If it was deleted, each Partition's status has a copy of its entry.
    pub fn ledger(&self, partitions: &[Partition]) -> Result<Ledger, Refusal> {
        let copied = || {
            let copy = |partition: &Partition| {
                let definition = partition.status.as_ref()?.published.clone()?;
                Some((partition.name_any(), Entry { definition, ..Entry::default() }))
            };
            let mut ledger = Ledger::default();
            ledger.entries = partitions.iter().filter_map(copy).collect();
            Ok(ledger)
        };
        let ledger = self
            .stored
            .annotation()
            .map_or_else(copied, |text| serde_json::from_str(text).map_err(|error| error.to_string()));
        ledger.and_then(|ledger| ledger.check().map(|()| ledger)).map_err(|cause| Refusal {
            reason: "FileNotUsable",
            message: format!(
                "The annotation {LEDGER} of the ConfigMap {} cannot be read: {cause}. Nothing is changed until \
                 the controller is upgraded or the annotation is removed.",
                self.stored.name()
            ),
        })
    }

    /// Fails if the file has, or had, a partition that we know nothing of. A rewrite would kill its jobs.
    pub fn check_accounted_for(&self, known: &Names, slurm: Option<&Slurm>) -> Result<(), Refusal> {
        let conf = Conf::parse(self.stored.text().unwrap_or_default());
        let loaded = slurm.filter(|_| !self.has_ledger()).into_iter().flat_map(|slurm| &slurm.partitions);
        let loaded =
            loaded.filter(|(name, shown)| shown.sets.iter().any(|set| feature_of_set(set) == feature(name)));
        let mut names = conf.all("partitionname").chain(loaded.map(|(name, _)| name.as_str()));
        names.find(|name| !known.contains(*name)).map_or(Ok(()), |stranger| {
            let message = format!(
                "The ConfigMap {} has or had the partition {stranger}, of which there is no record. Nothing is \
                 written until a Partition of that name exists, or slurm.conf defines it.",
                self.stored.name()
            );
            Err(Refusal { reason: "FileNotUsable", message })
        })
    }

    /// Fails if the ConfigMap has changed since it was read.
    pub async fn write(&mut self, context: &Context, ledger: &Ledger) -> anyhow::Result<()> {
        let (text, annotation) = (ledger.render(), serde_json::to_string(ledger)?);
        if self.stored.text() == Some(&text) && self.stored.annotation() == Some(&annotation) {
            return Ok(());
        }
        self.stored.write(context, &text, &annotation).await?;
        tracing::info!(config_map = self.stored.name(), "published the partitions");
        Ok(())
    }
}
