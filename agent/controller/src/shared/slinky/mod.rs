//! The fields that we read from Slinky's objects, 1.0 to 1.3.

pub mod files;
pub mod service;

use kube::api::{ApiResource, GroupVersionKind, ListParams, NotUsed, Object};
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sna_api::bundle::RestRoute;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::names::{MANAGER_LABEL, PRODUCT};

use self::service::ServiceValues;
use crate::shared::pods::Pod;

pub type NodeSet = Object<NodeSetSpec, NotUsed>;
pub type Controller = Object<ControllerSpec, NotUsed>;
pub type SlinkyRestApi = Object<RestApiSpec, NotUsed>;
pub type LoginSet = Object<LoginSetSpec, NotUsed>;
pub type Accounting = Object<AccountingSpec, NotUsed>;

// Each kind, with its plural.
pub const NODE_SET: (&str, &str) = ("NodeSet", "nodesets");
pub const CONTROLLER: (&str, &str) = ("Controller", "controllers");
pub const REST_API: (&str, &str) = ("RestApi", "restapis");
const ACCOUNTING: (&str, &str) = ("Accounting", "accountings");
const LOGIN_SET: (&str, &str) = ("LoginSet", "loginsets");
/// The kinds whose changes can change a bundle.
pub const KINDS: [(&str, &str); 4] = [NODE_SET, CONTROLLER, REST_API, ACCOUNTING];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SlinkyReference {
    pub name: String,
    /// Only Slinky 1.0.0 and 1.1.0 have it.
    pub namespace: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct KeyReference {
    pub name: String,
    pub key: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeSetSpec {
    pub controller_ref: SlinkyReference,
    pub extra_conf: String,
    replicas: Option<i64>,
    scaling_mode: String,
    template: PodTemplateFields,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct PodTemplateFields {
    spec: PodSpecFields,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PodSpecFields {
    host_network: bool,
    hostname: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ControllerSpec {
    pub slurm_key_ref: KeyReference,
    jwt_key_ref: Option<KeyReference>,
    jwt_hs256_key_ref: KeyReference,
    pub external: bool,
    pub external_config: ExternalConfig,
    config_file_refs: Vec<SlinkyReference>,
    /// Absent before Slinky 1.2, which always reconfigures in place.
    inplace_reconfigure: Option<bool>,
    pub accounting_ref: Option<SlinkyReference>,
    pub service: ServiceValues,
    pub slurmctld: ContainerImage,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ContainerImage {
    pub image: String,
}

impl ControllerSpec {
    /// The names in `configFileRefs`.
    pub fn config_maps(&self) -> impl Iterator<Item = &str> {
        self.config_file_refs.iter().map(|reference| reference.name.as_str())
    }

    pub fn mounts(&self, config_map: &str) -> bool {
        self.config_maps().any(|name| name == config_map)
    }

    pub fn reconfigures_in_place(&self) -> bool {
        self.inplace_reconfigure != Some(false)
    }

    pub fn jwt_key(&self) -> &KeyReference {
        self.jwt_key_ref.as_ref().filter(|key| !key.name.is_empty()).unwrap_or(&self.jwt_hs256_key_ref)
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ExternalConfig {
    pub host: String,
    /// Slinky does not bound it, and one bad value must not hide every Controller.
    pub port: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RestApiSpec {
    pub controller_ref: SlinkyReference,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AccountingSpec {
    pub service: ServiceValues,
    pub external: bool,
    pub external_config: ExternalConfig,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LoginSetSpec {
    pub controller_ref: SlinkyReference,
    template: PodTemplateFields,
}

impl LoginSetSpec {
    pub fn has_host_network(&self) -> bool {
        self.template.spec.host_network
    }
}

pub fn resource((kind, plural): (&str, &str)) -> ApiResource {
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk("slinky.slurm.net", "v1beta1", kind), plural)
}

/// Empty where Slinky is not installed.
async fn list<Spec>(client: &Client, kind: (&str, &str)) -> Result<Vec<Object<Spec, NotUsed>>, KubeError>
where
    Spec: Clone + DeserializeOwned + std::fmt::Debug,
{
    let api = Api::default_namespaced_with(client.clone(), &resource(kind));
    Ok(call_opt(api.list(&ListParams::default())).await?.map(|list| list.items).unwrap_or_default())
}

/// The site's. Those that we make for partitions have no nodes of their own.
pub async fn node_sets(client: &Client) -> Result<Vec<NodeSet>, KubeError> {
    let mut sets = list(client, NODE_SET).await?;
    sets.retain(|set| !is_ours(set));
    Ok(sets)
}

fn is_ours(set: &NodeSet) -> bool {
    set.labels().get(MANAGER_LABEL).is_some_and(|manager| manager == PRODUCT)
}

pub async fn login_sets(client: &Client) -> Result<Vec<LoginSet>, KubeError> {
    list(client, LOGIN_SET).await
}

/// Slinky's objects in one namespace.
pub struct SlinkyObjects {
    pub node_sets: Vec<NodeSet>,
    pub controllers: Vec<Controller>,
    pub rest_apis: Vec<SlinkyRestApi>,
    pub accountings: Vec<Accounting>,
}

impl SlinkyObjects {
    pub async fn read(client: &Client) -> Result<Self, KubeError> {
        let (node_sets, controllers, rest_apis, accountings) = tokio::try_join!(
            node_sets(client),
            list(client, CONTROLLER),
            list(client, REST_API),
            list(client, ACCOUNTING)
        )?;
        Ok(Self { node_sets, controllers, rest_apis, accountings })
    }

    pub fn controller(&self, name: &str) -> Option<&Controller> {
        self.controllers.iter().find(|controller| controller.name_any() == name)
    }

    /// The Controller of that name, or else the only one.
    pub fn choose_controller(&self, name: Option<&str>) -> anyhow::Result<&Controller> {
        let is_wanted = |found: &&Controller| name.is_none_or(|name| found.name_any() == name);
        let wanted: Vec<&Controller> = self.controllers.iter().filter(is_wanted).collect();
        let all: Vec<String> = self.controllers.iter().map(ResourceExt::name_any).collect();
        match wanted[..] {
            [one] => Ok(one),
            _ if all.is_empty() => anyhow::bail!(
                "the namespace has no Controller of Slinky's: check its name, and give the Slinky release's namespace with -n"
            ),
            _ => anyhow::bail!("choose one of Slinky's Controllers with --controller: {}", all.join(", ")),
        }
    }

    /// The Accounting object that the Controller refers to.
    pub fn accounting_of(&self, controller: &Controller) -> Option<&Accounting> {
        let wanted = controller.spec.accounting_ref.as_ref()?;
        self.accountings.iter().find(|found| found.name_any() == wanted.name)
    }

    pub fn node_sets_of<'a>(&'a self, controller: &'a str) -> impl Iterator<Item = &'a NodeSet> {
        self.node_sets.iter().filter(move |set| set.spec.controller_ref.name == controller)
    }

    /// To the oldest RestApi, which is the one that Slinky's operator uses.
    pub fn proxy_route(&self, controller: &str) -> Option<RestRoute> {
        let own = self.rest_apis.iter().filter(|api| api.spec.controller_ref.name == controller);
        let oldest = own.min_by_key(|api| (api.creation_timestamp().map(|time| time.0), api.name_any()))?;
        let service = format!("{}-restapi", oldest.name_any());
        Some(RestRoute::Proxy { service, port: "slurmrestd".to_owned() })
    }
}

/// The NodeSet's name in slurm.conf.
pub fn slurm_name(set: &NodeSet) -> String {
    match set.spec.template.spec.hostname.trim_matches('-') {
        "" => set.name_any(),
        hostname => hostname.to_owned(),
    }
}

/// Whether `node` is the name of one of the NodeSet's replicas, running or not.
fn names_replica(set: &NodeSet, node: &str) -> bool {
    let prefix = match set.spec.template.spec.hostname.as_str() {
        "" => format!("{}-", set.name_any()),
        hostname => hostname.to_owned(),
    };
    let ordinal = node.strip_prefix(&prefix).and_then(|ordinal| ordinal.parse::<u32>().ok());
    set.spec.scaling_mode != "DaemonSet"
        && ordinal.is_some_and(|ordinal| i64::from(ordinal) < set.spec.replicas.unwrap_or(1))
}

/// The NodeSet object that a worker pod belongs to.
pub fn node_set_of_pod(pod: &Pod) -> Option<&String> {
    let is_worker = pod.labels().get("app.kubernetes.io/name").is_some_and(|name| name == "slurmd");
    pod.labels().get("app.kubernetes.io/instance").filter(|_| is_worker)
}

pub fn slurm_name_of_pod(pod: &Pod) -> Option<String> {
    let spec = &pod.spec;
    let daemon =
        pod.labels().get("nodeset.slinky.slurm.net/scaling-mode").is_some_and(|mode| mode == "DaemonSet");
    if spec.host_network && !daemon {
        return spec.node_name.clone();
    }
    spec.hostname.clone().filter(|name| !name.is_empty()).or_else(|| pod.metadata.name.clone())
}

pub async fn worker_pods(client: &Client) -> Result<Vec<Pod>, KubeError> {
    let workers = ListParams::default().labels("app.kubernetes.io/name=slurmd");
    Ok(call(Api::<Pod>::default_namespaced(client.clone()).list(&workers)).await?.items)
}

/// What of Slinky's goes by this node name. Its operator would undrain the host and set it DOWN.
pub async fn holder_of(client: &Client, node: &str) -> Result<Option<String>, KubeError> {
    let (pods, sets) = tokio::try_join!(worker_pods(client), list(client, NODE_SET))?;
    if let Some(set) = sets.iter().find(|set| is_ours(set) && slurm_name(set).eq_ignore_ascii_case(node)) {
        return Ok(Some(format!("the NodeSet {}, which is there for a Partition", set.name_any())));
    }
    let pod = pods.iter().find(|pod| slurm_name_of_pod(pod).as_deref() == Some(node));
    let set = sets.iter().find(|set| names_replica(set, node));
    let pod = pod.map(|pod| format!("the Slinky pod {}", pod.name_any()));
    Ok(pod.or_else(|| set.map(|set| format!("a replica of the NodeSet {}", set.name_any()))))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(spec: serde_json::Value) -> NodeSet {
        serde_json::from_value(json!({"metadata": {"name": "slurm-worker-gpu"}, "spec": spec})).unwrap()
    }

    #[test]
    fn the_slurm_name_is_the_hostname_or_the_objects() {
        assert_eq!(slurm_name(&set(json!({"template": {"spec": {"hostname": "gpu-"}}}))), "gpu");
        assert_eq!(slurm_name(&set(json!({}))), "slurm-worker-gpu");
    }

    #[test]
    fn replicas_hold_their_names() {
        let two = set(json!({"replicas": 2, "template": {"spec": {"hostname": "gpu-"}}}));
        assert_eq!(["gpu-1", "gpu-2", "gpu1"].map(|node| names_replica(&two, node)), [true, false, false]);
        assert!(names_replica(&set(json!({})), "slurm-worker-gpu-0"));
        assert!(!names_replica(&set(json!({"scalingMode": "DaemonSet"})), "slurm-worker-gpu-0"));
    }

    #[test]
    fn the_jwt_key_of_slinky_1_0_is_the_fallback() {
        let key = |spec| serde_json::from_value::<ControllerSpec>(spec).unwrap().jwt_key().name.clone();
        assert_eq!(key(json!({"jwtHs256KeyRef": {"name": "old", "key": "k"}})), "old");
        assert_eq!(key(json!({"jwtHs256KeyRef": {"name": "old"}, "jwtKeyRef": {"name": "new"}})), "new");
    }
}
