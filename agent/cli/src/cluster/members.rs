//! Choosing and changing members.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::member::MemberSpec;
use sna_api::names::is_object_name;
use sna_plan::SlurmNode;

use crate::args::Targets;
use crate::{outcome, output};

const PAGE: u32 = 500;
const PARALLEL_CALLS: usize = 32;

pub fn api(client: &Client) -> Api<NodeSetMember> {
    Api::default_namespaced(client.clone())
}

/// Returns the members, and the names that no member has.
pub async fn find(client: &Client, targets: &Targets) -> anyhow::Result<(Vec<NodeSetMember>, Vec<String>)> {
    let names = targets.expanded_names()?;
    let selected = ListParams { label_selector: targets.selector.clone(), ..ListParams::default() };
    let mut params = selected.limit(PAGE);
    if let Some(name) = names.first().filter(|name| names.len() == 1 && is_object_name(name)) {
        params = params.fields(&format!("metadata.name={name}"));
    }
    let mut found = BTreeMap::new();
    loop {
        let page = call_opt(api(client).list(&params)).await?.context(sna_api::manifests::NOT_INSTALLED)?;
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        let named = page.items.into_iter().map(|member| (member.name_any(), member));
        found.extend(named.filter(|(name, _)| names.is_empty() || names.contains(name)));
        if params.continue_token.is_none() {
            break;
        }
    }
    let missing = names.into_iter().filter(|name| !found.contains_key(name)).collect();
    Ok((found.into_values().collect(), missing))
}

/// All the members named, or none: a typo must not leave a change half made.
pub async fn choose(client: &Client, targets: &Targets) -> anyhow::Result<Vec<NodeSetMember>> {
    let (found, missing) = find(client, targets).await?;
    if !missing.is_empty() {
        let (namespace, missing) = (client.default_namespace(), sna_plan::one_line(&missing.join(", "), 200));
        bail!(
            "namespace {namespace} has no member {missing}, so nothing was changed: see `slurm-node-agent members`"
        );
    }
    Ok(found)
}

/// [`choose`], for work on Slurm nodes. A login host is refused if it is named, and else left out.
pub async fn choose_nodes(client: &Client, targets: &Targets) -> anyhow::Result<Vec<NodeSetMember>> {
    let mut members = choose(client, targets).await?;
    for login in members.extract_if(.., |member| member.is_login()) {
        let what = format!("{} is a login host and no Slurm node", login.name_any());
        ensure!(targets.names.is_empty(), "{what}, so nothing was changed");
        output::progress(&format!("{what}, so it is left out."));
    }
    Ok(members)
}

/// Merges `spec` into the member's, and returns the member as it then is.
pub async fn patch_spec(
    client: &Client,
    member: &NodeSetMember,
    spec: serde_json::Value,
) -> Result<NodeSetMember, KubeError> {
    let params =
        PatchParams { field_manager: Some("slurm-node-agent-cli".to_owned()), ..PatchParams::default() };
    call(api(client).patch(&member.name_any(), &params, &Patch::Merge(json!({"spec": spec})))).await
}

/// Whether the mirror has the node's record, and that passes `test`.
pub fn slurm_shows(member: &NodeSetMember, test: impl FnOnce(&SlurmNode) -> bool) -> bool {
    member.mirror().is_some_and(|mirror| mirror.reading().record().is_some_and(test))
}

pub fn require_some(client: &Client, members: &[NodeSetMember]) -> anyhow::Result<()> {
    let namespace = client.default_namespace();
    ensure!(!members.is_empty(), "no member in namespace {namespace} matches, so nothing was changed");
    Ok(())
}

/// Makes one change to every member. A failure stops none of the others.
pub async fn change_each(
    client: &Client,
    members: Vec<NodeSetMember>,
    change: impl AsyncFn(&NodeSetMember) -> Result<NodeSetMember, KubeError>,
) -> anyhow::Result<Vec<NodeSetMember>> {
    require_some(client, &members)?;
    let change = async |member: &NodeSetMember| {
        let after = change(member).await.with_context(|| format!("{} was not changed", member.name_any()))?;
        // The controller's orders may have changed meanwhile.
        let own = |member: &NodeSetMember| MemberSpec { assigned: None, ..member.spec.clone() };
        outcome::host_changed(&member.name_any(), own(&after) != own(member));
        anyhow::Ok(after)
    };
    let outcomes: Vec<_> =
        futures::stream::iter(&members).map(&change).buffered(PARALLEL_CALLS).collect().await;
    let failures = outcomes.iter().filter(|outcome| outcome.is_err()).count();
    match outcomes.into_iter().collect() {
        Err(error) if members.len() > 1 => {
            Err(error).with_context(|| format!("{failures} of {} members failed", members.len()))
        }
        changed => changed,
    }
}
