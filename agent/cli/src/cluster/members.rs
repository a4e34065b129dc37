//! Choosing and listing members.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde::Serialize;
use serde_json::json;
use sna_api::NodeSetMember;
use sna_api::client::{KubeError, call, call_opt};
use sna_api::member::{DrainRequest, MemberStatus};
use sna_api::names::is_object_name;
use sna_controller::key_request::KeyRequest;
use sna_plan::ConditionType::Ready;
use sna_plan::{Phase, SlurmNode};

use crate::args::{KubeArgs, MembersArgs, OutputFormat, Targets};
use crate::output::{self, Mark};

const PAGE: u32 = 500;
const PARALLEL_CALLS: usize = 32;

pub fn api(client: &Client) -> Api<NodeSetMember> {
    Api::default_namespaced(client.clone())
}

/// All the members named, or none: a typo must not leave a change half made.
pub async fn choose(client: &Client, targets: &Targets) -> anyhow::Result<Vec<NodeSetMember>> {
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
    let missing: Vec<&str> =
        names.iter().filter(|name| !found.contains_key(*name)).map(String::as_str).collect();
    if !missing.is_empty() {
        let (namespace, missing) = (client.default_namespace(), sna_plan::one_line(&missing.join(", "), 200));
        bail!(
            "namespace {namespace} has no member {missing}, so nothing was changed: see `slurm-node-agent members`"
        );
    }
    Ok(found.into_values().collect())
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

/// Makes one change to every member. A failure stops none of the others.
pub async fn change_each(
    client: &Client,
    members: Vec<NodeSetMember>,
    change: impl AsyncFn(&NodeSetMember) -> Result<NodeSetMember, KubeError>,
) -> anyhow::Result<Vec<NodeSetMember>> {
    let namespace = client.default_namespace();
    ensure!(!members.is_empty(), "no member in namespace {namespace} matches, so nothing was changed");
    let change = async |member: &NodeSetMember| {
        change(member).await.with_context(|| format!("{} was not changed", member.name_any()))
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

/// One element of `members -o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    node_set: String,
    role: &'static str,
    labels: BTreeMap<String, String>,
    drain: BTreeMap<String, DrainRequest>,
    #[serde(flatten)]
    status: MemberStatus,
}

pub async fn list(kube: &KubeArgs, args: &MembersArgs) -> anyhow::Result<()> {
    let client = super::connect(kube).await?;
    let members = choose(&client, &args.targets).await?;
    if args.format.output == OutputFormat::Json {
        let listed = members.into_iter().map(|member| Listed {
            name: member.name_any(),
            role: if member.is_login() { "login" } else { "compute" },
            labels: member.labels().clone(),
            status: MemberStatus { phase: Some(member.phase()), ..member.status.unwrap_or_default() },
            node_set: member.spec.node_set,
            drain: member.spec.drain,
        });
        return output::json(&listed.collect::<Vec<_>>());
    }
    if members.is_empty() {
        output::progress(&format!("No members in namespace {}.", client.default_namespace()));
        return Ok(());
    }
    let header = ["NAME", "NODESET", "PHASE", "SLURM", "CPUS", "GPUS", "SLURMD", "INSTALLED", "REASON"]
        .map(String::from);
    let mark = |member: &NodeSetMember| Mark { column: 2, colour: output::phase_colour(member.phase()) };
    let rows = members.iter().map(|member| (row(member), Some(mark(member))));
    output::marked_table([(header, None)].into_iter().chain(rows));
    // Listing members takes no right to read Secrets, so a refusal is no error.
    if let Ok(Some(change)) = KeyRequest::under_way(&client).await {
        output::progress(&change);
    }
    if members.len() > 1 {
        let count = |phase| members.iter().filter(|member| member.phase() == phase).count();
        let phases = Phase::ALL.into_iter().filter(|phase| count(*phase) > 0);
        let counts: Vec<String> = phases.map(|phase| format!("{} {phase}", count(phase))).collect();
        output::progress(&format!("{} members: {}", members.len(), counts.join(", ")));
    }
    Ok(())
}

fn row(member: &NodeSetMember) -> [String; 9] {
    let hardware = member.hardware();
    let count = |count: Option<u32>| count.map_or("-".to_owned(), |count| count.to_string());
    let mirror = member.mirror().cloned().unwrap_or_default();
    let is_unanswered = !member.spec.drain.is_empty() && member.current(Ready).is_none();
    let reason: &str = match (member.phase(), member.condition(Ready)) {
        (Phase::Unknown | Phase::Joining | Phase::Testing | Phase::Leaving, Some(ready)) => &ready.message,
        (_, Some(ready)) if member.is_silent() || member.work().is_some_and(|work| work.wants_repair) => {
            &ready.message
        }
        (Phase::Down, Some(ready)) if member.is_login() => &ready.message,
        _ if !mirror.reason.is_empty() => &mirror.reason,
        _ if is_unanswered => "a drain is requested, and the agent has not acted on it yet",
        _ => member.work().map_or(&mirror.reason, |work| &work.message),
    };
    let version = |text: &str| if text.is_empty() { "-".to_owned() } else { text.to_owned() };
    [
        member.name_any(),
        member.spec.node_set.clone(),
        member.phase().to_string(),
        if member.is_login() { "login host".to_owned() } else { mirror.describe_state() },
        count(hardware.map(|hardware| hardware.cpus)),
        count(hardware.map(|hardware| hardware.gpus)),
        version(&mirror.version),
        version(member.agent().map_or("", |agent| &agent.installed_slurmd)),
        sna_plan::one_line(reason, 100),
    ]
}
