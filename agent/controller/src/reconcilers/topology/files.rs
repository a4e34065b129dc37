//! A Controller's configuration files, and our topology.yaml among them.
//!
//! The original is in a ConfigMap of ours. slurmctld gets a copy, as a key of the ConfigMap that Slinky's
//! chart makes. Helm leaves a key alone that it did not write, and we put the copy back if it goes.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::PostParams;
use serde_json::json;
use sna_api::client::call;
use sna_api::names::MANAGER_LABEL;
use sna_api::topology::{FILE, chart_config_map, config_map};
use sna_plan::topology::{BLOCK, SwitchLayout, TREE};
use sna_slurm::conf::Conf;

use crate::shared::context::Context;
use crate::shared::slinky::Controller;
use crate::shared::slinky::files::{self, ConfigMapKind, ManagedConfigMap};

const KIND: ConfigMapKind =
    ConfigMapKind { file: FILE, component: "topology", annotation: "slurm-node-agent.io/layout" };

pub struct TopologyFiles {
    pub controller: String,
    /// slurmctld mounts the original, or the ConfigMap for the copy.
    pub referenced: bool,
    pub reconfigures_in_place: bool,
    /// One of its ConfigMaps with a topology of the site's own.
    pub other_file: Option<String>,
    /// The values of `Topology=` in its files.
    pub named: BTreeSet<String>,
    original: ManagedConfigMap,
    chart_name: String,
    chart: Option<ConfigMap>,
    /// The Controller's `configFileRefs` has been patched to name our own ConfigMap.
    mounts_original: bool,
    /// The chart's ConfigMap as Helm would adopt it, if the chart has not made it yet and should.
    adoptable: Option<ConfigMap>,
}

impl TopologyFiles {
    pub async fn read(context: &Context, controller: &Controller) -> anyhow::Result<Self> {
        let (name, main) = (config_map(&controller.name_any()), files::main_config_map(controller));
        let chart_name = chart_config_map(&controller.name_any());
        // First, so that a write fails if a file of the site's own turns up after the check below.
        let chart = context.get::<ConfigMap>(&chart_name).await?;
        let (mut other_file, mut named) = (None, BTreeSet::new());
        for other in controller.spec.config_maps().filter(|other| *other != name).chain([main.as_str()]) {
            let texts = files::read(context, other).await?;
            if files::has_other_topology(&texts) {
                other_file = Some(other.to_owned());
            }
            for (_, text) in texts.iter().filter(|(file, _)| file.ends_with(".conf")) {
                named.extend(Conf::parse(text).anywhere("topology").map(str::to_owned));
            }
        }
        let (mounts_original, mounts_chart) =
            (controller.spec.mounts(&name), controller.spec.mounts(&chart_name));
        Ok(Self {
            controller: controller.name_any(),
            referenced: mounts_original || mounts_chart && chart.is_some(),
            reconfigures_in_place: controller.spec.reconfigures_in_place(),
            original: ManagedConfigMap::read(context, KIND, name).await?,
            // The upgrade that makes it drops the patch, so the copy must be there before. One that slurmctld
            // mounts is never made again: it would lack the site's own files.
            adoptable: (mounts_original && !mounts_chart).then(|| adoptable(controller, &chart_name)),
            chart_name,
            chart,
            mounts_original,
            other_file,
            named,
        })
    }

    /// Of the ConfigMap that has the copy.
    pub fn name(&self) -> &str {
        &self.chart_name
    }

    /// One that is lost or unreadable is built up again from Slurm's records.
    pub fn layout(&self) -> SwitchLayout {
        self.original.annotation().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// There is no original, and slurmctld has no copy either or needs the original itself.
    pub fn is_missing(&self) -> bool {
        self.referenced && !self.original.exists() && (self.mounts_original || self.copy().is_none())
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
        if self.original.text() == Some(&text) && self.layout() == *layout {
            return Ok(());
        }
        self.original.write(context, Some(&text), &serde_json::to_string(layout)?).await
    }

    /// Brings the copy up to date. `may_add` is whether to make one where slurmctld has had none.
    pub async fn copy_to_chart(&mut self, context: &Context, may_add: bool) -> anyhow::Result<()> {
        let Some(text) = self.original.text().filter(|text| self.copy() != Some(text)) else { return Ok(()) };
        let is_in_use = may_add || self.mounts_original || self.copy().is_some();
        if !self.referenced || self.other_file.is_some() || !is_in_use {
            return Ok(());
        }
        let data = Some([(FILE.to_owned(), text.to_owned())].into());
        self.chart = match (&self.chart, self.adoptable.clone()) {
            (Some(map), _) => {
                let patch = json!({"metadata": {"resourceVersion": map.resource_version()}, "data": data});
                context.patch(map, patch).await?
            }
            (None, Some(map)) => {
                Some(call(context.api().create(&PostParams::default(), &ConfigMap { data, ..map })).await?)
            }
            (None, None) => return Ok(()),
        };
        tracing::info!(config_map = self.chart_name, "Wrote topology.yaml.");
        Ok(())
    }

    fn copy(&self) -> Option<&str> {
        self.chart.as_ref()?.data.as_ref()?.get(FILE).map(String::as_str)
    }
}

/// Helm takes over an object that is marked as its release's.
fn adoptable(controller: &Controller, name: &str) -> ConfigMap {
    let mut map = ConfigMap::default();
    map.metadata.name = Some(name.to_owned());
    let (mut labels, mut annotations) = (controller.labels().clone(), controller.annotations().clone());
    labels.retain(|key, _| key == MANAGER_LABEL);
    annotations.retain(|key, _| key.starts_with("meta.helm.sh/"));
    (map.metadata.labels, map.metadata.annotations) = (Some(labels), Some(annotations));
    map
}
