//! A host's answers to the requests in its mailbox.

use serde::{Deserialize, Serialize};
use sna_host::control::{ControlClient, ControlRequest};
use sna_host::mailbox::HostRequest;
use sna_host::{effective, logs};
use sna_plan::Hold;
use sna_plan::node::HostCommand;

use crate::{check, host};

/// The answer to a request that changes something.
#[derive(Serialize, Deserialize)]
pub struct HostChange {
    pub changed: bool,
    /// Those that remain.
    pub holds: Vec<Hold>,
}

async fn change(command: HostCommand) -> anyhow::Result<Vec<u8>> {
    let (_, before) = ControlClient::open(&ControlRequest::Status).await?;
    let (_, report, changed) = host::send(command, &before).await?;
    Ok(serde_json::to_vec(&HostChange { changed, holds: report.holds })?)
}

pub async fn answer(request: HostRequest) -> anyhow::Result<Vec<u8>> {
    Ok(match request {
        HostRequest::SupportBundle => sna_doctor::support::from_host().await?.1,
        HostRequest::Resume { requester } => {
            let requester = sna_api::names::check_requester(&requester).map_err(anyhow::Error::msg)?;
            change(HostCommand::Resume { requester }).await?
        }
        HostRequest::AcceptHardware => change(HostCommand::AcceptHardware).await?,
        HostRequest::Check => {
            let report = check::one_pass(std::path::Path::new("/")).await?;
            // So that the agent acts on the same now, and not at its next round.
            ControlClient::open(&ControlRequest::Command(HostCommand::Check)).await?;
            serde_json::to_vec(&report)?
        }
        HostRequest::Logs { source, lines } => serde_json::to_vec(&logs::read(&source, lines).await?)?,
        HostRequest::Settings => serde_json::to_vec(&effective::settings()?)?,
    })
}
