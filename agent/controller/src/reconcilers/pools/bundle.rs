//! Resolves Slinky's objects and a HostPool into a bundle.

use k8s_openapi::api::core::v1::Service;
use kube::{Resource, ResourceExt};
use sna_api::bundle::{self, Bundle, Endpoint, GresSupport, NodeOptions, RestRoute};
use sna_api::client::KubeError;
use sna_api::pool::PoolSpec;
use sna_slurm::conf::Conf;
use sna_slurm::{extra_conf, gres_conf, needs};

use super::service;
use super::status::ResolveReport;
use crate::shared::context::Context;
use crate::shared::partitions::site_node_sets;
use crate::shared::problem::{PoolProblem, PoolReason, ResolveError, problem};
use crate::shared::slinky::{self, Controller, NodeSet, SlinkyObjects, files};

const SLINKY_UID: u32 = 401;
const SLURMCTLD_PORT: u16 = 6817;
const SLURMDBD_PORT: u16 = 6819;

pub async fn resolve(
    context: &Context,
    objects: &SlinkyObjects,
    name: &str,
    pool: &PoolSpec,
) -> Result<(Bundle, ResolveReport), ResolveError> {
    let set = objects.node_sets.iter().find(|set| set.name_any() == name).ok_or_else(|| {
        let message = format!(
            "There is no NodeSet {name} in namespace {}. Give the HostPool the name of a NodeSet from \
             `kubectl get nodesets`, or add a NodeSet under `nodesets` in Slinky's values. Set its replicas \
             to 0 if it is for hosts only.",
            context.namespace()
        );
        problem(PoolReason::NodeSetNotFound, message)
    })?;
    let controller = controller_of(context, objects, set)?;
    let controller_name = controller.name_any();
    let main = files::main_config_map(controller);
    let mut texts = files::ConfigTexts::new();
    for map in [main.as_str()].into_iter().chain(controller.spec.config_maps()) {
        let mut more = files::read(context, map).await?;
        more.retain(|name, _| name != "slurm.conf" || !texts.contains_key(name));
        texts.extend(more);
    }
    let read = |name: &str| texts.get(name).cloned();
    let (conf, gres) = (read("slurm.conf").map(|text| Conf::parse(&text)), Conf::load("gres.conf", &read));
    let whole_conf = Conf::load("slurm.conf", &read).unwrap_or_default();
    let conf = conf.or_else(|| controller.spec.external.then(Conf::default));
    let conf =
        &conf.ok_or_else(|| problem(PoolReason::SlurmConfNotFound, files::no_slurm_conf(controller)))?;
    let extra = extra_conf::parse(&set.spec.extra_conf).map_err(|cause| {
        let message = format!(
            "The extraConf of the NodeSet {name} is not valid: {cause}. Correct it in Slinky's values."
        );
        let source = Some(Box::new(set.object_ref(&slinky::resource(slinky::NODE_SET))));
        ResolveError::PoolProblem(PoolProblem { reason: PoolReason::InvalidConfig, message, source })
    })?;
    let health = pool.health.clone().unwrap_or_default();
    health.validate().and(health.validate_rule_names()).map_err(|cause| {
        let message = format!("This pool's spec.health is not valid: {cause}. Correct it in the HostPool.");
        problem(PoolReason::InvalidConfig, message)
    })?;
    let (slurmctld, address_warning) = slurmctld(context, controller, conf, pool).await?;

    let siblings = objects.node_sets_of(&controller_name);
    let mut set_names: Vec<String> =
        siblings.map(slinky::slurm_name).chain(site_node_sets(conf).map(Into::into)).collect();
    set_names.sort();
    set_names.dedup();
    let external = controller.spec.external;
    let bundle = Bundle {
        format: bundle::FORMAT,
        cluster_name: conf.get("clustername").unwrap_or_default().to_owned(),
        set_name: slinky::slurm_name(set),
        set_names,
        slurmctld,
        backup_slurmctlds: pool.slurmctld.iter().flat_map(|slurmctld| slurmctld.backups.clone()).collect(),
        external,
        slurmdbd: slurmdbd(context, objects, controller, conf).await?,
        slurm_version: None,
        slurm_uid: pool.slurmctld.as_ref().and_then(|slurmctld| slurmctld.uid).unwrap_or(SLINKY_UID),
        spool_dir: conf.get("slurmdspooldir").unwrap_or("/var/spool/slurmd").to_owned(),
        // An external controller's setting cannot be seen, so assume the one that needs most care.
        return_to_service: conf.number("returntoservice").unwrap_or(if external { 2 } else { 0 }),
        runs_epilog: conf.runs_epilog(),
        max_node_count: conf.number("maxnodecount").filter(|_| !external),
        gres: if external { GresSupport::Unknown } else { conf.gres_support(gres.as_ref()) },
        gres_conf: gres_conf::summarize(&whole_conf, gres.as_ref().filter(|_| !external)),
        gpus: pool.gpus.clone().unwrap_or_default(),
        needs: needs::of(&whole_conf, &read),
        rest: rest_route(objects, &controller_name, pool),
        node: apply_pool_settings(extra.options, pool),
        expect: pool.expect.clone().unwrap_or_default(),
        health,
        tests: pool.tests.clone().unwrap_or_default(),
        test_medians: Vec::new(),
        heartbeat_seconds: None,
        repair: pool.repair.unwrap_or_default(),
        standby_powers_off: pool.bmc.as_ref().is_some_and(|bmc| bmc.power_off_standby),
        rollout: Some(pool.rollout.clone().unwrap_or_default()),
        topology_interfaces: pool.topology.iter().flat_map(|topology| topology.interfaces.clone()).collect(),
        lends: pool.lending.is_some(),
        evicts: pool.rollout.as_ref().and_then(|rollout| rollout.evict_pods).unwrap_or(true),
        revision: String::new(),
        secrets_fingerprint: String::new(),
        controller: controller_name,
    };
    let revision = sna_api::seal::fingerprint(&[serde_json::json!(bundle).to_string().as_bytes()]);
    let bundle = Bundle { revision, ..bundle }.validated().map_err(|error| {
        let message = format!(
            "The pool's settings cannot be used on hosts: {error}. Correct Slinky's values or the \
             HostPool."
        );
        problem(PoolReason::InvalidConfig, message)
    })?;
    Ok((bundle, ResolveReport { problem: None, address_warning, ignored_keys: extra.ignored }))
}

fn controller_of<'a>(
    context: &Context,
    objects: &'a SlinkyObjects,
    set: &NodeSet,
) -> Result<&'a Controller, ResolveError> {
    let wanted = &set.spec.controller_ref;
    let here = wanted.namespace.is_empty() || wanted.namespace == context.namespace();
    objects.controller(&wanted.name).filter(|_| here).ok_or_else(|| {
        let message = format!(
            "The NodeSet's controllerRef names {:?}, and namespace {} has no such Controller. Put the \
             NodeSet and its Controller in the same namespace.",
            wanted.name,
            context.namespace()
        );
        problem(PoolReason::ControllerNotFound, message)
    })
}

async fn slurmctld(
    context: &Context,
    controller: &Controller,
    conf: &Conf,
    pool: &PoolSpec,
) -> Result<(Endpoint, Option<PoolProblem>), ResolveError> {
    let external = controller.spec.external.then_some(&controller.spec.external_config);
    let port = match external.and_then(|config| config.port).filter(|port| *port != 0) {
        Some(port) => u16::try_from(port).map_err(|_| {
            let message = format!(
                "The Controller's externalConfig.port {port} is not a valid port. Set it to the port of \
                 slurmctld."
            );
            problem(PoolReason::InvalidConfig, message)
        })?,
        None => conf.number("slurmctldport").unwrap_or(SLURMCTLD_PORT),
    };
    let endpoint =
        |address: &str| Endpoint { address: address.to_owned(), port, names: conf.controller_names() };
    let given =
        pool.slurmctld.iter().map(|slurmctld| &slurmctld.address).chain(external.map(|config| &config.host));
    if let Some(address) = given.into_iter().find(|address| !address.is_empty()) {
        return Ok((endpoint(address), None));
    }

    let (address, warning) = service::slurmctld_address(context, controller, port).await?;
    Ok((endpoint(&address), warning))
}

/// Slinky names slurmdbd by its bare Service name, which `sacct` on a host cannot resolve.
async fn slurmdbd(
    context: &Context,
    objects: &SlinkyObjects,
    controller: &Controller,
    conf: &Conf,
) -> Result<Option<Endpoint>, KubeError> {
    let Some(host) = conf.get("accountingstoragehost").filter(|host| bundle::is_host(host)) else {
        return Ok(None);
    };
    // An external slurmdbd gets that name too, and no Service.
    let address = match objects.accounting_of(controller).filter(|found| found.spec.external) {
        Some(found) => {
            Some(found.spec.external_config.host.clone()).filter(|address| bundle::is_host(address))
        }
        None => {
            let service = context.get::<Service>(host.split('.').next().unwrap_or(host)).await?;
            service.as_ref().and_then(service::address_of).map(|(address, _)| address)
        }
    };
    let port = conf.number("accountingstorageport").unwrap_or(SLURMDBD_PORT);
    Ok(address.map(|address| Endpoint { address, port, names: vec![host.to_owned()] }))
}

fn rest_route(objects: &SlinkyObjects, controller: &str, pool: &PoolSpec) -> Option<RestRoute> {
    match pool.rest_api.as_ref().filter(|api| !api.url.is_empty()) {
        Some(api) => Some(RestRoute::Direct { url: api.url.clone(), ca: api.ca.clone() }),
        None => objects.proxy_route(controller),
    }
}

fn apply_pool_settings(mut options: NodeOptions, pool: &PoolSpec) -> NodeOptions {
    let reserved = pool.reserved.clone().unwrap_or_default();
    options.features.extend(pool.features.iter().cloned());
    options.weight = pool.weight.or(options.weight);
    options.reserved_cores = reserved.cores.unwrap_or(options.reserved_cores);
    options.reserved_memory_mib = reserved.memory_mib.unwrap_or(options.reserved_memory_mib);
    options
}
