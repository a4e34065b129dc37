//! The ConfigMaps that Slinky mounts as slurmctld's configuration files.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::json;
use sna_api::client::{KubeError, call};
use sna_api::names::{COMPONENT_LABEL, MANAGER_LABEL, PRODUCT};
use sna_api::topology;

use super::Controller;
use crate::shared::context::Context;

/// By file name.
pub type ConfigTexts = BTreeMap<String, String>;

/// The ConfigMap in which Slinky's operator keeps slurm.conf.
pub fn main_config_map(controller: &Controller) -> String {
    format!("{}-config", controller.name_any())
}

pub fn no_slurm_conf(controller: &Controller) -> String {
    let name = main_config_map(controller);
    format!("The ConfigMap {name} has no slurm.conf. Check that Slinky's operator runs.")
}

/// Empty if the ConfigMap is missing.
pub async fn read(context: &Context, config_map: &str) -> Result<ConfigTexts, KubeError> {
    Ok(context.get::<ConfigMap>(config_map).await?.and_then(|map| map.data).unwrap_or_default())
}

pub fn has_topology(texts: &ConfigTexts) -> bool {
    texts.contains_key(topology::FILE) || texts.contains_key("topology.conf")
}

/// Whether these have a topology that the site has written.
pub fn has_other_topology(texts: &ConfigTexts) -> bool {
    texts.get(topology::FILE).is_some_and(|text| !topology::is_ours(text))
        || texts.contains_key("topology.conf")
}

/// A kind of file that we publish.
pub struct ConfigMapKind {
    pub file: &'static str,
    pub component: &'static str,
    /// Holds what we have published.
    pub annotation: &'static str,
}

/// A ConfigMap of ours. It has no owner and is never deleted, since a Controller may still mount it.
pub struct ManagedConfigMap {
    kind: ConfigMapKind,
    name: String,
    stored: Option<ConfigMap>,
}

impl ManagedConfigMap {
    pub async fn read(context: &Context, kind: ConfigMapKind, name: String) -> Result<Self, KubeError> {
        Ok(Self { stored: context.get::<ConfigMap>(&name).await?, kind, name })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn exists(&self) -> bool {
        self.stored.is_some()
    }

    pub fn text(&self) -> Option<&str> {
        self.stored.as_ref()?.data.as_ref()?.get(self.kind.file).map(String::as_str)
    }

    pub fn annotation(&self) -> Option<&str> {
        self.stored.as_ref()?.annotations().get(self.kind.annotation).map(String::as_str)
    }

    /// Fails if the ConfigMap has changed since it was read, so that nothing in it is lost.
    pub async fn write(
        &mut self,
        context: &Context,
        text: Option<&str>,
        annotation: &str,
    ) -> anyhow::Result<()> {
        let map = json!({
            "metadata": {
                "name": self.name,
                "resourceVersion": self.stored.as_ref().and_then(ResourceExt::resource_version),
                "labels": {MANAGER_LABEL: PRODUCT, COMPONENT_LABEL: self.kind.component},
                "annotations": {self.kind.annotation: annotation},
            },
            "data": BTreeMap::from_iter(text.map(|text| (self.kind.file, text))),
        });
        let api = context.api::<ConfigMap>();
        self.stored = Some(match self.stored {
            Some(_) => call(api.patch(&self.name, &PatchParams::default(), &Patch::Merge(map))).await?,
            None => call(api.create(&PostParams::default(), &serde_json::from_value(map)?)).await?,
        });
        Ok(())
    }
}
