//! Reads what `setup` has to know of a Slinky release.

use anyhow::Context;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use sna_api::client::{KubeError, call_opt};
use sna_api::{HostPool, NodeSetMember};
use sna_slurm::conf::Conf;
use sna_slurm::hostlist;

use super::helm;
use crate::shared::slinky::service::{slurmctld_service, slurmdbd_service};
use crate::shared::slinky::{self, Accounting, Controller, LoginSet, NodeSet, SlinkyObjects, files};

pub struct SlinkyRelease {
    pub name: String,
    pub namespace: String,
    pub chart_version: Option<String>,
    pub controller: Controller,
    /// The value `controller.extraConf`, if Helm can tell.
    pub extra_conf: Option<String>,
    pub conf: Conf,
    pub gres_conf: Option<Conf>,
    pub service: Option<Service>,
    /// For a slurmdbd that runs in the cluster.
    pub accounting: Option<(Accounting, Option<Service>)>,
    pub node_sets: Vec<NodeSet>,
    pub login_sets: Vec<LoginSet>,
    /// The site has a way of its own to slurmctld.
    pub pools_have_addresses: bool,
    /// Of the members and the worker pods.
    pub node_names: Vec<String>,
}

impl SlinkyRelease {
    /// By the object's name, or by its name in Slurm.
    pub fn node_set(&self, name: &str) -> Option<&NodeSet> {
        self.node_sets.iter().find(|set| set.name_any() == name || slinky::slurm_name(set) == name)
    }

    /// What Slurm takes this name for. A new NodeSet of that name would replace a partition that may have jobs,
    /// or keep slurmctld from starting.
    pub fn meaning_of(&self, name: &str) -> Option<&'static str> {
        let is_it = |other: &str| other.eq_ignore_ascii_case(name);
        let is_node = self.node_names.iter().any(|node| is_it(node))
            || self.conf.all("nodename").any(|list| hostlist::contains(list, name));
        let meanings = [
            (is_it("all"), "every node"),
            (is_it("default"), "the defaults of partitions"),
            (self.conf.all("partitionname").any(is_it), "a partition"),
            (self.conf.all("nodeset").any(is_it), "a set of nodes"),
            (is_node, "a node"),
        ];
        meanings.into_iter().find_map(|(applies, meaning)| applies.then_some(meaning))
    }

    pub async fn read(client: &Client, controller: Option<&str>) -> anyhow::Result<Self> {
        let objects = SlinkyObjects::read(client).await.context("cannot list Slinky's objects")?;
        let controller = objects.choose_controller(controller)?;
        let own = controller.name_any();
        let annotation = |key| controller.annotations().get(&format!("meta.helm.sh/release-{key}")).cloned();
        let name = annotation("name").unwrap_or_else(|| own.clone());
        let namespace = annotation("namespace").unwrap_or_else(|| client.default_namespace().to_owned());

        let (maps, mut texts) =
            (Api::<ConfigMap>::default_namespaced(client.clone()), files::ConfigTexts::new());
        let main = files::main_config_map(controller);
        for map in [main.as_str()].into_iter().chain(controller.spec.config_maps()) {
            texts.extend(call_opt(maps.get(map)).await?.and_then(|map| map.data).unwrap_or_default());
        }
        let conf = texts.get("slurm.conf").map(|text| Conf::parse(text));
        let conf = conf.or_else(|| controller.spec.external.then(Conf::default));

        let services = Api::<Service>::default_namespaced(client.clone());
        let accounting = match objects.accounting_of(controller).filter(|found| !found.spec.external) {
            Some(found) => {
                Some((found.clone(), call_opt(services.get(&slurmdbd_service(&found.name_any()))).await?))
            }
            None => None,
        };
        let node_sets: Vec<NodeSet> = objects.node_sets_of(&own).cloned().collect();
        let pools = Api::<HostPool>::default_namespaced(client.clone());
        let listed = call_opt(pools.list(&ListParams::default())).await?;
        let mut pools = listed.map(|list| list.items).unwrap_or_default();
        pools.retain(|pool| node_sets.iter().any(|set| set.metadata.name == pool.metadata.name));
        let has_address =
            |pool: &HostPool| pool.spec.slurmctld.as_ref().is_some_and(|it| !it.address.is_empty());
        let mut login_sets = slinky::login_sets(client).await?;
        login_sets.retain(|set| set.spec.controller_ref.name == own);
        Ok(Self {
            node_names: node_names(client).await?,
            extra_conf: helm::extra_conf(client, &name, &namespace).await?,
            chart_version: controller.labels().get("helm.sh/chart").and_then(|chart| chart_version(chart)),
            conf: conf.with_context(|| files::no_slurm_conf(controller))?,
            gres_conf: texts.get("gres.conf").map(|text| Conf::parse(text)),
            service: call_opt(services.get(&slurmctld_service(&own))).await?,
            pools_have_addresses: !pools.is_empty() && pools.iter().all(has_address),
            controller: controller.clone(),
            name,
            namespace,
            accounting,
            node_sets,
            login_sets,
        })
    }
}

async fn node_names(client: &Client) -> Result<Vec<String>, KubeError> {
    let members = Api::<NodeSetMember>::default_namespaced(client.clone());
    let members = call_opt(members.list_metadata(&ListParams::default())).await?;
    let members = members.into_iter().flatten().map(|member| member.name_any());
    Ok(members
        .chain(slinky::worker_pods(client).await?.iter().filter_map(slinky::slurm_name_of_pod))
        .collect())
}

/// From a label such as `slurm-1.3.0-rc1`.
fn chart_version(chart: &str) -> Option<String> {
    chart.strip_prefix("slurm-").map(str::to_owned)
}
