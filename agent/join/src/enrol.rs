//! The joining host's credential, and its side of the exchange with the controller.

use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use kube::{Api, Client, ResourceExt};
use sna_api::bundle::PoolSecrets;
use sna_api::client::{self, Credentials, KubeError, Server, call, call_opt};
use sna_api::conditions::{is_false, is_true};
use sna_api::history::{HistorySpec, HostHistory};
use sna_api::names::{NodeName, bundle_object};
use sna_api::request::{JoinAnswer, RequestSpec};
use sna_api::seal::KeyPair;
use sna_api::token::{JoinToken, MAX_TOKEN_BYTES, TokenClaims};
use sna_api::{Bundle, HostPool, JoinRequest, NodeSetMember};
use sna_host::pool_config::fetch_secrets;
use sna_host::{files, machine, network};
use sna_plan::ConditionType::Ready;
use tokio::time::{Instant, sleep};

use crate::paths::{self, PathResults};

const CONTROLLER_DEADLINE: Duration = Duration::from_secs(30);
/// Slurm's credentials live 60 s, with no leeway.
const MAX_CLOCK_SKEW: i64 = 30;

/// A refusal that ends with the Lease of the last agent under this name, unless that agent still runs.
#[derive(Debug, thiserror::Error)]
#[error("{refusal}")]
pub struct LeaseNotExpired {
    refusal: String,
    pub seconds: u32,
}

/// What lets a host ask to join.
#[derive(Clone)]
pub enum JoinCredential {
    Token(JoinToken),
    Kubeconfig { config: Box<kube::Config>, pool: String },
}

impl JoinCredential {
    pub fn pool(&self) -> &str {
        match self {
            Self::Token(token) => &token.pool,
            Self::Kubeconfig { pool, .. } => pool,
        }
    }

    /// The Node that a DaemonSet's pod asks for.
    pub fn kubernetes_node(&self) -> Option<String> {
        match self {
            Self::Token(token) => TokenClaims::of(&token.credential).kubernetes_node(),
            Self::Kubeconfig { .. } => None,
        }
    }

    pub fn server_and_namespace(&self) -> (Server, String) {
        match self {
            Self::Token(token) => (token.server.as_reached_from_here(), token.namespace.clone()),
            Self::Kubeconfig { config, .. } => (Server::of(config), config.default_namespace.clone()),
        }
    }
}

/// `-` is standard input.
pub fn read_token(path: &Path) -> anyhow::Result<JoinToken> {
    // An error about the path would print it.
    ensure!(
        !path.to_string_lossy().contains("sna1."),
        "give a file's name, not the token: save it in a file, or pipe it in and give `-` as the name"
    );
    let bytes = match path.to_str() {
        Some("-") => files::read_from(std::io::stdin(), MAX_TOKEN_BYTES).context("cannot read the token")?,
        _ => files::read(path, MAX_TOKEN_BYTES)?.with_context(|| {
            format!(
                "{} does not exist: save the output of `slurm-node-agent token create` there",
                path.display()
            )
        })?,
    };
    Ok(JoinToken::decode(&files::decode(&bytes))?)
}

pub struct JoinClient {
    client: Client,
    server: Server,
    pub pool: String,
    /// Empty for a kubeconfig.
    claims: TokenClaims,
    /// When the token ends.
    expires: Option<u64>,
    login: bool,
    /// What the check has found, which the enrolment passes on.
    paths: OnceLock<PathResults>,
}

fn try_again(message: String) -> anyhow::Error {
    client::TryAgain(message).into()
}

/// Polls quickly at first, since the controller usually answers in milliseconds. A slow server is asked less often.
pub async fn poll<T>(
    deadline: Duration,
    mut attempt: impl AsyncFnMut() -> anyhow::Result<Option<T>>,
) -> anyhow::Result<Option<T>> {
    let started = Instant::now();
    loop {
        let asked = Instant::now();
        match attempt().await? {
            None if started.elapsed() < deadline => {
                let rest = (asked.elapsed() * 4).clamp(Duration::from_millis(10), Duration::from_secs(1));
                sleep(rest.max(started.elapsed() / 2)).await
            }
            outcome => return Ok(outcome),
        }
    }
}

impl JoinClient {
    pub async fn new(credential: JoinCredential) -> anyhow::Result<Self> {
        let ((server, namespace), pool) = (credential.server_and_namespace(), credential.pool().to_owned());
        let (client, claims, expires) = match credential {
            JoinCredential::Token(JoinToken { credential: token, expires, .. }) => {
                let credentials = Credentials { server: server.clone(), namespace, token };
                (credentials.connect().await?, TokenClaims::of(&credentials.token), Some(expires))
            }
            JoinCredential::Kubeconfig { config, .. } => {
                (client::connect(*config)?, TokenClaims::default(), None)
            }
        };
        Ok(Self { client, server, pool, claims, expires, login: false, paths: OnceLock::new() })
    }

    pub fn for_login(self, login: bool) -> Self {
        Self { login, ..self }
    }

    fn explain(&self, error: KubeError) -> anyhow::Error {
        let again = format!("make a new one with `slurm-node-agent token create --nodeset {}`", self.pool);
        match (error.code(), self.expires) {
            (Some(401 | 403), _) if self.claims.kubernetes_node().or(self.claims.pod()).is_some() => {
                let (account, pool) = (self.claims.account(), &self.pool);
                anyhow!("{error}. The chart gives {account} its Role: check the values of the pool {pool}")
            }
            (Some(401 | 403), Some(end)) if end <= sna_api::now() => {
                anyhow!("the join token expired at {}: {again}", sna_api::format_time(end))
            }
            (Some(401 | 403), Some(_)) => {
                anyhow!("the join token was revoked, or is for another cluster or pool: {again}")
            }
            (Some(_), _) => error.into(),
            // The proxy's URL may hold a password.
            (None, _) if matches!(self.server.proxy, sna_api::client::HttpProxy::Url(_)) => {
                try_again(format!(
                    "{error}. This host calls {} through the proxy in HTTPS_PROXY: check that proxy, or add the \
                 server to NO_PROXY",
                    self.server.url
                ))
            }
            (None, _) => try_again(format!(
                "{error}. Check the route, firewall and clock between this host and {}, or give hosts another address \
                 with `token create --server URL`",
                self.server.url
            )),
        }
    }

    /// Waits a little for a pool that was made a moment ago.
    pub async fn bundle(&self) -> anyhow::Result<(Bundle, HostPool)> {
        let name = &self.pool;
        let pools = Api::<HostPool>::default_namespaced(self.client.clone());
        let started = Instant::now();
        let ready = poll(CONTROLLER_DEADLINE / 2, async || {
            let pool = match call_opt(pools.get(name)).await {
                // A new token's Role takes a moment to be known.
                Err(error) if error.code() == Some(403) && started.elapsed() < Duration::from_secs(1) => {
                    return Ok(None);
                }
                pool => pool.map_err(|error| self.explain(error))?,
            };
            let pool = pool.with_context(|| {
                format!(
                    "there is no HostPool {name}: `slurm-node-agent token create --nodeset {name}` makes one"
                )
            })?;
            match pool.condition(Ready).filter(|ready| ready.observed_generation == pool.metadata.generation)
            {
                // The controller may be a moment behind something that was just mended.
                Some(ready) if is_false(ready) && started.elapsed() > Duration::from_secs(2) => {
                    let cause =
                        format!("the pool {name} is not ready: {}", ready.message.trim_end_matches('.'));
                    Err(if ready.reason == "SlurmUnreachable" { try_again(cause) } else { anyhow!(cause) })
                }
                Some(ready) if is_true(ready) => Ok(Some(pool)),
                _ => Ok(None),
            }
        });
        let pool = ready.await?.ok_or_else(|| self.no_controller())?;
        let maps = Api::<ConfigMap>::default_namespaced(self.client.clone());
        let map = call(maps.get(&bundle_object(name))).await.map_err(|error| self.explain(error))?;
        Ok((Bundle::from_config_map(&map)?, pool))
    }

    fn no_controller(&self) -> anyhow::Error {
        let namespace = self.client.default_namespace();
        try_again(format!(
            "the controller does not answer: check that `slurm-node-agent controller` runs for namespace {namespace}, and its log"
        ))
    }

    /// Asks whether the host could join, and tests its paths to the other nodes. It changes nothing.
    pub async fn check(&self, node: &NodeName, adopt: bool) -> anyhow::Result<JoinAnswer> {
        let answer = self.ask(node, adopt, None).await?;
        let _ = self.paths.set(paths::check(&answer, self.login).await?);
        Ok(answer)
    }

    /// The broken paths that the check has found, and that do not stop the join.
    pub fn path_warnings(&self) -> &[String] {
        self.paths.get().map_or(&[], |paths| &paths.warnings)
    }

    pub async fn enrol(&self, node: &NodeName, adopt: bool) -> anyhow::Result<(Credentials, JoinAnswer)> {
        // For a join that nobody watches.
        self.path_warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let keys = KeyPair::generate()?;
        let answer = self.ask(node, adopt, Some(keys.public_key())).await?;
        let token = keys.open(answer.credential.as_deref().unwrap_or_default())?;
        let namespace = self.client.default_namespace().to_owned();
        Ok((Credentials { server: self.server.clone(), namespace, token }, answer))
    }

    async fn ask(&self, node: &NodeName, adopt: bool, key: Option<String>) -> anyhow::Result<JoinAnswer> {
        let addresses = network::local_addresses().into_iter().filter(|address| !address.is_loopback());
        let spec = RequestSpec {
            node: node.to_string(),
            pool: self.pool.clone(),
            requester: self.claims.sub.clone(),
            kubernetes_node: self.claims.kubernetes_node(),
            pod: self.claims.pod(),
            machine: machine::fingerprint(),
            adopt,
            login: self.login,
            reaches_pods: self.paths.get().and_then(|paths| paths.reaches_pods),
            addresses: addresses.take(64).map(|address| address.to_string()).collect(),
            public_key: key,
        };
        let name = format!("{node}-{}", sna_api::seal::random_id()?);
        let requests = Api::<JoinRequest>::default_namespaced(self.client.clone());
        let created = call(requests.create(&PostParams::default(), &JoinRequest::new(&name, spec))).await;
        let created = created.map_err(|error| self.explain(error))?;
        let skew =
            created.creation_timestamp().map_or(0, |time| sna_api::now().cast_signed() - time.0.as_second());
        ensure!(
            skew.abs() <= MAX_CLOCK_SKEW || created.spec.public_key.is_some(),
            "this host's clock is {} s {} the cluster's, and Slurm rejects its messages at 60 s: synchronise it, with \
             chrony for example",
            skew.abs(),
            if skew > 0 { "ahead of" } else { "behind" }
        );
        let answer = poll(CONTROLLER_DEADLINE, async || {
            Ok(call(requests.get(&name)).await.map_err(|error| self.explain(error))?.status)
        });
        let answer = answer.await?.ok_or_else(|| self.no_controller())?;
        match &answer.refusal {
            Some(refusal) => {
                let refusal = sna_plan::one_line(refusal, 700).trim_end_matches('.').to_owned();
                match answer.retry_after_seconds {
                    Some(seconds) => bail!(LeaseNotExpired { refusal, seconds }),
                    None if answer.outage => Err(try_again(refusal)),
                    None => bail!(refusal),
                }
            }
            None => Ok(answer),
        }
    }
}

/// The first use of a new identity, which takes a moment to reach the API server's caches.
pub async fn first_reads(
    client: &Client,
    node: &NodeName,
    pool: &str,
) -> anyhow::Result<(NodeSetMember, PoolSecrets)> {
    let members = Api::<NodeSetMember>::default_namespaced(client.clone());
    let read =
        async || anyhow::Ok((call(members.get(node.as_str())).await?, fetch_secrets(client, pool).await?));
    match poll(Duration::from_secs(10), async || Ok(read().await.ok())).await? {
        Some(both) => Ok(both),
        None => read().await.context("the host's new identity does not work"),
    }
}

/// Empty for a host that has had no incident.
pub async fn read_history(client: &Client, node: &NodeName) -> anyhow::Result<HistorySpec> {
    match call(Api::<HostHistory>::default_namespaced(client.clone()).get(node.as_str())).await {
        // A controller that gives no right to it has no history either.
        Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(HistorySpec::default()),
        found => Ok(found.context("the host's history cannot be read")?.spec),
    }
}
