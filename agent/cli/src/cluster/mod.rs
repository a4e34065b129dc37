//! Commands that run with a kubeconfig.

mod changes;
pub mod drain;
pub mod listing;
mod liveness;
pub mod members;
pub mod remove;
pub mod roll;
pub mod rotate_key;
pub mod setup;
pub mod status;
pub mod token;
pub mod topology;
pub mod versions;
pub mod wait;

use anyhow::{Context, anyhow};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use crate::args::KubeArgs;

/// Chooses the cluster and namespace as kubectl does.
pub async fn config(kube: &KubeArgs) -> anyhow::Result<Config> {
    let explain = |error: KubeconfigError| match error {
        // The parser's message would quote the file, and so its credentials.
        KubeconfigError::Parse(_) => anyhow!("it is not valid YAML of a kubeconfig"),
        other => anyhow!(sna_plan::one_line(&other.to_string(), 300)),
    };
    let file = kube.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    let named =
        kube.kubeconfig.is_some() || kube.context.is_some() || std::env::var_os("KUBECONFIG").is_some();
    let options = KubeConfigOptions { context: kube.context.clone(), ..KubeConfigOptions::default() };
    let config = match file {
        Ok(file) => Config::from_custom_kubeconfig(file, &options).await.map_err(explain),
        Err(error) => Config::incluster().ok().filter(|_| !named).ok_or_else(|| explain(error)),
    };
    let mut config =
        config.context("no usable kubeconfig (set KUBECONFIG or --kubeconfig, as for kubectl)")?;
    if let Some(namespace) = &kube.namespace {
        config.default_namespace.clone_from(namespace);
    }
    Ok(config)
}

pub async fn connect(kube: &KubeArgs) -> anyhow::Result<Client> {
    Ok(sna_api::client::connect(config(kube).await?)?)
}
