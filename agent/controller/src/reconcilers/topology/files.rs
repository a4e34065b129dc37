//! A Controller's configuration files, and the ConfigMap in which we keep topology.yaml.

use std::collections::BTreeSet;

use kube::ResourceExt;
use sna_api::topology::{FILE, config_map};
use sna_plan::topology::{BLOCK, SwitchLayout, TREE};
use sna_slurm::conf::Conf;

use crate::shared::context::Context;
use crate::shared::slinky::Controller;
use crate::shared::slinky::files::{self, ConfigMapKind, ManagedConfigMap};

const KIND: ConfigMapKind =
    ConfigMapKind { file: FILE, component: "topology", annotation: "slurm-node-agent.io/layout" };

pub struct TopologyFiles {
    pub controller: String,
    /// The Controller's `configFileRefs` has our ConfigMap.
    pub referenced: bool,
    pub reconfigures_in_place: bool,
    /// Another of its ConfigMaps with a topology of the site's own.
    pub other_file: Option<String>,
    /// The values of `Topology=` in its files.
    pub named: BTreeSet<String>,
    ours: ManagedConfigMap,
}

impl TopologyFiles {
    pub async fn read(context: &Context, controller: &Controller) -> anyhow::Result<Self> {
        let (name, main) = (config_map(&controller.name_any()), files::main_config_map(controller));
        let (mut other_file, mut named) = (None, BTreeSet::new());
        for other in controller.spec.config_maps().filter(|other| *other != name).chain([main.as_str()]) {
            let texts = files::read(context, other).await?;
            if files::has_topology(&texts) {
                other_file = Some(other.to_owned());
            }
            for (_, text) in texts.iter().filter(|(file, _)| file.ends_with(".conf")) {
                named.extend(Conf::parse(text).anywhere("topology").map(str::to_owned));
            }
        }
        Ok(Self {
            controller: controller.name_any(),
            referenced: controller.spec.mounts(&name),
            reconfigures_in_place: controller.spec.reconfigures_in_place(),
            ours: ManagedConfigMap::read(context, KIND, name).await?,
            other_file,
            named,
        })
    }

    /// Our ConfigMap's.
    pub fn name(&self) -> &str {
        self.ours.name()
    }

    /// One that is lost or unreadable is built up again from Slurm's records.
    pub fn layout(&self) -> SwitchLayout {
        self.ours.annotation().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn is_missing(&self) -> bool {
        self.referenced && !self.ours.exists()
    }

    pub fn names_the_tree(&self) -> bool {
        self.named.contains(TREE) || self.named.contains(BLOCK)
    }

    /// Fails if the ConfigMap has changed since it was read, so that no name in it is lost.
    pub async fn write(
        &mut self,
        context: &Context,
        layout: &SwitchLayout,
        text: String,
    ) -> anyhow::Result<()> {
        if self.ours.text() == Some(&text) && self.layout() == *layout {
            return Ok(());
        }
        self.ours.write(context, &text, &serde_json::to_string(layout)?).await?;
        tracing::info!(config_map = self.name(), "Wrote topology.yaml.");
        Ok(())
    }
}
