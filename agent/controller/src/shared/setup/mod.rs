//! `setup`: the Helm values that Slinky's release lacks for hosts.

mod helm;
mod needs;
mod release;

use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client, ResourceExt};
use serde_json::{Map, Value};
use sna_api::client::{KubeError, call_opt};
use sna_plan::one_line;

pub use self::needs::SetupOptions;
use self::needs::{Need, Restart};
use self::release::SlinkyRelease;
use crate::shared::slinky::SlinkyObjects;
use crate::shared::slinky::service::{may_be_public, slurmctld_service, slurmdbd_service};

pub struct MissingValues {
    /// For `helm upgrade --reuse-values -f`. Its comments give the reasons.
    pub yaml: String,
    /// What applying them restarts, and how to apply them.
    pub summary: Vec<String>,
}

pub async fn missing_values(
    client: &Client,
    controller: Option<&str>,
    options: &SetupOptions,
) -> anyhow::Result<MissingValues> {
    describe(&SlinkyRelease::read(client, controller).await?, options)
}

fn describe(release: &SlinkyRelease, options: &SetupOptions) -> anyhow::Result<MissingValues> {
    // Helm would replace the patched list, and leave an Include of a file that is gone.
    let included = format!("sna-partitions-{}", release.controller.name_any());
    anyhow::ensure!(
        !release.controller.spec.mounts(&included),
        "the Controller's configFileRefs has {included}, and a Helm upgrade could now keep slurmctld from \
         starting: first follow \"Upgrade from the included file\" in the guide to partitions"
    );
    for name in
        needs::wanted_node_sets(release, options).iter().filter(|name| release.node_set(name).is_none())
    {
        if let Some(meaning) = release.meaning_of(name) {
            anyhow::bail!(
                "in Slurm, {name} already stands for {meaning}: choose another name with --nodeset"
            );
        }
    }
    let needs = needs::find(release, options);
    let mut values = Map::new();
    let mut yaml = String::new();
    for Need { path, value, why, .. } in &needs {
        yaml += &format!("# {}: {}\n", path.join("."), one_line(why, 400));
        insert(&mut values, path, value.clone());
    }
    yaml += &serde_saphyr::to_string(&values)?;
    let SlinkyRelease { name, namespace, chart_version, .. } = release;
    if needs.is_empty() {
        return Ok(MissingValues {
            yaml,
            summary: vec![format!("The release {name} has all that hosts need.")],
        });
    }
    let mut restarts: Vec<Restart> = needs.iter().map(|need| need.restart).collect();
    restarts.sort();
    restarts.dedup();
    // The first is `Nothing`, which is news only if it is alone.
    let shown = restarts.iter().filter(|restart| restarts.len() == 1 || **restart != Restart::Nothing);
    let mut summary: Vec<String> = shown.map(Restart::to_string).collect();
    let version = chart_version.as_ref().map(|version| format!(" --version {version}")).unwrap_or_default();
    summary.push(format!(
        "Add them to the release's values, or pipe them to: helm upgrade {name} CHART{version} -n {namespace} \
         --reuse-values -f -"
    ));
    Ok(MissingValues { yaml, summary })
}

fn insert(values: &mut Map<String, Value>, path: &[String], value: Value) {
    match path {
        [] => {}
        [key] => drop(values.insert(key.clone(), value)),
        [key, rest @ ..] => {
            if let Value::Object(inner) = values.entry(key).or_insert_with(|| Map::new().into()) {
                insert(inner, rest, value);
            }
        }
    }
}

/// The Services of slurmctld and slurmdbd that anyone may be able to reach.
pub async fn public_services(client: &Client) -> Result<Vec<String>, KubeError> {
    let objects = SlinkyObjects::read(client).await?;
    let controllers = objects.controllers.iter().map(|found| slurmctld_service(&found.name_any()));
    let names =
        controllers.chain(objects.accountings.iter().map(|found| slurmdbd_service(&found.name_any())));
    let (api, mut public) = (Api::<Service>::default_namespaced(client.clone()), Vec::new());
    for name in names {
        public.extend(
            call_opt(api.get(&name)).await?.is_some_and(|found| may_be_public(&found)).then_some(name),
        );
    }
    Ok(public)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use sna_slurm::conf::Conf;

    use super::*;

    /// What Slinky's chart makes of no values at all.
    fn stock() -> SlinkyRelease {
        let controller = json!({"metadata": {"name": "slurm"}, "spec": {"inplaceReconfigure": false}});
        SlinkyRelease {
            name: "slurm".into(),
            namespace: "slurm".into(),
            chart_version: Some("1.2.1".into()),
            controller: serde_json::from_value(controller).unwrap(),
            extra_conf: Some(String::new()),
            conf: Conf::default(),
            gres_conf: None,
            service: Some(Service::default()),
            accounting: None,
            node_sets: Vec::new(),
            login_sets: Vec::new(),
            pools_have_addresses: false,
            node_names: vec!["n2".into()],
        }
    }

    fn values(release: &SlinkyRelease, node_sets: &[&str]) -> Value {
        let options = SetupOptions {
            node_sets: node_sets.iter().map(|&name| name.into()).collect(),
            ..Default::default()
        };
        serde_saphyr::from_str(&describe(release, &options).unwrap().yaml).unwrap()
    }

    #[test]
    fn the_docs_show_what_a_stock_release_lacks() {
        let options = SetupOptions { node_sets: vec!["gpu".into()], ..Default::default() };
        let printed = describe(&stock(), &options).unwrap().yaml;
        let docs = include_str!("../../../../../docs/guides/install.md");
        assert!(
            docs.contains(&format!("```yaml\n{printed}```")),
            "docs/guides/install.md must show:\n{printed}"
        );
    }

    #[test]
    fn a_new_node_set_never_takes_a_name_that_slurm_has() {
        for (conf, node_sets) in [
            ("PartitionName=batch Nodes=a", vec!["batch".into()]),
            ("PartitionName=hosts", vec![]),
            ("", vec!["all".into()]),
            ("", vec!["n2".into()]),
            ("NodeName=s[1-4]", vec!["s2".into()]),
        ] {
            let release = SlinkyRelease { conf: Conf::parse(conf), ..stock() };
            let refusal =
                describe(&release, &SetupOptions { node_sets, ..Default::default() }).err().unwrap();
            assert!(refusal.to_string().contains("choose another name"), "{refusal}");
        }
    }

    #[test]
    fn a_sites_own_settings_are_kept() {
        let mut release = stock();
        let own = "# ours: \"quoted\"\nGresTypes=nic\nTreeWidth = 50\nMaxNodeCount=64";
        (release.conf, release.extra_conf) = (Conf::parse(own), Some(own.into()));
        let controller = &values(&release, &[])["controller"];
        let expected = "# ours: \"quoted\"\nMaxNodeCount=64\nGresTypes=nic,gpu\nTreeWidth=65533";
        assert_eq!((&controller["extraConf"], &controller["extraConfMap"]), (&json!(expected), &Value::Null));
    }

    #[test]
    fn a_node_set_with_pods_keeps_them_and_gets_a_partition() {
        let mut release = stock();
        let set = json!({"metadata": {"name": "slurm-worker-cpu"}, "spec": {"template": {"spec": {"hostname": "cpu-"}}}});
        release.node_sets.push(serde_json::from_value(set).unwrap());
        release.conf = Conf::parse("PartitionName=other Nodes=big Default=YES");
        assert_eq!(values(&release, &["cpu"])["nodesets"], json!({"cpu": {"partition": {"enabled": true}}}));
        assert_eq!(values(&release, &[])["nodesets"], Value::Null);
        release.conf = Conf::parse("PartitionName=all Nodes=ALL");
        assert_eq!(values(&release, &["slurm-worker-cpu"])["nodesets"], Value::Null);
    }
}
