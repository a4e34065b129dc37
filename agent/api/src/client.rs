//! Kubernetes clients whose every call has a deadline.

mod http2;
mod proxy;
mod retry_after;

use std::time::Duration;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde::{Deserialize, Serialize};
use serde_json::json;

const CALL_DEADLINE: Duration = Duration::from_secs(10);
const CONNECT_DEADLINE: Duration = Duration::from_secs(4);

/// Where the API server is, and how to trust it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Server {
    pub url: String,
    /// Base64 of the PEM certificates, as in a kubeconfig. Empty means the system's.
    pub ca: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_server_name: Option<String>,
    /// Each host has its own, so a join token carries none.
    #[serde(skip)]
    pub proxy: HttpProxy,
}

/// The way to the API server. A host keeps the one that it joined by, since the daemon does not have the
/// environment of `join`.
#[derive(Clone, Default)]
pub enum HttpProxy {
    #[default]
    FromEnvironment,
    Direct,
    Url(String),
}

impl HttpProxy {
    fn url(&self) -> Option<&str> {
        if let Self::Url(url) = self { Some(url) } else { None }
    }
}

/// A host that has no proxy on record has not changed its way by finding that it needs none.
impl PartialEq for HttpProxy {
    fn eq(&self, other: &Self) -> bool {
        self.url() == other.url()
    }
}

/// The URL may hold a password.
impl std::fmt::Debug for HttpProxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.url().map_or("no proxy on record", |_| "a proxy"))
    }
}

impl Server {
    /// Settles the proxy by this process's environment.
    pub fn as_reached_from_here(&self) -> Self {
        let proxy = self.url.parse().ok().and_then(|url| proxy::for_server(&url));
        Self { proxy: proxy.map_or(HttpProxy::Direct, HttpProxy::Url), ..self.clone() }
    }

    pub fn of(config: &Config) -> Self {
        use base64::Engine;
        let base64 = base64::engine::general_purpose::STANDARD;
        let mut pem = String::new();
        for certificate in config.root_cert.iter().flatten() {
            pem.push_str("-----BEGIN CERTIFICATE-----\n");
            certificate.chunks(48).for_each(|line| pem.push_str(&(base64.encode(line) + "\n")));
            pem.push_str("-----END CERTIFICATE-----\n");
        }
        Self {
            url: config.cluster_url.to_string().trim_end_matches('/').to_owned(),
            ca: base64.encode(pem),
            tls_server_name: config.tls_server_name.clone(),
            proxy: match config.proxy_url.as_ref().filter(|_| !proxy::is_exempt(&config.cluster_url)) {
                Some(url) => HttpProxy::Url(url.to_string()),
                None => HttpProxy::Direct,
            },
        }
    }
}

/// A server, a namespace and a bearer token: what a host keeps in its kubeconfig.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    pub server: Server,
    pub namespace: String,
    pub token: String,
}

#[derive(Debug, thiserror::Error)]
pub enum KubeError {
    #[error("the Kubernetes API server did not answer within {} s", CALL_DEADLINE.as_secs())]
    Deadline,
    #[error("the Kubernetes API server answered {}: {}", .0.code, sna_plan::one_line(&.0.message, 600))]
    Refused(Box<kube::core::Status>),
    #[error("the Kubernetes API server cannot be reached: {0}")]
    Unreachable(String),
    #[error("the kubeconfig is not usable: {0}")]
    Kubeconfig(String),
}

/// A failure that may well be over at the next try.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct TryAgain(pub String);

/// Whether the error, or any of its causes, may well be over at the next try.
pub fn is_transient(error: &(dyn std::error::Error + 'static)) -> bool {
    std::iter::successors(Some(error), |error| error.source()).any(|cause| match cause.downcast_ref() {
        Some(KubeError::Deadline | KubeError::Unreachable(_)) => true,
        Some(refusal) => matches!(refusal.code(), Some(409 | 429 | 500..)),
        None => cause.is::<TryAgain>(),
    })
}

impl KubeError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Refused(status) => Some(status.code),
            _ => None,
        }
    }
}

impl From<kube::Error> for KubeError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Unreachable(root_cause(&other)),
        }
    }
}

/// The innermost message: HTTP stacks wrap "connection refused" in layers that say nothing.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let innermost = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    sna_plan::one_line(&innermost.to_string(), 300)
}

/// Gives a kube call its deadline.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, KubeError> {
    Ok(tokio::time::timeout(CALL_DEADLINE, request).await.map_err(|_| KubeError::Deadline)??)
}

/// Like [`call`], with 404 as `None`.
pub async fn call_opt<T>(request: impl Future<Output = kube::Result<T>>) -> Result<Option<T>, KubeError> {
    match call(request).await {
        Err(error) if error.code() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

pub fn connect(mut config: Config) -> Result<Client, KubeError> {
    config.proxy_url.take_if(|_| proxy::is_exempt(&config.cluster_url));
    config.connect_timeout = Some(CONNECT_DEADLINE);
    // A repeated Slurm write would act on a stale reading; callers retry with their own backoff.
    config.default_retry = false;
    Client::try_from(config).map_err(|error| KubeError::Kubeconfig(root_cause(&error)))
}

impl Credentials {
    pub fn to_kubeconfig(&self) -> String {
        let Server { url, ca, tls_server_name, proxy } = &self.server;
        let mut cluster = serde_json::Map::from_iter([("server".to_owned(), json!(url))]);
        cluster.extend((!ca.is_empty()).then(|| ("certificate-authority-data".to_owned(), json!(ca))));
        cluster.extend(tls_server_name.as_ref().map(|name| ("tls-server-name".to_owned(), json!(name))));
        if !matches!(proxy, HttpProxy::FromEnvironment) {
            cluster.insert("proxy-url".to_owned(), json!(proxy.url().unwrap_or_default()));
        }
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "host",
            "clusters": [{"name": "cluster", "cluster": cluster}],
            "users": [{"name": "host", "user": {"token": self.token}}],
            "contexts": [{"name": "host", "context": {"cluster": "cluster", "user": "host", "namespace": self.namespace}}],
        });
        format!("{config:#}\n")
    }

    /// Reads what [`Self::to_kubeconfig`] wrote. Parser errors are left out, as they quote the token.
    pub fn from_kubeconfig(text: &str) -> Result<Self, KubeError> {
        use secrecy::ExposeSecret;
        let read = || {
            let config: Kubeconfig =
                serde_json::from_str(text).ok().or_else(|| Kubeconfig::from_yaml(text).ok())?;
            let cluster = config.clusters.into_iter().next()?.cluster?;
            Some(Self {
                server: Server {
                    url: cluster.server?,
                    ca: cluster.certificate_authority_data.unwrap_or_default(),
                    tls_server_name: cluster.tls_server_name,
                    proxy: match cluster.proxy_url {
                        None => HttpProxy::FromEnvironment,
                        Some(url) if url.is_empty() => HttpProxy::Direct,
                        Some(url) => HttpProxy::Url(url),
                    },
                },
                namespace: config.contexts.into_iter().next()?.context?.namespace?,
                token: config.auth_infos.into_iter().next()?.auth_info?.token?.expose_secret().to_owned(),
            })
        };
        read().ok_or_else(|| KubeError::Kubeconfig("it lacks a server, a namespace or a token".to_owned()))
    }

    pub async fn connect(&self) -> Result<Client, KubeError> {
        let unusable = |error: &(dyn std::error::Error + 'static)| KubeError::Kubeconfig(root_cause(error));
        let kubeconfig = serde_json::from_str(&self.to_kubeconfig()).map_err(|error| unusable(&error))?;
        let config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
        let mut config = config.map_err(|error| unusable(&error))?;
        match &self.server.proxy {
            HttpProxy::FromEnvironment => {
                drop(config.proxy_url.take_if(|_| proxy::is_exempt(&config.cluster_url)))
            }
            proxy => {
                let proxy_url = proxy.url().map(str::parse::<http::Uri>).transpose();
                config.proxy_url = proxy_url.map_err(|error| unusable(&error))?;
            }
        }
        http2::client(&config, CONNECT_DEADLINE).map_err(|error| unusable(&*error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_survives_its_kubeconfig() {
        let (tls_server_name, proxy) = (Some("api".into()), HttpProxy::Url("http://proxy:3128".into()));
        let server = Server { url: "https://k8s:6443".into(), ca: "Q0E=".into(), tls_server_name, proxy };
        let login = Credentials { server, namespace: "slurm".into(), token: "secret".into() };
        assert!(Credentials::from_kubeconfig(&login.to_kubeconfig()).unwrap() == login);
        let cut = login.to_kubeconfig().replace("\"users\"", "users\"");
        assert!(!Credentials::from_kubeconfig(&cut).err().unwrap().to_string().contains("secret"));
    }
}
