//! What Slinky's objects and slurm.conf say of one Slurm cluster.

use kube::ResourceExt;
use sna_api::client::KubeError;
use sna_api::partition::{FILE, config_map};
use sna_plan::partition::PartitionReason::*;
use sna_plan::partition::{NameSet, PartitionProblem, SiteConfig};
use sna_slurm::Rest;
use sna_slurm::conf::Conf;

use crate::shared::context::Context;
use crate::shared::partitions::{managed_in, site_node_sets};
use crate::shared::secrets;
use crate::shared::slinky::files::{self, ConfigTexts};
use crate::shared::slinky::{self, SlinkyObjects};

pub struct ClusterSetup {
    pub site: SiteConfig,
    pub has_accounting: bool,
    /// What keeps the partitions from taking effect.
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
            "The Controller {name} is external, so Slinky does not write its slurm.conf. Define the \
             partition in that cluster's own slurm.conf."
        );
        return problem(ExternalController, message);
    }
    let (ours, main) = (config_map(name), files::main_config_map(controller));
    let (mut texts, mut has_other_topology) = (ConfigTexts::new(), false);
    for map in controller.spec.config_maps().filter(|map| *map != ours).chain([main.as_str()]) {
        let found = files::read(context, map).await?;
        has_other_topology |= files::has_other_topology(&found);
        texts.extend(found);
    }
    let has_our_topology = files::has_topology(&texts) && !has_other_topology;
    let Some(conf) = flatten(texts) else {
        return problem(SlurmConfNotFound, files::no_slurm_conf(controller));
    };
    let site = SiteConfig {
        has_our_topology,
        reconfigures_in_place: controller.spec.reconfigures_in_place(),
        ..site(&conf, objects.node_sets_of(name).map(slinky::slurm_name))
    };
    Ok(Ok(ClusterSetup {
        has_accounting: conf.get("accountingstoragetype").is_some_and(|kind| kind.ends_with("slurmdbd")),
        missing_steps: missing_steps(&conf),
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
    let managed = managed_in(conf);
    let options = |option| conf.options("partitionname", option).filter(|(name, _)| !managed.contains(*name));
    // A name that is there twice is the site's too.
    let mut unseen = managed.clone();
    let (defaults, partitions): (NameSet, NameSet) = conf
        .all("partitionname")
        .filter(|name| !unseen.remove(*name))
        .map(str::to_owned)
        .partition(|name| name.eq_ignore_ascii_case("default"));
    let is_yes = |value: &str| ["yes", "up", "true", "1"].iter().any(|yes| value.eq_ignore_ascii_case(yes));
    let default_partition = options("default").find(|(_, value)| is_yes(value));
    let qos = options("qos");
    SiteConfig {
        includes_file: conf.all("include").any(|path| file_name(path) == FILE),
        has_reconfig_flags: conf.anywhere("reconfigflags").next().is_some(),
        partitions,
        default_partition: default_partition.map(|(name, _)| name.to_owned()),
        partition_qos: qos.map(|(_, qos)| qos.to_ascii_lowercase()).collect(),
        has_defaults: !defaults.is_empty(),
        node_sets: site_node_sets(conf).map(str::to_owned).chain(slinky_sets).collect(),
        ..SiteConfig::default()
    }
}

fn missing_steps(conf: &Conf) -> Vec<PartitionProblem> {
    let keeps_partitions =
        conf.get("reconfigflags").is_some_and(|flags| flags.to_ascii_lowercase().contains("keeppart"));
    let message = "Remove KeepPartInfo and KeepPartState from ReconfigFlags. Otherwise a reconfigure ignores \
        changes to the partitions in slurm.conf.";
    keeps_partitions.then(|| KeepPartInfo.problem(message)).into_iter().collect()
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
        assert_eq!((site.includes_file, site.has_defaults), (true, true));
        assert_eq!(Vec::from_iter(site.partitions), ["old"]);
        assert_eq!(Vec::from_iter(site.partition_qos), ["long"]);
        assert_eq!(site.default_partition.unwrap(), "old");
    }

    #[test]
    fn our_own_lines_are_not_the_sites() {
        let ours = "NodeSet=cpu Feature=cpu\nNodeSet=sna-managed Feature=sna-managed\nNodeSet=a Feature=a\n\
            PartitionName=a Nodes=a Nodes=cpu,sna-managed,feature{partition_a} Default=YES Qos=x # Reloads: 1\n";
        let alone = site(&Conf::parse(ours), [].into_iter());
        assert!(
            alone.partitions.is_empty()
                && alone.partition_qos.is_empty()
                && alone.default_partition.is_none()
        );
        assert_eq!(Vec::from_iter(alone.node_sets), ["cpu"]);
        let twice = site(&Conf::parse(&format!("{ours}PartitionName=a Nodes=cpu")), [].into_iter());
        assert_eq!(Vec::from_iter(twice.partitions), ["a"]);
    }
}
