//! Each pool's conditions and bundle, and Slurm as its hosts reach it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use kube::api::ListParams;
use kube::{Api, Client, ResourceExt};
use sna_api::bundle::{PoolSecrets, RestRoute};
use sna_api::client::KubeError;
use sna_api::conditions::{is_false, is_true};
use sna_api::token::TokenClaims;
use sna_api::{Bundle, HostPool, NodeSetMember};
use sna_plan::ConditionType::{
    AddressRoutable, BmcsUsable, ConfigValid, HostsAlike, RestApiReachable, RoomForNodes,
};
use sna_slurm::{Node, Rest};

use crate::verdicts::unreadable;
use crate::{CheckName, CheckStatus, Verdict, ask, pool_objects};

/// slurmrestd takes 10 s to report a dead slurmctld.
const SLURM_DEADLINE: Duration = Duration::from_secs(12);
const CONTROLLER_REWRITES: &str =
    "see the controller's log, and restart it to have it write the bundle again";

type SlurmNodes = Rc<HashMap<String, Node>>;

pub struct PoolResults {
    pub verdicts: Vec<(CheckName, Verdict)>,
    pub bundle: Option<Bundle>,
    /// Slurm's nodes, if it could be read from here.
    pub nodes: Option<SlurmNodes>,
    /// A live controller reads Slurm, so that members' `status.slurm` is current.
    pub mirrored: bool,
}

struct Published {
    verdict: Verdict,
    bundle: Option<Bundle>,
    token: Option<String>,
}

/// The members' pools, and with `all` those that have none yet.
pub async fn examine(
    client: &Client,
    members: &[NodeSetMember],
    all: bool,
    controller: &Verdict,
    now: i64,
) -> Result<BTreeMap<String, PoolResults>, KubeError> {
    let objects =
        ask(Api::<HostPool>::default_namespaced(client.clone()).list(&ListParams::default())).await?;
    let in_use = members.iter().map(|member| member.pool().clone());
    let names: BTreeSet<String> =
        in_use.chain(objects.iter().filter(|_| all).map(HostPool::name_any)).collect();
    let published = join_all(names.iter().map(|name| read_published(client, name, now))).await;

    // Pools of one cluster share one read, which may be large.
    let mut routes: Vec<(&RestRoute, &str)> = Vec::new();
    for (route, token) in published.iter().filter_map(Published::route) {
        if routes.iter().all(|(known, _)| *known != route) {
            routes.push((route, token));
        }
    }
    let reads = join_all(routes.iter().map(|(route, token)| read_slurm(client, route, token))).await;

    let evaluate = |(name, published): (&String, &Published)| {
        let object = objects.iter().find(|pool| pool.name_any() == *name);
        let route = published.route().map(|(route, _)| route);
        let read =
            routes.iter().zip(&reads).find(|((known, _), _)| Some(*known) == route).map(|(_, read)| read);
        // What a stopped controller last wrote may no longer hold.
        let reachable = object.and_then(|pool| pool.condition(RestApiReachable));
        let reachable = reachable.filter(|_| controller.status == CheckStatus::Ok);
        let mirrored = reachable.is_some_and(is_true);
        let slurmrestd = match (read, reachable) {
            (Some(Ok(_)), _) => Verdict::ok("slurmrestd answers at the address that hosts use"),
            (Some(Err(cause)), _) if mirrored && matches!(route, Some(RestRoute::Direct { .. })) => {
                Verdict::warning(format!("only the controller reaches it: {cause}"), "run doctor on a host")
            }
            (Some(Err(cause)), _) => Verdict::failed(
                cause,
                "check that slurmctld and slurmrestd run (restapi.replicas in Slinky's values), and the pool's spec.restApi",
            ),
            (None, Some(condition)) if is_false(condition) => advice(Verdict::failed, &condition.message),
            (None, _) if mirrored => Verdict::ok("slurmrestd answers the controller"),
            (None, _) => Verdict::needs(CheckName::Bundle),
        };
        let conditions = conditions(object, controller);
        let bundle = match &published.bundle {
            None if conditions.is_failed() => Verdict::needs(CheckName::Pool),
            _ => published.verdict.clone(),
        };
        let verdicts = vec![
            (CheckName::Pool, conditions),
            (CheckName::Bundle, bundle),
            (CheckName::Slurmrestd, slurmrestd),
        ];
        let nodes = read.and_then(|read| read.clone().ok());
        (name.clone(), PoolResults { verdicts, bundle: published.bundle.clone(), nodes, mirrored })
    };
    Ok(names.iter().zip(&published).map(evaluate).collect())
}

/// A condition's message goes on to name the setting that mends it.
fn advice(verdict: fn(String, String) -> Verdict, message: &str) -> Verdict {
    let (fault, fix) =
        message.split_once(". ").unwrap_or((message, "fix that in the HostPool or in Slinky's values"));
    verdict(fault.to_owned(), fix.to_owned())
}

fn conditions(pool: Option<&HostPool>, controller: &Verdict) -> Verdict {
    let Some(pool) = pool else {
        let fix = "create it again; `slurm-node-agent token create --nodeset NAME` does";
        let message = "members name this HostPool, which does not exist, so no host can join it";
        return Verdict::warning(message, fix);
    };
    if controller.is_failed() {
        return Verdict::needs(CheckName::Controller);
    }
    let current = pool.condition(ConfigValid).filter(|it| it.observed_generation == pool.metadata.generation);
    let Some(config) = current else {
        let message = "the controller has not yet checked the pool's current spec";
        return Verdict::warning(message, "see the controller's log");
    };
    let doubts = [AddressRoutable, RoomForNodes, BmcsUsable, HostsAlike]
        .into_iter()
        .filter_map(|kind| pool.condition(kind));
    match doubts.into_iter().find(|condition| is_false(condition)) {
        _ if !is_true(config) => advice(Verdict::failed, &config.message),
        Some(doubt) => advice(Verdict::warning, &doubt.message),
        None => Verdict::ok("the pool's settings and Slinky's are valid"),
    }
}

impl Published {
    fn route(&self) -> Option<(&RestRoute, &str)> {
        self.bundle.as_ref()?.rest.as_ref().zip(self.token.as_deref())
    }
}

async fn read_published(client: &Client, pool: &str, now: i64) -> Published {
    let (map, secret) = pool_objects(client, pool).await;
    let unread = |kind: &str, error: KubeError| match error.code() {
        Some(404) => Verdict::failed(format!("the pool's {kind} is missing"), CONTROLLER_REWRITES),
        _ => unreadable(&error),
    };
    let invalid =
        |error: sna_api::bundle::BundleError| Verdict::failed(error.to_string(), CONTROLLER_REWRITES);
    let bundle = map.map_err(|error| unread("ConfigMap", error));
    let bundle = bundle.and_then(|map| Bundle::from_config_map(&map).map_err(invalid));
    let secrets = secret.map_err(|error| unread("Secret", error));
    let secrets = secrets.and_then(|secret| PoolSecrets::from_secret(&secret).map_err(invalid));
    let verdict = match (&bundle, &secrets) {
        (Err(verdict), _) | (_, Err(verdict)) => verdict.clone(),
        (Ok(bundle), Ok(secrets)) => judge_secrets(bundle, secrets, now),
    };
    // A token that is known to be bad would fail slurmrestd's check too.
    let token = secrets.ok().filter(|_| !verdict.is_failed()).map(|secrets| secrets.token);
    Published { verdict, bundle: bundle.ok(), token }
}

fn judge_secrets(bundle: &Bundle, secrets: &PoolSecrets, now: i64) -> Verdict {
    if secrets.fingerprint() != bundle.secrets_fingerprint {
        Verdict::failed("the pool's Secret is not the one that its bundle names", CONTROLLER_REWRITES)
    } else if TokenClaims::of(&secrets.token).exp <= now.unsigned_abs() {
        Verdict::failed("the pool's Slurm token has expired", CONTROLLER_REWRITES)
    } else {
        Verdict::ok("the pool's bundle and its Secret are published")
    }
}

async fn read_slurm(client: &Client, route: &RestRoute, token: &str) -> Result<SlurmNodes, String> {
    let read =
        tokio::time::timeout(SLURM_DEADLINE, async { Rest::new(route, client, token)?.overview().await });
    let late = |_| format!("slurmrestd gave no answer in {} s", SLURM_DEADLINE.as_secs());
    let overview = read.await.map_err(late)?.map_err(|error| error.to_string())?;
    Ok(Rc::new(overview.nodes.into_iter().map(|node| (node.name.clone(), node)).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_that_nobody_renewed_is_named() {
        // {"exp":1798100000}
        let secrets = PoolSecrets { slurm_key: vec![1], token: "e30.eyJleHAiOjE3OTgxMDAwMDB9.c2ln".into() };
        let bundle = Bundle { secrets_fingerprint: secrets.fingerprint(), ..Bundle::default() };
        assert_eq!(judge_secrets(&bundle, &secrets, 1_798_099_999).status, CheckStatus::Ok);
        assert!(judge_secrets(&bundle, &secrets, 1_798_100_000).message().contains("expired"));
        assert!(judge_secrets(&Bundle::default(), &secrets, 0).message().contains("not the one"));
    }
}
