//! Serves the control socket, through which commands on the host ask for things.

use std::time::Duration;

use anyhow::Context;
use sna_api::names::{check_reason, check_requester};
use sna_host::control::{ControlReply, ControlRequest, ControlStream, StatusReport};
use sna_host::files;
use sna_host::paths::CONTROL_SOCKET;
use sna_plan::node::HostCommand;
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::status_server::Counters;

const TOO_OLD: &str =
    "the running agent is older than this command: run `systemctl restart slurm-node-agent`";

/// Told once the request has been acted on.
pub type Responder = oneshot::Sender<Result<(), String>>;
pub type ControlCall = (HostCommand, Responder);

pub fn listen(
    reports: watch::Receiver<StatusReport>,
    counters: Counters,
) -> anyhow::Result<mpsc::Receiver<ControlCall>> {
    files::remove(CONTROL_SOCKET)?;
    let listener =
        UnixListener::bind(CONTROL_SOCKET).with_context(|| format!("cannot listen on {CONTROL_SOCKET}"))?;
    let (calls, received) = mpsc::channel(8);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                () = calls.closed() => return,
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| peer.uid() == 0) => {
                        tokio::spawn(converse(ControlStream::new(stream), calls.clone(), reports.clone(), counters.clone()));
                    }
                    Ok(_) => {}
                    Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                },
            }
        }
    });
    Ok(received)
}

async fn converse(
    mut lines: ControlStream,
    calls: mpsc::Sender<ControlCall>,
    mut reports: watch::Receiver<StatusReport>,
    counters: Counters,
) -> anyhow::Result<()> {
    let refusal = match timeout(Duration::from_secs(10), lines.receive::<ControlRequest>()).await? {
        Ok(None) => return Ok(()),
        Ok(Some(ControlRequest::Metrics)) => {
            let report = reports.borrow().clone();
            let metrics = Some(counters.with_state(&report)?);
            return lines.send(&ControlReply::Ok(StatusReport { metrics, ..report })).await;
        }
        Ok(Some(request)) => match for_the_step(request) {
            Ok(Some(request)) => {
                let (responder, answer) = oneshot::channel();
                let _ = calls.send((request, responder)).await;
                answer.await.unwrap_or_else(|_| Err("the agent has stopped".to_owned())).err()
            }
            checked => checked.err().map(|error| format!("{error:#}")),
        },
        Err(_) => Some(TOO_OLD.to_owned()),
    };
    if let Some(refusal) = refusal {
        return lines.send(&ControlReply::Err(refusal)).await;
    }
    loop {
        let report = reports.borrow_and_update().clone();
        let last = report.left.is_some();
        lines.send(&ControlReply::Ok(report)).await?;
        if last {
            return Ok(());
        }
        tokio::select! {
            changed = reports.changed() => changed?,
            _ = lines.receive::<ControlRequest>() => return Ok(()),
        }
    }
}

/// `None` for a request that the last report answers.
fn for_the_step(request: ControlRequest) -> anyhow::Result<Option<HostCommand>> {
    Ok(Some(match request {
        ControlRequest::Status | ControlRequest::Metrics => return Ok(None),
        ControlRequest::Drain { requester, reason } => {
            HostCommand::Drain { requester: check_requester(&requester)?, reason: check_reason(&reason)? }
        }
        ControlRequest::Resume { requester } => HostCommand::Resume { requester },
        ControlRequest::Leave(how) => HostCommand::Leave(how),
        ControlRequest::CancelLeave => HostCommand::CancelLeave,
        ControlRequest::AcceptHardware => HostCommand::AcceptHardware,
    }))
}
