//! Set-ups that work today and cause an outage later: an Include that slurmrestd's pod cannot see, and a
//! patched `configFileRefs`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use sna_api::client::KubeError;
use sna_api::{partition, topology};
use sna_plan::partition::EMPTIED_FILE;
use sna_slurm::conf::Conf;

use crate::verdicts::unreadable;
use crate::{CheckName, Verdict, ask};

const ETC: &str = "/etc/slurm/";
const OUTAGE: &str = "slurmrestd will not start again, and without it Slinky's operator and every join stop";
const GUIDE: &str = "docs/guides/partitions.md has the steps";

/// The files of each ConfigMap, by its name.
type FilesByMap = BTreeMap<String, BTreeMap<String, String>>;

pub async fn examine(client: &Client) -> Vec<(CheckName, Option<String>, Verdict)> {
    let verdicts = read_and_judge(client).await.unwrap_or_else(|error| vec![(None, unreadable(&error))]);
    verdicts.into_iter().map(|(subject, verdict)| (CheckName::Partitions, subject, verdict)).collect()
}

async fn read_and_judge(client: &Client) -> Result<Vec<(Option<String>, Verdict)>, KubeError> {
    let list = async |kind, plural| {
        let kind = GroupVersionKind::gvk("slinky.slurm.net", "v1beta1", kind);
        let resource = ApiResource::from_gvk_with_plural(&kind, plural);
        let api = Api::<DynamicObject>::default_namespaced_with(client.clone(), &resource);
        ask(api.list(&ListParams::default())).await
    };
    let (controllers, rest_apis) =
        tokio::try_join!(list("Controller", "controllers"), list("RestApi", "restapis"))?;
    let api = Api::<ConfigMap>::default_namespaced(client.clone());
    let mut verdicts = Vec::new();
    for controller in controllers {
        let name = controller.name_any();
        let rest_apis = rest_apis.iter().map(|api| &api.data);
        let rest_apis: Vec<_> =
            rest_apis.filter(|api| text(api, "/spec/controllerRef/name") == name).collect();
        let mounted: Vec<_> =
            items(&controller.data, "/spec/configFileRefs").map(|map| text(map, "/name")).collect();
        let ours =
            [format!("{name}-config"), partition::config_map(&name), topology::chart_config_map(&name)];
        let projected = rest_apis.iter().filter_map(|api| etc_volume(api)).flat_map(config_maps);
        let mut files = FilesByMap::new();
        for map in ours.into_iter().chain(projected.map(|map| text(map, "/name").to_owned())) {
            let found = ask(api.get_opt(&map)).await?;
            files.insert(map, found.and_then(|map| map.data).unwrap_or_default());
        }
        let faults = judge(&name, &mounted, &rest_apis, &files);
        let ok = faults.is_empty().then(|| Verdict::ok("slurmrestd can read all of slurm.conf"));
        verdicts.extend(faults.into_iter().chain(ok).map(|verdict| (Some(name.clone()), verdict)));
    }
    Ok(verdicts)
}

fn judge(controller: &str, mounted: &[&str], rest_apis: &[&Value], files: &FilesByMap) -> Vec<Verdict> {
    let file = |map: &str, name: &str| files.get(map).and_then(|files| files.get(name)).map(String::as_str);
    let conf = Conf::parse(file(&format!("{controller}-config"), "slurm.conf").unwrap_or_default());
    let (partitions, original) = (partition::config_map(controller), topology::config_map(controller));
    let is_ours = |path: &&str| path.rsplit('/').next() == Some(partition::FILE);
    let is_included = conf.all("include").any(|path| is_ours(&path));
    let has_copy = file(&topology::chart_config_map(controller), topology::FILE).is_some();
    let is_moved = (!is_included || file(&partitions, partition::FILE) == Some(EMPTIED_FILE))
        && (has_copy || !mounted.contains(&original.as_str()));
    let fix = |step: &str| {
        if is_moved {
            format!("everything has been moved, so {step}; {GUIDE}")
        } else {
            format!(
                "change nothing yet, or jobs are lost: upgrade this project's controller, which moves the \
                 partitions and topology.yaml, and wait until this advice changes; the status of the \
                 Partitions and HostPools says what the move waits for; {GUIDE}"
            )
        }
    };

    let mut faults = Vec::new();
    if is_included {
        let message =
            format!("slurm.conf includes {}, which slurmrestd's pod is not given: {OUTAGE}", partition::FILE);
        faults.push(Verdict::failed(
            message,
            fix("remove that Include from controller.extraConf in Slinky's values"),
        ));
    }
    let patched: Vec<_> = mounted
        .iter()
        .copied()
        .filter(|map| [&partitions, &original].iter().any(|ours| ours == map))
        .collect();
    if !patched.is_empty() {
        let message = format!(
            "the Controller's configFileRefs is patched to name {}: an upgrade of Slinky's chart then fails \
             under Helm 4, or drops a file that slurmctld needs",
            patched.join(" and ")
        );
        let step = "take the patch out, together with any Include; for topology, configFiles in Slinky's values must not be empty";
        faults.push(Verdict::failed(message, fix(step)));
    }
    for path in conf.all("include").filter(|path| !is_ours(path)) {
        let whole = if path.starts_with('/') { path.to_owned() } else { format!("{ETC}{path}") };
        if rest_apis.iter().all(|api| is_mounted(api, &whole, files)) {
            continue;
        }
        let fix = "move that file's lines into controller.extraConf in Slinky's values, or mount it in \
            slurmrestd's pod through restapi.podSpec.volumes";
        faults.push(if whole.starts_with(ETC) {
            Verdict::failed(
                format!("slurm.conf includes {path}, which slurmrestd's pod is not given: {OUTAGE}"),
                fix,
            )
        } else {
            Verdict::warning(
                format!("slurm.conf includes {path}: unless slurmrestd's image has that file, {OUTAGE}"),
                fix,
            )
        });
    }
    faults
}

/// Whether the RestApi's own volumes bring this file to its pod.
fn is_mounted(rest_api: &Value, path: &str, files: &FilesByMap) -> bool {
    let mut mounts = items(rest_api, "/spec/slurmrestd/volumeMounts").map(|mount| text(mount, "/mountPath"));
    let covers = |mount: &str| {
        let folder = format!("{}/", mount.trim_end_matches('/'));
        mount == path || !ETC.starts_with(&folder) && path.starts_with(&folder)
    };
    let has = |map: &Value, name: &str| match map.get("items") {
        Some(_) => items(map, "/items").any(|item| text(item, "/path") == name),
        None => files.get(text(map, "/name")).is_some_and(|files| files.contains_key(name)),
    };
    let in_etc = path.strip_prefix(ETC).zip(etc_volume(rest_api));
    mounts.any(covers) || in_etc.is_some_and(|(name, volume)| config_maps(volume).any(|map| has(map, name)))
}

/// The site's replacement for the volume that Slinky mounts at /etc/slurm.
fn etc_volume(rest_api: &Value) -> Option<&Value> {
    items(rest_api, "/spec/template/spec/volumes").find(|volume| text(volume, "/name") == "slurm-etc")
}

fn config_maps(volume: &Value) -> impl Iterator<Item = &Value> {
    items(volume, "/projected/sources").filter_map(|source| source.get("configMap"))
}

fn items<'a>(object: &'a Value, pointer: &str) -> std::slice::Iter<'a, Value> {
    object.pointer(pointer).and_then(Value::as_array).map(|items| items.iter()).unwrap_or_default()
}

fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::CheckStatus::{self, Failed, Warning};

    fn statuses(include: &str, rest_api: &Value) -> Vec<CheckStatus> {
        let map = |name: &str, file: &str, text: &str| {
            (name.to_owned(), [(file.to_owned(), text.to_owned())].into())
        };
        let files =
            [map("s-config", "slurm.conf", &format!("Include {include}")), map("site", "site.conf", "")];
        judge("s", &[], &[rest_api], &files.into()).iter().map(|verdict| verdict.status).collect()
    }

    #[test]
    fn an_include_passes_only_if_slurmrestds_pod_has_the_file() {
        let stock = json!({});
        assert_eq!(statuses("site.conf", &stock), [Failed]);
        assert_eq!(statuses("/etc/slurm/site.conf", &stock), [Failed]);
        assert_eq!(statuses("/opt/site.conf", &stock), [Warning]);
        let volume =
            json!({"name": "slurm-etc", "projected": {"sources": [{"configMap": {"name": "site"}}]}});
        let given = json!({"spec": {
            "template": {"spec": {"volumes": [volume]}},
            "slurmrestd": {"volumeMounts": [{"mountPath": "/opt"}, {"mountPath": "/etc/slurm"}]},
        }});
        assert_eq!(statuses("site.conf", &given), []);
        assert_eq!(statuses("/opt/site.conf", &given), []);
        assert_eq!(statuses("other.conf", &given), [Failed]);
    }
}
