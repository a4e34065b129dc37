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

const UNREADABLE: &str = "the agent cannot read this request: run `systemctl restart slurm-node-agent`";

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
        Ok(Some(ControlRequest::Status)) => None,
        Ok(Some(ControlRequest::Command(command))) => carry_out(command, &calls).await.err(),
        Err(_) => Some(UNREADABLE.to_owned()),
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

async fn carry_out(mut command: HostCommand, calls: &mpsc::Sender<ControlCall>) -> Result<(), String> {
    if let HostCommand::Drain { requester, reason } = &mut command {
        *requester = check_requester(requester).map_err(|error| error.to_string())?;
        *reason = check_reason(reason).map_err(|error| error.to_string())?;
    }
    let (responder, answer) = oneshot::channel();
    let _ = calls.send((command, responder)).await;
    answer.await.unwrap_or_else(|_| Err("the agent has stopped".to_owned()))
}
