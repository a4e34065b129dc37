//! `join` on a host that has joined, or begun to: finish, or replace a dead credential.

use std::path::Path;

use anyhow::{bail, ensure};
use kube::Api;
use sna_api::NodeSetMember;
use sna_api::client::call;

use super::back_out::{self, Begun};
use super::enrol::{self, Applicant, Ticket};
use super::migrate::OldSlurmd;
use super::{Interruptions, Options, Outcome, Show, install};
use crate::host::machine;
use crate::host::systemd::Systemd;
use crate::paths::{AGENT_UNIT, CONTROL_SOCKET, DROP_IN};
use crate::state::{State, Store};

pub async fn rejoin(
    state: State,
    ticket: Ticket,
    options: &Options,
    show: Show<'_>,
) -> anyhow::Result<Outcome> {
    let State { node, pool, host, plan, .. } = &state;
    ensure!(
        plan.leave.is_none(),
        "this host is leaving: wait with `slurm-node-agent leave`, or run `leave --cancel`"
    );
    let (store, systemd) = (Store::system(), Systemd::default());
    let login = store.login().ok();
    let (server, namespace) = ticket.server_and_namespace();
    // One cluster may have several addresses, but has one CA.
    let same_cluster = login.as_ref().is_none_or(|login| {
        login.namespace == namespace
            && (login.server.url == server.url || !server.ca.is_empty() && login.server.ca == server.ca)
    });
    if !same_cluster || ticket.pool() != pool {
        let other = if same_cluster {
            format!("the NodeSet {}", ticket.pool())
        } else {
            "another cluster".to_owned()
        };
        bail!(
            "this host is a member of the NodeSet {pool}, and the token is for {other}: run `slurm-node-agent leave` first"
        );
    }
    if let Some(name) = options.name.as_ref().filter(|name| *name != node) {
        bail!("this host has joined as {node}: run `slurm-node-agent leave` before joining as {name}");
    }

    let (works, tied) = match &login {
        Some(login) => {
            let members = Api::<NodeSetMember>::default_namespaced(login.connect().await?);
            match call(members.get(node.as_str())).await {
                Ok(member) => (
                    true,
                    ticket.kubernetes_node().is_none_or(|name| member.kubernetes_node() == Some(&name)),
                ),
                // With Kubernetes down there is nothing to mend.
                Err(error) => (error.code().is_none() && login.server == server, true),
            }
        }
        None => (false, true),
    };
    let mut changes = Vec::new();
    // A DaemonSet that finds its host joined enrols it again, to tie it to its Node.
    if works && tied {
        show(&format!("This host has already joined as {node}"));
    } else {
        let applicant = Applicant::new(ticket).await?;
        applicant.bundle().await?;
        applicant.check(node, true).await?;
        changes.push("replace the host's credential, and restart the agent".to_owned());
        if !options.dry_run {
            let working_server = login.filter(|_| works).map(|old| old.server);
            let (mut login, _) = applicant.enrol(node, true).await?;
            login.server = working_server.unwrap_or(login.server);
            enrol::first_reads(&login.connect().await?, node, pool).await?;
            store.save_login(&login)?;
            systemd.stop(AGENT_UNIT).await?;
            let mut stopped = store.state()?.unwrap_or_else(|| state.clone());
            stopped.plan.claim_name(machine::fingerprint());
            // On a full disk the member and the record have to show whose the name is.
            let _ = store.save_state(&stopped).inspect_err(|error| tracing::warn!("{error:#}"));
            show("Replaced the host's credential");
        }
    }
    if options.dry_run {
        return Ok(Outcome::Planned(changes));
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
        return Ok(Outcome::Joined(Box::new(super::follow(options.timeout, &systemd, show).await?)));
    }

    let old = OldSlurmd::still_serving(&state, &systemd).await?;
    let client = store.login()?.connect().await?;
    let finish = async {
        if let Some(old) = &old {
            old.drain_and_wait(show).await?;
        }
        super::carry_out_preparations(&state, &systemd, show).await?;
        super::follow(options.timeout, &systemd, show).await
    };
    match Interruptions::catch()?.allow_in(finish).await {
        Ok(report) => Ok(Outcome::Joined(Box::new(report))),
        Err(error) => {
            let daemon_started = Path::new(DROP_IN).exists() || Path::new(CONTROL_SOCKET).exists();
            Err(back_out::after(error, Some(Begun { state, client, daemon_started }), old.as_ref(), show)
                .await)
        }
    }
}
