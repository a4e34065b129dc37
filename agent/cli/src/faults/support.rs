//! `support-bundle`.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use kube::Api;
use sna_api::HostHistory;
use sna_api::client::call_opt;
use sna_api::names::NodeName;
use sna_doctor::support;
use sna_host::mailbox::{self, HostRequest};

use crate::args::{KubeArgs, SupportArgs, Targets};
use crate::cluster::{self, members};
use crate::output;

pub async fn run(kube: &KubeArgs, args: &SupportArgs) -> anyhow::Result<()> {
    if let Some(file) = args.file.as_ref().filter(|file| file.symlink_metadata().is_ok()) {
        anyhow::bail!("{} exists already: remove it, or give another --file", file.display());
    }
    let (node, archive) = match &args.name {
        Some(name) => (name.to_string(), of_member(kube, name).await?),
        None => {
            ensure!(!kube.is_given(), "name the member");
            support::from_host().await?
        }
    };
    let time = sna_api::format_time(sna_api::now()).replace([':', '-'], "");
    let file = args.file.clone().unwrap_or_else(|| PathBuf::from(format!("{node}-support-{time}.tar.gz")));
    let created = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&file);
    created
        .and_then(|mut it| it.write_all(&archive))
        .with_context(|| format!("cannot write {}", file.display()))?;
    output::line(&format!("Wrote {}. Its README.txt lists what it holds.", file.display()));
    Ok(())
}

async fn of_member(kube: &KubeArgs, name: &NodeName) -> anyhow::Result<Vec<u8>> {
    let client = cluster::connect(kube).await?;
    let targets = Targets { names: vec![name.to_string()], ..Targets::default() };
    let member = members::choose_nodes(&client, &targets).await?.pop().context("there is no such member")?;
    ensure!(member.agent().is_some(), "no host has joined as {name}");
    if !member.is_silent() {
        output::progress(&format!("{name} is collecting its logs. NVIDIA's report can take a few minutes."));
        return mailbox::ask(&client, &member, HostRequest::SupportBundle).await;
    }
    output::progress(&format!(
        "The agent of {name} is silent, so the archive has only what Kubernetes knows."
    ));
    let history = call_opt(Api::<HostHistory>::default_namespaced(client).get(name.as_str())).await?;
    support::from_cluster(name.as_str(), &member, history.map(|it| it.spec.history).unwrap_or_default())
}
