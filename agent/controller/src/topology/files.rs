//! A Controller's configuration files, and the ConfigMap in which we keep topology.yaml.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;
use sna_api::client::{call, call_opt};
use sna_api::names::{COMPONENT_LABEL, PRODUCT};
use sna_api::topology::{FILE, config_map};
use sna_plan::topology::{BLOCK, Layout, TREE};
use sna_slurm::conf::Conf;

use crate::context::Context;
use crate::slinky::Controller;

/// Not a second key, which would be a file in /etc/slurm.
const LAYOUT_ANNOTATION: &str = "slurm-node-agent.io/layout";

pub struct Files {
    pub controller: String,
    pub name: String,
    /// The Controller's `configFileRefs` has our ConfigMap.
    pub referenced: bool,
    pub reconfigures_in_place: bool,
    /// Another of its ConfigMaps with a topology of the site's own.
    pub rival: Option<String>,
    /// The values of `Topology=` in its files.
    pub named: BTreeSet<String>,
    ours: Option<ConfigMap>,
}

impl Files {
    pub async fn read(context: &Context, controller: &Controller) -> anyhow::Result<Self> {
        let (api, name) = (context.api::<ConfigMap>(), config_map(&controller.name_any()));
        let references = || controller.spec.config_file_refs.iter().map(|reference| &reference.name);
        let (mut rival, mut named) = (None, BTreeSet::new());
        let main = format!("{}-config", controller.name_any());
        for other in references().filter(|other| **other != name).chain([&main]) {
            let files = call_opt(api.get(other)).await?.and_then(|map| map.data).unwrap_or_default();
            if files.contains_key(FILE) || files.contains_key("topology.conf") {
                rival = Some(other.clone());
            }
            for (_, text) in files.iter().filter(|(file, _)| file.ends_with(".conf")) {
                named.extend(Conf::parse(text).anywhere("topology").map(str::to_owned));
            }
        }
        Ok(Self {
            controller: controller.name_any(),
            referenced: references().any(|reference| *reference == name),
            reconfigures_in_place: controller.spec.inplace_reconfigure != Some(false),
            ours: call_opt(api.get(&name)).await?,
            name,
            rival,
            named,
        })
    }

    /// One that is lost or unreadable is built up again from Slurm's records.
    pub fn layout(&self) -> Layout {
        let text = self.ours.as_ref().and_then(|map| map.annotations().get(LAYOUT_ANNOTATION));
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn is_missed(&self) -> bool {
        self.referenced && self.ours.is_none()
    }

    pub fn names_the_tree(&self) -> bool {
        self.named.contains(TREE) || self.named.contains(BLOCK)
    }

    /// Fails if the ConfigMap has changed since it was read, so that no name in it is lost.
    pub async fn write(&mut self, context: &Context, layout: &Layout, text: String) -> anyhow::Result<()> {
        let written = self.ours.as_ref().and_then(|map| map.data.as_ref()?.get(FILE));
        if written == Some(&text) && self.layout() == *layout {
            return Ok(());
        }
        // It has no owner: slurmctld needs it after the pool and the controller have gone.
        let map = json!({
            "metadata": {
                "name": self.name,
                "resourceVersion": self.ours.as_ref().and_then(ConfigMap::resource_version),
                "labels": {"app.kubernetes.io/managed-by": PRODUCT, COMPONENT_LABEL: "topology"},
                "annotations": {LAYOUT_ANNOTATION: serde_json::to_string(layout)?},
            },
            "data": {FILE: text},
        });
        let api = context.api::<ConfigMap>();
        self.ours = Some(match self.ours {
            Some(_) => call(api.patch(&self.name, &PatchParams::default(), &Patch::Merge(map))).await?,
            None => call(api.create(&PostParams::default(), &serde_json::from_value(map)?)).await?,
        });
        tracing::info!(config_map = self.name, "wrote topology.yaml");
        Ok(())
    }
}
