//! Undoes a join that failed or was interrupted.

use std::path::Path;
use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use futures::future::select_all;
use sna_host::control::{ControlClient, ControlRequest};
use sna_host::paths::{AGENT_UNIT, GATE, RUN_DIR};
use sna_host::state::{StateFile, StateStore};
use sna_host::systemd::Systemd;
use sna_plan::Leave;
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::leave;
use crate::migrate::OldSlurmd;
use crate::options::ShowProgress;

const PATIENCE: Duration = Duration::from_secs(60);

/// What there is to undo.
pub struct PartialJoin {
    pub state: StateFile,
    pub client: kube::Client,
    pub daemon_started: bool,
}

/// Returns `error`, with how the undoing went.
pub async fn after(
    error: anyhow::Error,
    begun: Option<PartialJoin>,
    old: Option<&OldSlurmd>,
    show: ShowProgress<'_>,
) -> anyhow::Error {
    show("Backing out");
    let advice = match begun {
        Some(begun) => undo(begun).await,
        None => Ok(Vec::new()),
    };
    match advice {
        Ok(advice) => advice.iter().for_each(|line| show(line)),
        Err(cause) => {
            return anyhow!(
                "{error:#}. Undoing the join is not finished ({cause:#}): run `slurm-node-agent leave`"
            );
        }
    }
    if let Some(old) = old {
        old.undrain(show).await;
    }
    let _ = std::fs::remove_dir_all(RUN_DIR);
    let message = format!("{error:#}. The join was undone");
    if sna_api::client::is_transient(error.as_ref()) {
        sna_api::client::TryAgain(message).into()
    } else {
        anyhow!(message)
    }
}

async fn undo(PartialJoin { mut state, client, daemon_started }: PartialJoin) -> anyhow::Result<Vec<String>> {
    let (store, systemd) = (StateStore::system(), Systemd::default());
    let leave = Leave::BackOut { keep_record: state.host.record_existed };
    if daemon_started {
        let request = ControlRequest::Command(sna_plan::node::HostCommand::Leave(leave));
        if let Ok((mut session, mut report)) = ControlClient::open(&request).await {
            loop {
                match (report.left.take(), &report.blocker) {
                    (Some(advice), _) => return Ok(advice),
                    (_, Some(blocker)) => bail!("{blocker}"),
                    _ => {}
                }
                let next = tokio::time::timeout(PATIENCE, session.next()).await;
                report = next.map_err(|_| anyhow!("{}", report.summary()))??;
            }
        }
        if systemd.unit(AGENT_UNIT).await?.installed {
            systemd.stop(AGENT_UNIT).await?;
        }
        ensure!(!Path::new(GATE).exists(), "the agent has started slurmd, and no longer answers");
        state = store.state()?.unwrap_or(state);
    }
    state.plan.leave = Some(leave);
    leave::finish_leave(&state, None, Some(&client), &systemd, &store).await
}

/// Turns Ctrl-C, a closed terminal and `kill` into errors, so that the join is undone.
pub struct Interruptions([Signal; 3]);

impl Interruptions {
    pub fn catch() -> anyhow::Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    /// A signal that came earlier counts too.
    pub async fn allow_in<T>(&mut self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            _ = select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))) => bail!("interrupted"),
            outcome = work => outcome,
        }
    }
}
