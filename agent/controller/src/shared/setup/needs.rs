//! What hosts need of a Slinky release, and which value gives it.

use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use serde_json::{Value, json};
use sna_slurm::conf::Conf;

use super::release::SlinkyRelease;
use crate::shared::slinky::service::{ServiceValues, may_be_public};
use crate::shared::slinky::slurm_name;

/// The most that Slurm allows. No node then relays a message for another.
const TREE_WIDTH: u32 = 65533;
/// The Node's own sshd has port 22.
const LOGIN_PORT: u16 = 2222;
const DEFAULT_NODE_SET: &str = "hosts";

#[derive(Default)]
pub struct SetupOptions {
    /// By their names in Slurm.
    pub node_sets: Vec<String>,
    /// Hosts and pods reach each other without NAT.
    pub routable_pods: bool,
}

pub struct Need {
    pub path: Vec<String>,
    pub value: Value,
    pub why: String,
    pub restart: Restart,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Restart {
    #[strum(to_string = "These values restart nothing.")]
    Nothing,
    #[strum(to_string = "These values reconfigure Slurm. Running jobs continue.")]
    Reconfigure,
    #[strum(to_string = "These values restart slurmctld. Running jobs continue.")]
    Slurmctld,
    #[strum(
        to_string = "These values replace the login pods, which ends every SSH session and srun in them."
    )]
    LoginPods,
}

fn need(path: &[&str], value: Value, why: &str, restart: Restart) -> Need {
    Need { path: path.iter().map(|&key| key.to_owned()).collect(), value, why: why.to_owned(), restart }
}

pub fn find(release: &SlinkyRelease, options: &SetupOptions) -> Vec<Need> {
    let mut needs = Vec::new();
    // An external controller's address and files are not the chart's.
    if !release.controller.spec.external {
        needs.extend(services(release));
        needs.extend(slurm_conf(release, options));
        needs.extend(gres_conf(release));
        needs.extend(in_place(release));
    }
    needs.extend(login_sets(release).filter(|_| !options.routable_pods));
    needs.extend(node_sets(release, options));
    needs
}

fn conf_restart(release: &SlinkyRelease) -> Restart {
    if release.controller.spec.reconfigures_in_place() { Restart::Reconfigure } else { Restart::Slurmctld }
}

fn in_place(release: &SlinkyRelease) -> Option<Need> {
    let why = "Changes to partitions and topology then reach Slurm with no restart of slurmctld.";
    let is_off = !release.controller.spec.reconfigures_in_place();
    is_off.then(|| need(&["controller", "inplaceReconfigure"], json!(true), why, Restart::Slurmctld))
}

fn services(release: &SlinkyRelease) -> Vec<Need> {
    let lacks = |wanted: &ServiceValues, live: Option<&Service>, is_needed: bool| {
        let is_public = live.is_some_and(may_be_public);
        let is_usable = |values: &ServiceValues| values.is_load_balancer() && values.keeps_source_address();
        let is_on_its_way = wanted.is_private_load_balancer() && is_usable(wanted);
        !is_on_its_way
            && (is_public || is_needed && !live.map(ServiceValues::of).is_some_and(|it| is_usable(&it)))
    };
    let service = |component, why| {
        need(&[component, "service"], json!(ServiceValues::recommended()), why, Restart::Nothing)
    };
    let (is_needed, mut needs) = (!release.pools_have_addresses, Vec::new());
    if lacks(&release.controller.spec.service, release.service.as_ref(), is_needed) {
        needs.push(service("controller", "Hosts reach slurmctld through a private load balancer."));
    }
    if let Some((accounting, live)) = &release.accounting
        && lacks(&accounting.spec.service, live.as_ref(), is_needed)
    {
        needs.push(service(
            "accounting",
            "`sacct` on a host reaches slurmdbd through a private load balancer.",
        ));
    }
    needs
}

fn slurm_conf(release: &SlinkyRelease, options: &SetupOptions) -> Vec<Need> {
    let (conf, mut settings) = (&release.conf, Vec::new());
    let types = conf.get("grestypes").unwrap_or_default().split(',').filter(|kind| !kind.is_empty());
    if !types.clone().any(|kind| kind.eq_ignore_ascii_case("gpu")) {
        let types: Vec<&str> = types.chain(["gpu"]).collect();
        settings.push(("GresTypes", types.join(","), "Without it, Slurm drops the GPUs of every host."));
    }
    if !options.routable_pods && conf.number("treewidth") != Some(TREE_WIDTH) {
        let why = "No host has to relay a message to a pod that it cannot reach.";
        settings.push(("TreeWidth", TREE_WIDTH.to_string(), why));
    }
    let (by_switch, others): (Vec<&str>, Vec<&str>) =
        (conf.get("topologyparam").unwrap_or_default().split(','))
            .partition(|option| option.eq_ignore_ascii_case("routetree"));
    if !options.routable_pods && !by_switch.is_empty() {
        let why = "RouteTree would have hosts relay messages whatever TreeWidth is.";
        settings.push(("TopologyParam", others.join(","), why));
    }
    let restart = conf_restart(release);
    match release.extra_conf.as_deref() {
        // Slinky then ignores the map.
        Some(own) if !own.is_empty() && !settings.is_empty() => {
            let is_replaced = |line: &&str| {
                settings.iter().any(|(key, ..)| Conf::parse(line).get(&key.to_ascii_lowercase()).is_some())
            };
            let kept = own.lines().filter(|line| !is_replaced(line)).map(str::to_owned);
            let set = settings.iter().filter(|(_, value, _)| !value.is_empty());
            let lines: Vec<String> =
                kept.chain(set.map(|(key, value, _)| format!("{key}={value}"))).collect();
            let reasons: Vec<String> = settings.iter().map(|(key, _, why)| format!("{key}: {why}")).collect();
            let why = format!("It keeps your other lines. {}", reasons.join(" "));
            vec![need(&["controller", "extraConf"], json!(lines.join("\n")), &why, restart)]
        }
        own => {
            let caveat =
                if own.is_none() { " If you set controller.extraConf, put it there instead." } else { "" };
            let entry = |(key, value, why)| {
                need(&["controller", "extraConfMap", key], json!(value), &format!("{why}{caveat}"), restart)
            };
            settings.into_iter().map(entry).collect()
        }
    }
}

fn gres_conf(release: &SlinkyRelease) -> Option<Need> {
    // The first file changes the volumes of slurmctld's pod.
    let is_first = release.controller.spec.config_maps().next().is_none();
    let restart = if is_first { Restart::Slurmctld } else { conf_restart(release) };
    let why = "slurmd finds NVIDIA GPUs. For AMD's, change it to rsmi.";
    release
        .gres_conf
        .is_none()
        .then(|| need(&["configFiles", "gres.conf"], json!("AutoDetect=nvidia"), why, restart))
}

fn login_sets(release: &SlinkyRelease) -> impl Iterator<Item = Need> {
    let prefix = format!("{}-login-", release.controller.name_any());
    let behind_nat = release.login_sets.iter().filter(|set| !set.spec.has_host_network());
    behind_nat.map(move |set| {
        let name = set.name_any();
        let value = json!({
            "podSpec": {"hostNetwork": true, "dnsPolicy": "ClusterFirstWithHostNet"},
            "login": {"ports": [{"name": "login", "containerPort": LOGIN_PORT}]},
        });
        let why = "Hosts call `srun` back, which they cannot do through the pod network's NAT.";
        need(&["loginsets", name.strip_prefix(&prefix).unwrap_or(&name)], value, why, Restart::LoginPods)
    })
}

pub fn wanted_node_sets(release: &SlinkyRelease, options: &SetupOptions) -> Vec<String> {
    let has_none = options.node_sets.is_empty() && release.node_sets.is_empty();
    if has_none { vec![DEFAULT_NODE_SET.to_owned()] } else { options.node_sets.clone() }
}

fn node_sets(release: &SlinkyRelease, options: &SetupOptions) -> Vec<Need> {
    let conf = &release.conf;
    let is_yes = |(_, value): (&str, &str)| value.eq_ignore_ascii_case("yes");
    let mut has_default = conf.options("partitionname", "default").any(is_yes);
    let mut needs = Vec::new();
    for name in wanted_node_sets(release, options) {
        let existing = release.node_set(&name);
        let name = existing.map_or(name, slurm_name);
        let mut in_partitions =
            conf.options("partitionname", "nodes").flat_map(|(_, nodes)| nodes.split(','));
        let has_partition = release.controller.spec.external
            || in_partitions.any(|nodes| nodes == name || nodes.eq_ignore_ascii_case("all"));
        let mut value = serde_json::Map::new();
        if existing.is_none() {
            value.extend([("enabled".into(), json!(true)), ("replicas".into(), json!(0))]);
            value.extend(without_defaults(release));
        }
        if !has_partition {
            let partition = match std::mem::replace(&mut has_default, true) {
                true => json!({"enabled": true}),
                false => json!({"enabled": true, "configMap": {"Default": "YES"}}),
            };
            value.insert("partition".into(), partition);
        }
        let why = if existing.is_none() {
            "Hosts join this NodeSet, which has no pods."
        } else {
            "Its hosts need a partition."
        };
        needs.extend(
            (!value.is_empty()).then(|| need(&["nodesets", &name], value.into(), why, conf_restart(release))),
        );
    }
    needs
}

/// Before 1.2 the chart has no defaults for a NodeSet. With no pods, any image will do.
fn without_defaults(release: &SlinkyRelease) -> Vec<(String, Value)> {
    let is_old =
        release.chart_version.as_ref().is_some_and(|it| it.starts_with("1.0.") || it.starts_with("1.1."));
    let Some((repository, tag)) = release.controller.spec.slurmctld.image.rsplit_once(':').filter(|_| is_old)
    else {
        return Vec::new();
    };
    let container = json!({"image": {"repository": repository, "tag": tag}});
    vec![("slurmd".into(), container.clone()), ("logfile".into(), container)]
}
