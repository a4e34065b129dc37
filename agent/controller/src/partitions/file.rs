//! The ConfigMap with the included file. It has no owner and is never deleted, since slurmctld does
//! not start without it.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;
use sna_api::Partition;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::names::{COMPONENT_LABEL, PRODUCT};
use sna_api::partition::{FILE, config_map};
use sna_plan::partition::{Entry, Ledger, Names, Refusal, Slurm, feature, feature_of_set};
use sna_slurm::conf::Conf;

use crate::context::Context;

/// An annotation, since Slinky mounts every key and reconfigures Slurm when any changes.
const LEDGER: &str = "slurm-node-agent.io/partitions";

pub struct File {
    name: String,
    stored: Option<ConfigMap>,
}

impl File {
    pub async fn read(context: &Context, controller: &str) -> Result<Self, KubeError> {
        let name = config_map(controller);
        Ok(Self { stored: call_opt(context.api::<ConfigMap>().get(&name)).await?, name })
    }

    fn text(&self) -> Option<&String> {
        self.stored.as_ref()?.data.as_ref()?.get(FILE)
    }

    fn annotation(&self) -> Option<&String> {
        self.stored.as_ref()?.annotations().get(LEDGER)
    }

    pub fn has_ledger(&self) -> bool {
        self.annotation().is_some()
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
            .annotation()
            .map_or_else(copied, |text| serde_json::from_str(text).map_err(|error| error.to_string()));
        ledger.and_then(|ledger| ledger.check().map(|()| ledger)).map_err(|cause| Refusal {
            reason: "FileNotUsable",
            message: format!(
                "The annotation {LEDGER} of the ConfigMap {} cannot be read: {cause}. Nothing is changed until \
                 the controller is upgraded or the annotation is removed.",
                self.name
            ),
        })
    }

    /// Fails if the file has, or had, a partition that we know nothing of. A rewrite would kill its jobs.
    pub fn check_accounted_for(&self, known: &Names, slurm: Option<&Slurm>) -> Result<(), Refusal> {
        let conf = Conf::parse(self.text().map_or("", String::as_str));
        let loaded = slurm.filter(|_| !self.has_ledger()).into_iter().flat_map(|slurm| &slurm.partitions);
        let loaded =
            loaded.filter(|(name, shown)| shown.sets.iter().any(|set| feature_of_set(set) == feature(name)));
        let mut names = conf.all("partitionname").chain(loaded.map(|(name, _)| name.as_str()));
        names.find(|name| !known.contains(*name)).map_or(Ok(()), |stranger| {
            let message = format!(
                "The ConfigMap {} has or had the partition {stranger}, of which there is no record. Nothing is \
                 written until a Partition of that name exists, or slurm.conf defines it.",
                self.name
            );
            Err(Refusal { reason: "FileNotUsable", message })
        })
    }

    /// Fails if the ConfigMap has changed since it was read.
    pub async fn write(&self, context: &Context, ledger: &Ledger) -> anyhow::Result<()> {
        let (text, annotation) = (ledger.render(), serde_json::to_string(ledger)?);
        if self.text() == Some(&text) && self.annotation() == Some(&annotation) {
            return Ok(());
        }
        let map = json!({
            "metadata": {
                "name": self.name,
                "resourceVersion": self.stored.as_ref().and_then(ResourceExt::resource_version),
                "labels": {"app.kubernetes.io/managed-by": PRODUCT, COMPONENT_LABEL: "partitions"},
                "annotations": {LEDGER: annotation},
            },
            "data": {FILE: text},
        });
        let api = context.api::<ConfigMap>();
        match self.stored {
            Some(_) => call(api.patch(&self.name, &PatchParams::default(), &Patch::Merge(map))).await?,
            None => call(api.create(&PostParams::default(), &serde_json::from_value(map)?)).await?,
        };
        tracing::info!(config_map = self.name, "published the partitions");
        Ok(())
    }
}
