//! Pods, with only what the controller reads or sets. Kubernetes' whole type is large, in the binary and in a list.

use k8s_openapi::api::core::v1;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = v1::Pod)]
pub struct Pod {
    pub metadata: ObjectMeta,
    pub spec: PodPlacement,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodPlacement {
    pub host_network: bool,
    pub hostname: Option<String>,
    pub node_name: Option<String>,
}

/// A pod, with only the Secrets and ConfigMaps that it mounts.
#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = v1::Pod)]
pub struct PodMounts {
    pub metadata: ObjectMeta,
    spec: PodVolumes,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodVolumes {
    volumes: Vec<VolumeSource>,
}

/// A volume, or one source of a projected volume.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct VolumeSource {
    config_map: SourceName,
    secret: SourceName,
    projected: ProjectedSources,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct SourceName {
    #[serde(alias = "secretName")]
    name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ProjectedSources {
    sources: Vec<VolumeSource>,
}

impl PodMounts {
    pub fn has_secret(&self, name: &str) -> bool {
        self.sources().any(|source| source.secret.name == name)
    }

    pub fn config_maps(&self) -> impl Iterator<Item = &str> {
        self.sources().map(|source| source.config_map.name.as_str()).filter(|name| !name.is_empty())
    }

    fn sources(&self) -> impl Iterator<Item = &VolumeSource> {
        let volumes = &self.spec.volumes;
        let projected = volumes.iter().flat_map(|volume| &volume.projected.sources);
        volumes.iter().chain(projected)
    }
}

/// A pod to create. Its spec is passed on as the template has it.
#[derive(Resource, Clone, Debug, Default, Deserialize, Serialize)]
#[resource(inherit = v1::Pod)]
#[serde(default)]
pub struct NewPod {
    pub metadata: ObjectMeta,
    pub spec: serde_json::Map<String, serde_json::Value>,
}

#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = v1::PodTemplate)]
pub struct PodTemplate {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub template: NewPod,
}
