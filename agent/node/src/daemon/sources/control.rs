//! Serves the control socket, through which commands on the host ask for things.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use sna_api::names::{check_reason, check_requester};
use sna_plan::node;
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::control::{Lines, Reply, Report, Request};
use crate::files;
use crate::metrics::Counters;
use crate::paths::CONTROL_SOCKET;

/// Told once the request has been acted on.
pub type Asker = oneshot::Sender<Result<(), String>>;
pub type Call = (node::HostCommand, Asker);

pub fn listen(reports: watch::Receiver<Report>, counters: Counters) -> anyhow::Result<mpsc::Receiver<Call>> {
    files::gone(std::fs::remove_file(CONTROL_SOCKET), Path::new(CONTROL_SOCKET))?;
    let listener =
        UnixListener::bind(CONTROL_SOCKET).with_context(|| format!("cannot listen on {CONTROL_SOCKET}"))?;
    let (calls, received) = mpsc::channel(8);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                () = calls.closed() => return,
                accepted = listener.accept() => match accepted {
                    Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| peer.uid() == 0) => {
                        tokio::spawn(converse(Lines::new(stream), calls.clone(), reports.clone(), counters.clone()));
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
    mut lines: Lines,
    calls: mpsc::Sender<Call>,
    mut reports: watch::Receiver<Report>,
    counters: Counters,
) -> anyhow::Result<()> {
    let refusal = match timeout(Duration::from_secs(10), lines.receive::<Request>()).await? {
        Ok(None) => return Ok(()),
        Ok(Some(Request::Metrics)) => {
            let report = reports.borrow().clone();
            return lines
                .send(&Reply::Ok(Report { metrics: Some(counters.with_state(&report)?), ..report }))
                .await;
        }
        Ok(Some(request)) => match for_the_step(request) {
            Ok(Some(request)) => {
                let (asker, answer) = oneshot::channel();
                let _ = calls.send((request, asker)).await;
                answer.await.unwrap_or_else(|_| Err("the agent has stopped".to_owned())).err()
            }
            checked => checked.err().map(|error| format!("{error:#}")),
        },
        Err(_) => Some(
            "the running agent is older than this command: run `systemctl restart slurm-node-agent`"
                .to_owned(),
        ),
    };
    if let Some(refusal) = refusal {
        return lines.send(&Reply::Err(refusal)).await;
    }
    loop {
        let report = reports.borrow_and_update().clone();
        let last = report.left.is_some();
        lines.send(&Reply::Ok(report)).await?;
        if last {
            return Ok(());
        }
        tokio::select! {
            changed = reports.changed() => changed?,
            _ = lines.receive::<Request>() => return Ok(()),
        }
    }
}

/// `None` for a request that the last report answers.
fn for_the_step(request: Request) -> anyhow::Result<Option<node::HostCommand>> {
    Ok(Some(match request {
        Request::Status | Request::Metrics => return Ok(None),
        Request::Drain { requester, reason } => node::HostCommand::Drain {
            requester: check_requester(&requester)?,
            reason: check_reason(&reason)?,
        },
        Request::Resume { requester } => node::HostCommand::Resume { requester },
        Request::Leave(how) => node::HostCommand::Leave(how),
        Request::CancelLeave => node::HostCommand::CancelLeave,
        Request::AcceptHardware => node::HostCommand::AcceptHardware,
    }))
}
