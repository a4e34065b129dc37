//! The API server, the host's credential, its bundle and its clock.

use kube::{Api, Client};
use sna_api::bundle::PoolSecrets;
use sna_api::client::KubeError;
use sna_api::token::TokenClaims;
use sna_api::{Bundle, NodeSetMember, format_time};
use sna_host::paths::STATE_DIR;

use super::saved::{SavedHost, claims};
use crate::{CheckName, Verdict, Verdicts, ask, pool_objects, server_time, verdicts};

const JOIN_AGAIN: &str = "run `slurm-node-agent join` with a new token, or `leave` if the host was removed";
const CHECK_CONTROLLER: &str = "run `slurm-node-agent doctor` with a kubeconfig, which checks the controller";

/// How far the host's reads got.
pub enum KubeLookup {
    NoClient(String),
    Unreachable(KubeError),
    Answers { time: Option<i64>, skew: Option<i64>, pool: Result<Box<PoolObjects>, KubeError> },
}

pub struct PoolObjects {
    bundle: Result<Bundle, String>,
    secrets: Result<PoolSecrets, String>,
}

pub async fn probe(saved: &SavedHost, client: &Result<Client, String>) -> KubeLookup {
    let (client, node) = match (client, &saved.node) {
        (Ok(client), Some(node)) => (client, node),
        (Err(cause), _) => return KubeLookup::NoClient(cause.clone()),
        (_, None) => return KubeLookup::NoClient("the kubeconfig's token is not a host's".to_owned()),
    };
    let time = match server_time(client).await {
        Ok(time) => time,
        Err(error) => return KubeLookup::Unreachable(error),
    };
    let skew = time.map(|time| sna_api::now().cast_signed() - time);
    let pool = async {
        let member = ask(Api::<NodeSetMember>::default_namespaced(client.clone()).get(node.as_str())).await?;
        let (map, secret) = pool_objects(client, &member.spec.node_set).await;
        Ok(Box::new(PoolObjects {
            bundle: text(map).and_then(|map| text(Bundle::from_config_map(&map))),
            secrets: text(secret).and_then(|secret| text(PoolSecrets::from_secret(&secret))),
        }))
    };
    KubeLookup::Answers { time, skew, pool: pool.await }
}

fn text<T>(outcome: Result<T, impl ToString>) -> Result<T, String> {
    outcome.map_err(|error| error.to_string())
}

impl KubeLookup {
    fn pool(&self) -> Option<&PoolObjects> {
        if let Self::Answers { pool: Ok(pool), .. } = self { Some(pool) } else { None }
    }

    pub fn slurm_key(&self) -> Option<&[u8]> {
        Some(&self.pool()?.secrets.as_ref().ok()?.slurm_key)
    }

    pub fn evaluate(&self, results: &mut Verdicts, saved: &SavedHost) {
        let url = saved.credentials.as_ref().map_or("", |credentials| &credentials.server.url);
        let unreachable = |error: &KubeError| {
            let fix = format!(
                "check the route, firewall and clock between this host and {url}; jobs run meanwhile"
            );
            (Verdict::failed(error.to_string(), fix), Verdict::needs(CheckName::Kubernetes))
        };
        let (kubernetes, credential) = match self {
            Self::NoClient(cause) => {
                (Verdict::needs(CheckName::Credential), Verdict::failed(cause, JOIN_AGAIN))
            }
            Self::Unreachable(error) => unreachable(error),
            Self::Answers { pool: Err(error), .. } if !matches!(error.code(), Some(401 | 403 | 404)) => {
                unreachable(error)
            }
            Self::Answers { time, pool, .. } => {
                let now = time.map_or_else(sna_api::now, i64::unsigned_abs);
                let refusal = pool.as_ref().err().and_then(KubeError::code);
                (Verdict::ok(format!("{url} answers")), credential(&claims(&saved.credentials), now, refusal))
            }
        };
        let clock = match self {
            Self::NoClient(_) => Verdict::needs(CheckName::Credential),
            Self::Unreachable(_) => Verdict::needs(CheckName::Kubernetes),
            Self::Answers { skew: Some(skew), .. } => verdicts::clock(*skew),
            Self::Answers { skew: None, .. } => Verdict::skipped("the API server sent no date"),
        };
        results.set(CheckName::Kubernetes, kubernetes);
        results.set(CheckName::Credential, credential);
        results.set(CheckName::Clock, clock);
        results.set(CheckName::Bundle, self.bundle(saved));
    }

    fn bundle(&self, saved: &SavedHost) -> Verdict {
        let restart = "restart the agent, which fetches it from Kubernetes";
        let pool_config = match &saved.pool_config {
            Ok(pool_config) => pool_config,
            Err(cause) => {
                return Verdict::failed(format!("the bundle in {STATE_DIR} is unusable: {cause}"), restart);
            }
        };
        match self.pool() {
            None => Verdict::skipped("the saved bundle is valid, and cannot be compared with the cluster's"),
            Some(PoolObjects { bundle: Err(cause), .. } | PoolObjects { secrets: Err(cause), .. }) => {
                Verdict::failed(format!("the cluster's bundle is unusable: {cause}"), CHECK_CONTROLLER)
            }
            Some(PoolObjects { bundle: Ok(bundle), .. }) if *bundle != pool_config.bundle => {
                Verdict::warning("the saved bundle is not the cluster's newest", restart)
            }
            Some(_) => Verdict::ok("the saved bundle is the cluster's newest"),
        }
    }
}

fn credential(claims: &TokenClaims, now: u64, refusal: Option<u16>) -> Verdict {
    let end = format_time(claims.exp);
    match refusal {
        Some(404) => Verdict::failed(
            "the host's NodeSetMember is gone, or its CRD",
            format!("{CHECK_CONTROLLER} and the CRDs"),
        ),
        Some(_) if (1..=now).contains(&claims.exp) => {
            Verdict::failed(format!("the host's credential expired at {end}"), JOIN_AGAIN)
        }
        Some(_) => Verdict::failed("Kubernetes refuses the host's credential: it was revoked", JOIN_AGAIN),
        None if claims.exp == 0 => Verdict::ok("accepted, and has no expiry"),
        // The agent renews it at half of its life.
        None if now > claims.half_life().midpoint(claims.exp) => Verdict::warning(
            format!("the host's credential has not been renewed, and expires at {end}"),
            "keep the agent running, which renews it, and see its log",
        ),
        None => Verdict::ok(format!("accepted, and valid until {end}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::CheckStatus;

    #[test]
    fn expiry_is_foretold_and_told_from_revocation() {
        let claims: TokenClaims = serde_json::from_str(r#"{"iat":1798000000,"exp":1798100000}"#).unwrap();
        assert_eq!(credential(&claims, 1_798_060_000, None).status, CheckStatus::Ok);
        assert_eq!(credential(&claims, 1_798_090_000, None).status, CheckStatus::Warning);
        assert!(credential(&claims, 1_798_090_000, Some(401)).message().contains("revoked"));
        assert!(credential(&claims, 1_798_100_001, Some(401)).message().contains("expired at 2026-12-24"));
        assert!(credential(&claims, 1_798_060_000, Some(404)).message().contains("NodeSetMember is gone"));
    }
}
