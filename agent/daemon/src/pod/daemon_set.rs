//! A DaemonSet's pod joins its host, then relays the agent's state. The agent itself runs under the
//! host's systemd, so the host boots into Slurm and drains itself with no pod and no Kubernetes.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sna_api::names::DAEMON_SET_PREFIX;
use sna_host::control::{ControlClient, ControlRequest, StatusReport};
use sna_host::paths::CONTROL_SOCKET;
use sna_metrics::{Listen, ProbeResponse, Route};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::sleep;

use super::host_namespaces::{self, host_path};
use crate::retry::retry_pauses;
use crate::signals::stop_signal;

const MAX_OUTPUT_BYTES: u64 = 16 << 20;
/// `join` has done its part, and a health check keeps the node drained.
const JOINED_BUT_SICK: i32 = 3;

pub struct DaemonSetOptions {
    pub pool: String,
    /// The API server as the host reaches it.
    pub server: Option<String>,
    /// Passed on to `join`.
    pub join_flags: Vec<&'static str>,
    pub listen: Listen,
}

pub async fn run(options: &DaemonSetOptions) -> anyhow::Result<()> {
    host_namespaces::check()?;
    let listener = options.listen.bind().await?;
    let readiness = watch::Sender::new(Err("joining the host".to_owned()));
    let answer = async |route| match route {
        Route::Health => Ok("ok".to_owned()),
        Route::Ready => readiness.borrow().clone(),
        Route::Metrics => match ask_agent(ControlRequest::Metrics).await {
            Ok((_, report)) => Ok(report.metrics.unwrap_or_default()),
            Err(error) => Err(format!("{error:#}")),
        },
    };
    tokio::select! {
        () = sna_metrics::serve(listener, answer) => Ok(()),
        outcome = join_and_relay(options, &readiness) => outcome,
    }
}

async fn ask_agent(request: ControlRequest) -> anyhow::Result<(ControlClient, StatusReport)> {
    ControlClient::at(&host_path(CONTROL_SOCKET), &request).await
}

async fn join_and_relay(
    options: &DaemonSetOptions,
    readiness: &watch::Sender<ProbeResponse>,
) -> anyhow::Result<()> {
    let mut stop = std::pin::pin!(stop_signal()?);
    for pause in retry_pauses(Duration::from_secs(300)) {
        let pid = std::cell::Cell::new(None);
        let mut attempt = std::pin::pin!(join(options, &pid));
        tokio::select! {
            outcome = &mut attempt => match outcome {
                Ok(()) => break,
                Err(error) => {
                    tracing::warn!("the host has not joined, and is tried again: {error:#}");
                    readiness.send_modify(|answer| *answer = Err(format!("{error:#}")));
                }
            },
            () = &mut stop => {
                // `join` undoes itself, given the time.
                if pid.get().is_some_and(|pid| kill(pid, Signal::SIGTERM).is_ok()) {
                    let _ = attempt.await;
                }
                return Ok(());
            }
        }
        tokio::select! { () = sleep(pause) => {}, () = &mut stop => return Ok(()) }
    }
    tokio::select! { () = relay(readiness) => {}, () = &mut stop => return Ok(()) }
    stop.await;
    Ok(())
}

async fn join(options: &DaemonSetOptions, pid: &std::cell::Cell<Option<Pid>>) -> anyhow::Result<()> {
    let mut token = super::join_token(DAEMON_SET_PREFIX, &options.pool)?;
    token.server.url = options.server.clone().unwrap_or(token.server.url);
    let mut command = Command::new("/proc/self/exe");
    command.args([host_namespaces::COMMAND, "join", "--token-file", "-", "--install"]);
    command.args(&options.join_flags);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()?;
    pid.set(child.id().map(|id| Pid::from_raw(id.cast_signed())));
    // If it has ended already, its own message says why.
    let _ = child.stdin.take().context("no pipe to join")?.write_all(token.encode()?.as_bytes()).await;
    let mut lines =
        BufReader::new(child.stderr.take().context("no pipe from join")?.take(MAX_OUTPUT_BYTES)).lines();
    let mut cause = None;
    while let Ok(Some(line)) = lines.next_line().await {
        match line.strip_prefix("error: ") {
            Some(error) => cause = Some(error.to_owned()),
            None => tracing::info!("{}", sna_plan::one_line(&line, 2000)),
        }
    }
    let status = child.wait().await?;
    match status.code() {
        Some(0 | JOINED_BUT_SICK) => Ok(()),
        _ => bail!("{}", cause.unwrap_or_else(|| format!("join ended with {status}"))),
    }
}

/// Returns once the host has left, which only a new pod undoes.
async fn relay(readiness: &watch::Sender<ProbeResponse>) {
    let mut shown = String::new();
    let mut show = |answer: ProbeResponse, text: String| {
        readiness.send_modify(|old| *old = answer);
        if std::mem::replace(&mut shown, text) != shown {
            tracing::info!("{shown}");
        }
    };
    loop {
        if let Ok((mut session, first)) = ask_agent(ControlRequest::Status).await {
            let mut next = Some(first);
            while let Some(report) = next {
                if report.left.is_some() {
                    let text = "The host has left. To join it again, run `slurm-node-agent readmit NAME` and delete this pod.";
                    return show(Err(text.to_owned()), text.to_owned());
                }
                show(report.readiness(), report.headline());
                next = session.next_of_this_daemon().await.ok().flatten();
            }
        }
        let text = "The host's agent is not running: see `journalctl -u slurm-node-agent` there.";
        show(Err(text.to_owned()), text.to_owned());
        sleep(Duration::from_secs(1)).await;
    }
}
