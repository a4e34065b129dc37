//! `remove`, `readmit` and `release-members`.

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sna_api::client::call_opt;
use sna_api::names::{FORCE_ANNOTATION, NodeName, host_object};
use sna_plan::Phase;
use sna_slurm::hostlist;

use super::members;
use super::wait::{self, Gone, WaitState};
use crate::args::{KubeArgs, RemoveArgs, Targets};
use crate::{outcome, output};

/// No error, so that a removal can be repeated.
fn say_absent(client: &Client, names: &[String]) {
    let names = hostlist::compress(names.iter().map(String::as_str));
    let which = if names.is_empty() { "that matches" } else { &names };
    output::line(&format!(
        "Namespace {} has no member {which}, so there is nothing to do for that.",
        client.default_namespace()
    ));
}

pub async fn remove(kube: &KubeArgs, args: &RemoveArgs) -> anyhow::Result<()> {
    let client = super::connect(kube).await?;
    let api = members::api(&client);
    let (chosen, missing) = members::find(&client, &args.targets).await?;
    if chosen.is_empty() || !missing.is_empty() {
        say_absent(&client, &missing);
    }
    if chosen.is_empty() {
        return Ok(());
    }
    let mut live = chosen.iter().filter(|member| member.phase() != Phase::Unknown);
    if let Some(pod) = live.find_map(|member| member.pod()) {
        anyhow::bail!("{pod} is a Slinky pod, so nothing was changed: scale its NodeSet, or drain it");
    }
    let members = members::change_each(&client, chosen, async |member| {
        let this_one = Preconditions { uid: member.uid(), resource_version: None };
        call_opt(api.delete(&member.name_any(), &DeleteParams::default().preconditions(this_one))).await?;
        // After the deletion, so that a failure cannot leave the mark for some later removal.
        if args.how.force {
            let mark = json!({"uid": member.uid(), "annotations": {FORCE_ANNOTATION: member.uid()}});
            let patch = Patch::Merge(json!({"metadata": mark}));
            call_opt(api.patch(&member.name_any(), &PatchParams::default(), &patch)).await?;
        }
        let is_forced = member.annotations().contains_key(FORCE_ANNOTATION);
        outcome::host_changed(&member.name_any(), !member.is_deleted() || args.how.force && !is_forced);
        Ok(member.clone())
    })
    .await?;
    if args.how.no_wait {
        members.iter().for_each(|member| output::line(&format!("{} is set to leave.", member.name_any())));
        return Ok(());
    }
    let progress = |member: &sna_api::NodeSetMember| {
        Ok(match member.leave_order() {
            None => WaitState::Waiting("waiting for the controller".to_owned()),
            Some(_) => wait::for_jobs(member).unwrap_or_else(|| wait::explained(member)),
        })
    };
    wait::follow(&client, &members, Gone::IsRemoval, args.how.timeout, progress).await
}

pub async fn readmit(kube: &KubeArgs, name: &NodeName) -> anyhow::Result<()> {
    let client = super::connect(kube).await?;
    if sna_controller::removed_nodes::forget(&client, name.as_str()).await? {
        outcome::host_changed(name.as_str(), true);
        output::line(&format!(
            "The DaemonSet may join {name} again. To have it do so now, delete its pod there."
        ));
        return Ok(());
    }
    let (_, missing) =
        members::find(&client, &Targets { names: vec![name.to_string()], ..Targets::default() }).await?;
    if !missing.is_empty() {
        say_absent(&client, &missing);
        return Ok(());
    }
    let accounts = Api::<ServiceAccount>::default_namespaced(client.clone());
    let account = call_opt(accounts.get_metadata(&host_object(name.as_str()))).await;
    sna_controller::revoke(&client, name.as_str()).await?;
    outcome::host_changed(name.as_str(), !matches!(account, Ok(None)));
    output::line(&format!(
        "The old credential of {name} is revoked, and the next host to join under that name gets it."
    ));
    Ok(())
}

pub async fn release_members(kube: &KubeArgs) -> anyhow::Result<()> {
    let count = sna_controller::release_members(&super::connect(kube).await?).await?;
    outcome::changed(count > 0);
    output::line(&format!(
        "Members released: {count}. They no longer have the controller's finalizer, and their hosts stay \
         in Slurm."
    ));
    Ok(())
}
