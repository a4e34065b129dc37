//! What Slinky's objects and slurm.conf say of one Slurm cluster.

use kube::ResourceExt;
use sna_api::client::KubeError;
use sna_api::partition::{FILE, config_map};
use sna_api::topology;
use sna_plan::partition::PartitionReason::*;
use sna_plan::partition::{NameSet, PartitionProblem, SiteConfig};
use sna_slurm::Rest;
use sna_slurm::conf::Conf;

use crate::shared::context::Context;
use crate::shared::secrets;
use crate::shared::slinky::files::{self, ConfigTexts};
use crate::shared::slinky::{self, Controller, SlinkyObjects};

pub struct ClusterSetup {
    pub site: SiteConfig,
    pub has_accounting: bool,
    /// What keeps the file from reaching slurmctld.
    pub missing_steps: Vec<PartitionProblem>,
    pub rest: Result<Rest, String>,
}

/// The inner error is a cluster that cannot have Partitions.
pub async fn read(
    context: &Context,
    objects: &SlinkyObjects,
    name: &str,
) -> Result<Result<ClusterSetup, PartitionProblem>, KubeError> {
    let problem = |reason, message| Ok(Err(PartitionProblem { reason, message }));
    let Some(controller) = objects.controller(name) else {
        let names: Vec<String> = objects.controllers.iter().map(ResourceExt::name_any).collect();
        let message = format!(
            "The Partition's Slinky Controller was not found. Set spec.controller to one of those in this \
             namespace: [{}].",
            names.join(", ")
        );
        return problem(ControllerNotFound, message);
    };
    if controller.spec.external {
        let message = format!(
            "The Controller {name} is external, so its slurmctld cannot read a ConfigMap. Define the \
             partition in that cluster's own slurm.conf."
        );
        return problem(ExternalController, message);
    }
    let (ours, main) = (config_map(name), files::main_config_map(controller));
    let (mut texts, mut with_topology) = (ConfigTexts::new(), Vec::new());
    for map in controller.spec.config_maps().filter(|map| *map != ours).chain([main.as_str()]) {
        let found = files::read(context, map).await?;
        with_topology.extend(files::has_topology(&found).then_some(map));
        texts.extend(found);
    }
    let has_our_topology = with_topology == [topology::config_map(name)];
    let Some(conf) = flatten(texts) else {
        return problem(SlurmConfNotFound, files::no_slurm_conf(controller));
    };
    let site =
        SiteConfig { has_our_topology, ..site(&conf, objects.node_sets_of(name).map(slinky::slurm_name)) };
    Ok(Ok(ClusterSetup {
        has_accounting: conf.get("accountingstoragetype").is_some_and(|kind| kind.ends_with("slurmdbd")),
        missing_steps: missing_steps(controller, &conf, site.includes),
        rest: secrets::connect(context, objects, controller).await?,
        site,
    }))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// slurm.conf with the files that it includes.
fn flatten(mut files: ConfigTexts) -> Option<Conf> {
    let mut conf = Conf::parse(&files.remove("slurm.conf")?);
    loop {
        let next = conf.all("include").find_map(|path| files.remove(file_name(path)));
        let Some(text) = next else { return Some(conf) };
        conf.append(Conf::parse(&text));
    }
}

fn site(conf: &Conf, slinky_sets: impl Iterator<Item = String>) -> SiteConfig {
    let (defaults, partitions): (NameSet, NameSet) =
        conf.all("partitionname").map(str::to_owned).partition(|name| name.eq_ignore_ascii_case("default"));
    let is_yes = |value: &str| ["yes", "up", "true", "1"].iter().any(|yes| value.eq_ignore_ascii_case(yes));
    let default_partition = conf.options("partitionname", "default").find(|(_, value)| is_yes(value));
    let qos = conf.options("partitionname", "qos");
    SiteConfig {
        includes: conf.all("include").filter(|path| file_name(path) == FILE).count(),
        partitions,
        default_partition: default_partition.map(|(name, _)| name.to_owned()),
        partition_qos: qos.map(|(_, qos)| qos.to_ascii_lowercase()).collect(),
        has_defaults: !defaults.is_empty(),
        node_sets: conf.all("nodeset").map(str::to_owned).chain(slinky_sets).collect(),
        ..SiteConfig::default()
    }
}

/// In the order in which they must be fixed: an Include of a missing file stalls slurmctld.
fn missing_steps(controller: &Controller, conf: &Conf, includes: usize) -> Vec<PartitionProblem> {
    let (name, spec) = (controller.name_any(), &controller.spec);
    let map = config_map(&name);
    let keeps_partitions =
        conf.get("reconfigflags").is_some_and(|flags| flags.to_ascii_lowercase().contains("keeppart"));
    let mut steps = Vec::new();
    if !spec.mounts(&map) {
        steps.push(NotMounted.problem(format!(
            "slurmctld does not mount the partitions' file. Add {map} to spec.configFileRefs of the \
             Controller {name}."
        )));
    }
    if includes == 0 {
        steps.push(NotIncluded.problem(format!(
            "slurm.conf does not include the file. Once the file is mounted, add `Include {FILE}` to \
             controller.extraConf in Slinky's values."
        )));
    }
    if !spec.reconfigures_in_place() {
        steps.push(NoInplaceReconfigure.problem(
            "Set controller.inplaceReconfigure to true in Slinky's values. Otherwise a change takes effect \
             only when you run `scontrol reconfigure`.",
        ));
    }
    if keeps_partitions {
        steps.push(KeepPartInfo.problem(
            "Remove KeepPartInfo and KeepPartState from ReconfigFlags. Otherwise a reconfigure ignores \
             changes to the file.",
        ));
    }
    steps
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn included_files_count_and_may_include_each_other() {
        let main = "PartitionName=DEFAULT MaxTime=60\nInclude site.conf\n#Include sna-partitions.conf";
        let included =
            "PartitionName=old QOS=Long default=yes\nInclude site.conf\ninclude sna-partitions.conf";
        let files = [("slurm.conf", main), ("site.conf", included), ("unused.conf", "PartitionName=unused")];
        let conf = flatten(files.map(|(name, text)| (name.to_owned(), text.to_owned())).into()).unwrap();
        let site = site(&conf, [].into_iter());
        assert_eq!((site.includes, site.has_defaults), (1, true));
        assert_eq!(Vec::from_iter(site.partitions), ["old"]);
        assert_eq!(Vec::from_iter(site.partition_qos), ["long"]);
        assert_eq!(site.default_partition.unwrap(), "old");
    }
}
