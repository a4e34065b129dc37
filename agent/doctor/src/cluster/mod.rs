//! `doctor` with a kubeconfig. It only reads.

mod identities;
mod includes;
mod leases;
mod members;
mod paths;
mod pools;

use k8s_openapi::api::admissionregistration::v1::{
    ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use kube::api::ListParams;
use kube::{Api, Client, Config, ResourceExt};
use sna_api::client::KubeError;
use sna_api::names::{HOST_GROUP_POLICY, PRODUCT};
use sna_api::partition::Partition;
use sna_api::{HostPool, JoinRequest, NodeSetMember, conditions};
use sna_plan::ConditionType::Ready;

use self::identities::Identities;
use self::leases::Leases;
use self::members::MemberChecks;
use crate::verdicts::unreadable;
use crate::{CheckName, CheckResult, Verdict, about, ask, gather, server_time};

const INSTALL: &str = "upgrade the chart, or run `slurm-node-agent crds | kubectl apply --server-side -f -`";
const AFTER_THE_CRDS: [CheckName; 2] = [CheckName::Controller, CheckName::Pool];

/// `choose` lists the members to check, which are all of them if `is_everything`.
pub async fn examine(
    config: anyhow::Result<Config>,
    choose: impl AsyncFnOnce(&Client) -> anyhow::Result<Vec<NodeSetMember>>,
    is_everything: bool,
) -> anyhow::Result<Vec<CheckResult>> {
    let whole = |(name, verdict)| (name, None, verdict);
    let (client, url, now) = match reach(config).await {
        Ok(reached) => reached,
        Err(verdict) => return Ok(gather(unreached(verdict).map(whole))),
    };
    let (served, policy) = tokio::join!(served_kinds(&client), policy(&client));
    let mut verdicts =
        vec![(CheckName::Kubernetes, Verdict::ok(format!("{url} answers"))), (CheckName::Policy, policy)];
    match served {
        Ok(()) => verdicts.push((CheckName::Crds, Verdict::ok("installed"))),
        Err(error) if error.code() == Some(404) => {
            let missing = Verdict::failed("a CRD of slurm-node-agent is not installed", INSTALL);
            verdicts.push((CheckName::Crds, missing));
            verdicts.extend(AFTER_THE_CRDS.map(|name| (name, Verdict::needs(CheckName::Crds))));
            return Ok(gather(verdicts.into_iter().map(whole)));
        }
        Err(error) => {
            let fix = "use a kubeconfig that may read HostPools and NodeSetMembers in the Slinky release's namespace (-n)";
            return Ok(gather(unreached(Verdict::failed(error.to_string(), fix)).map(whole)));
        }
    }

    let (members, leases, identities) =
        tokio::join!(choose(&client), Leases::read(&client, now), Identities::read(&client));
    let members = members?;
    anyhow::ensure!(is_everything || !members.is_empty(), "no member has those labels");
    let controller = leases.as_ref().map_or_else(unreadable, Leases::controller);
    let pools = pools::examine(&client, &members, is_everything, &controller, now).await?;
    verdicts.push((CheckName::Controller, controller));
    if pools.is_empty() {
        let message = format!("the namespace {} has no HostPool", client.default_namespace());
        let fix = "give the Slinky release's namespace with -n; to begin, run `slurm-node-agent setup`, and then `token create`, which makes a pool";
        verdicts.push((CheckName::Pool, Verdict::warning(message, fix)));
    }

    let of_paths = paths::examine(&client, &members, &pools).await;
    let fleet = MemberChecks::new(&members, &pools, leases, identities);
    let of_pools = pools.iter().flat_map(|(name, pool)| about(name.clone(), pool.verdicts.clone()));
    let of_members = members.iter().flat_map(|member| about(member.name_any(), fleet.evaluate(member)));
    let of_clusters = if is_everything { includes::examine(&client).await } else { Vec::new() };
    let of_partitions = if is_everything { unready_partitions(&client).await } else { Vec::new() };
    Ok(gather(
        verdicts
            .into_iter()
            .map(whole)
            .chain(of_clusters)
            .chain(of_partitions)
            .chain(of_pools)
            .chain(of_members)
            .chain(of_paths),
    ))
}

async fn unready_partitions(client: &Client) -> Vec<(CheckName, Option<String>, Verdict)> {
    let listed = ask(Api::<Partition>::default_namespaced(client.clone()).list(&ListParams::default())).await;
    let verdict = |partition: Partition| {
        let ready = conditions::find(&partition.status.as_ref()?.conditions, Ready)
            .filter(|it| conditions::is_false(it))?;
        let verdict = Verdict::warning(&ready.message, "see `kubectl describe partition`");
        Some((CheckName::Partitions, Some(partition.name_any()), verdict))
    };
    listed.into_iter().flatten().filter_map(verdict).collect()
}

fn unreached(verdict: Verdict) -> impl Iterator<Item = (CheckName, Verdict)> {
    let rest = [CheckName::Crds, CheckName::Policy].into_iter().chain(AFTER_THE_CRDS);
    rest.map(|name| (name, Verdict::needs(CheckName::Kubernetes))).chain([(CheckName::Kubernetes, verdict)])
}

/// A client, its server and the time there.
async fn reach(config: anyhow::Result<Config>) -> Result<(Client, String, i64), Verdict> {
    let mend =
        |cause: String| Verdict::failed(cause, "fix the kubeconfig until `kubectl get nsm` works with it");
    let config = config.map_err(|error| mend(format!("{error:#}")))?;
    let url = config.cluster_url.to_string().trim_end_matches('/').to_owned();
    let client = sna_api::client::connect(config).map_err(|error| mend(error.to_string()))?;
    let fix = format!("check that {url} is the right cluster, and that this machine can reach it");
    let time = server_time(&client).await.map_err(|error| Verdict::failed(error.to_string(), fix))?;
    Ok((client, url, time.unwrap_or_else(|| sna_api::now().cast_signed())))
}

/// Lists them, since reading a CRD itself takes a cluster-wide right.
async fn served_kinds(client: &Client) -> Result<(), KubeError> {
    let one = ListParams::default().limit(1);
    let pools = Api::<HostPool>::default_namespaced(client.clone());
    let members = Api::<NodeSetMember>::default_namespaced(client.clone());
    let requests = Api::<JoinRequest>::default_namespaced(client.clone());
    let (pools, members, requests) = tokio::join!(
        ask(pools.list_metadata(&one)),
        ask(members.list_metadata(&one)),
        ask(requests.list_metadata(&one))
    );
    pools?;
    members?;
    requests.err().filter(|error| error.code() == Some(404)).map_or(Ok(()), Err)
}

async fn policy(client: &Client) -> Verdict {
    match tokio::try_join!(policy_defect(client, PRODUCT), policy_defect(client, HOST_GROUP_POLICY)) {
        Ok((Some(what), _)) => Verdict::failed(
            format!("the admission policy {what}, so a host could write other hosts' objects"),
            INSTALL,
        ),
        Ok((_, Some(what))) => Verdict::warning(
            format!(
                "the admission policy {HOST_GROUP_POLICY} {what}, so each host has a RoleBinding, which slows a large fleet"
            ),
            INSTALL,
        ),
        Ok(_) => Verdict::ok("in force"),
        Err(error) => unreadable(&error),
    }
}

async fn policy_defect(client: &Client, name: &str) -> Result<Option<&'static str>, KubeError> {
    let policies = Api::<ValidatingAdmissionPolicy>::all(client.clone());
    let bindings = Api::<ValidatingAdmissionPolicyBinding>::all(client.clone());
    match tokio::try_join!(ask(policies.get_metadata(name)), ask(bindings.get(name))) {
        Ok((_, binding)) => Ok((!sna_api::manifests::denies(&binding)).then_some("denies nothing")),
        Err(error) if error.code() == Some(404) => Ok(Some("or its binding is missing")),
        Err(error) => Err(error),
    }
}
