//! `join` on a host that has joined, or begun to: finish, or replace a dead credential.

use std::path::Path;

use anyhow::{bail, ensure};
use kube::Api;
use sna_api::NodeSetMember;
use sna_api::client::call;
use sna_host::machine;
use sna_host::paths::{AGENT_UNIT, CONTROL_SOCKET, DROP_IN};
use sna_host::state::{StateFile, StateStore};
use sna_host::systemd::{Activity, Systemd};

use crate::back_out::{self, Interruptions, PartialJoin};
use crate::enrol::{self, JoinClient, JoinCredential};
use crate::migrate::OldSlurmd;
use crate::options::{JoinOptions, JoinOutcome, ShowProgress};
use crate::{install, steps};

pub async fn rejoin(
    state: StateFile,
    credential: JoinCredential,
    options: &JoinOptions,
    show: ShowProgress<'_>,
) -> anyhow::Result<JoinOutcome> {
    let StateFile { node, pool, host, plan, .. } = &state;
    ensure!(
        plan.leave.is_none(),
        "this host is leaving: wait with `slurm-node-agent leave`, or run `leave --cancel`"
    );
    let role = if host.login.is_some() { "login" } else { "compute" };
    ensure!(
        options.login == host.login.is_some(),
        "this host has joined as a {role} host: give `--role {role}`, or run `slurm-node-agent leave` first"
    );
    let (store, systemd) = (StateStore::system(), Systemd::default());
    let credentials = store.credentials().ok();
    let (server, namespace) = credential.server_and_namespace();
    // One cluster may have several addresses, but has one CA.
    let same_cluster = credentials.as_ref().is_none_or(|credentials| {
        credentials.namespace == namespace
            && (credentials.server.url == server.url
                || !server.ca.is_empty() && credentials.server.ca == server.ca)
    });
    let other = if same_cluster { &format!("the NodeSet {}", credential.pool()) } else { "another cluster" };
    ensure!(
        same_cluster && credential.pool() == pool,
        "this host is a member of the NodeSet {pool}, and the token is for {other}: run `slurm-node-agent leave` first"
    );
    if let Some(name) = options.name.as_ref().filter(|name| *name != node) {
        bail!("this host has joined as {node}: run `slurm-node-agent leave` before joining as {name}");
    }

    let pods_node = credential.kubernetes_node();
    let (works, tied) = match &credentials {
        Some(credentials) => {
            let members = Api::<NodeSetMember>::default_namespaced(credentials.connect().await?);
            match call(members.get(node.as_str())).await {
                Ok(member) => (true, pods_node.is_none_or(|name| member.kubernetes_node() == Some(&name))),
                // With Kubernetes down there is nothing to mend.
                Err(error) => (error.code().is_none() && credentials.server == server, true),
            }
        }
        None => (false, true),
    };
    let mut changes = Vec::new();
    // A DaemonSet that finds its host joined enrols it again, to tie it to its Node.
    if works && tied {
        show(&format!("This host has already joined as {node}"));
    } else {
        let join_client = JoinClient::new(credential).await?.for_login(options.login);
        join_client.bundle().await?;
        join_client.check(node, true).await?;
        join_client.path_warnings().iter().for_each(|text| show(&format!("warning: {text}")));
        changes.push("replace the host's credential, and restart the agent".to_owned());
        if !options.dry_run {
            let working_server = credentials.filter(|_| works).map(|old| old.server);
            let (mut credentials, _) = join_client.enrol(node, true).await?;
            credentials.server = working_server.unwrap_or(credentials.server);
            enrol::first_reads(&credentials.connect().await?, node, pool).await?;
            store.save_credentials(&credentials)?;
            systemd.stop(AGENT_UNIT).await?;
            let mut stopped = store.state()?.unwrap_or_else(|| state.clone());
            stopped.plan.claim_name(machine::fingerprint());
            // On a full disk the member and the record have to show whose the name is.
            let _ = store.save_state(&stopped).inspect_err(|error| tracing::warn!("{error:#}"));
            show("Replaced the host's credential");
        }
    }
    if options.dry_run {
        return Ok(JoinOutcome::Planned(changes));
    }
    if plan.joined {
        // Without our unit, an administrator has switched the host to the package.
        let ours = options.install
            && Path::new(install::UNIT_PATH).exists()
            && host.changes.owns(Path::new(install::PROGRAM_PATH));
        if ours && install::write(&host.changes, &systemd).await? {
            systemd.stop(AGENT_UNIT).await?;
            show("Replaced the host's agent with this version");
        }
        let changed = !changes.is_empty() || systemd.unit(AGENT_UNIT).await?.activity != Activity::Active;
        let report = Box::new(steps::follow(options.timeout, &systemd, show).await?);
        return Ok(JoinOutcome::WasJoined { report, changed });
    }

    let old = OldSlurmd::still_serving(&state, &systemd).await?;
    let client = store.connect().await?;
    let finish = async {
        if let Some(old) = &old {
            old.drain_and_wait(show).await?;
        }
        steps::carry_out_preparations(&state, &systemd, show).await?;
        steps::follow(options.timeout, &systemd, show).await
    };
    match Interruptions::catch()?.allow_in(finish).await {
        Ok(report) => Ok(JoinOutcome::Joined(Box::new(report))),
        Err(error) => {
            let daemon_started = Path::new(DROP_IN).exists() || Path::new(CONTROL_SOCKET).exists();
            let begun = PartialJoin { state, client, daemon_started };
            Err(back_out::after(error, Some(begun), old.as_ref(), show).await)
        }
    }
}
