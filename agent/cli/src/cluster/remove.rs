//! `remove`, `readmit` and `release-members`.

use kube::ResourceExt;
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use serde_json::json;
use sna_api::client::call_opt;
use sna_api::names::{FORCE_ANNOTATION, NodeName};
use sna_plan::Phase;

use super::members;
use super::wait::{self, Gone, WaitState};
use crate::args::{KubeArgs, RemoveArgs, Targets};
use crate::output;

pub async fn remove(kube: &KubeArgs, args: &RemoveArgs) -> anyhow::Result<()> {
    let client = super::connect(kube).await?;
    let api = members::api(&client);
    let chosen = members::choose(&client, &args.targets).await?;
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
        Ok(member.clone())
    })
    .await?;
    if args.how.no_wait {
        members.iter().for_each(|member| output::line(&format!("{} is set to leave.", member.name_any())));
        return Ok(());
    }
    let progress = |member: &sna_api::NodeSetMember| {
        Ok(WaitState::Waiting(match member.leave_order() {
            None => "waiting for the controller".to_owned(),
            Some(_) => wait::describe(member),
        }))
    };
    wait::follow(&client, &members, Gone::IsRemoval, args.how.timeout, progress).await
}

pub async fn readmit(kube: &KubeArgs, name: &NodeName) -> anyhow::Result<()> {
    let client = super::connect(kube).await?;
    if sna_controller::removed_nodes::forget(&client, name.as_str()).await? {
        output::line(&format!(
            "The DaemonSet may join {name} again. To have it do so now, delete its pod there."
        ));
        return Ok(());
    }
    members::choose(&client, &Targets { names: vec![name.to_string()], ..Targets::default() }).await?;
    sna_controller::revoke(&client, name.as_str()).await?;
    output::line(&format!(
        "The old credential of {name} is revoked, and the next host to join under that name gets it."
    ));
    Ok(())
}

pub async fn release_members(kube: &KubeArgs) -> anyhow::Result<()> {
    let count = sna_controller::release_members(&super::connect(kube).await?).await?;
    output::line(&format!(
        "Members released: {count}. They no longer have the controller's finalizer, and their hosts stay \
         in Slurm."
    ));
    Ok(())
}
