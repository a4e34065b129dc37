//! Serves the control socket, and carries out what commands on the host ask for.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use sna_api::events::Event;
use sna_api::member::Mode;
use sna_api::names::{check_reason, check_requester};
use sna_plan::Leave;
use tokio::net::UnixListener;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use super::Daemon;
use crate::control::{Lines, Reply, Report, Request};
use crate::metrics::Counters;
use crate::paths::CONTROL_SOCKET;
use crate::{departure, files};

const MAX_HOLDS: usize = 16;
const CHECK_PATIENCE: Duration = Duration::from_secs(75);

/// Told once the request has been acted on.
pub type Asker = oneshot::Sender<Result<(), String>>;
pub type Call = (Request, Asker);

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
        Ok(Some(Request::Status)) => None,
        Ok(Some(Request::Metrics)) => {
            let report = reports.borrow().clone();
            return lines
                .send(&Reply::Ok(Report { metrics: Some(counters.with_state(&report)?), ..report }))
                .await;
        }
        Ok(Some(request)) => {
            let (asker, answer) = oneshot::channel();
            let _ = calls.send((request, asker)).await;
            answer.await.unwrap_or_else(|_| Err("the host has left".to_owned())).err()
        }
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

impl Daemon {
    /// Returns the asker if it is to be answered after the loop has acted.
    pub(super) async fn accept(&mut self, (request, asker): Call) -> Option<Asker> {
        let outcome = self.apply(request).await.and_then(|()| {
            let unsaved = || {
                anyhow!(
                    "it is in force, but a restart of the agent would lose it: {}",
                    self.problems.storage.as_deref().unwrap_or_default()
                )
            };
            if self.state == self.saved { Ok(()) } else { Err(unsaved()) }
        });
        match outcome {
            Ok(()) => Some(asker),
            Err(error) => asker.send(Err(format!("{error:#}"))).ok().and(None),
        }
    }

    pub(super) fn answer(&self, asker: Asker) {
        let _ = asker.send(Ok(()));
    }

    async fn apply(&mut self, request: Request) -> anyhow::Result<()> {
        let progress = &mut self.state.progress;
        match request {
            Request::Status | Request::Metrics => {}
            Request::Leave(_) if progress.mode == Mode::External => {
                bail!("this node is a Slinky pod: scale its NodeSet, or take the sidecar out of it")
            }
            Request::Drain { requester, reason } => {
                let room = progress.holds.len() < MAX_HOLDS || progress.holds.contains_key(&requester);
                ensure!(room, "the host has {MAX_HOLDS} holds already: lift one with `resume --requester`");
                progress.holds.insert(check_requester(&requester)?, check_reason(&reason)?);
            }
            Request::Resume { requester } => {
                progress.holds.remove(&requester);
                // A script that lifts its own hold has not looked at the hardware.
                if requester == "admin" {
                    progress.agenda.forget_repairs();
                    self.health.clear_latched(Duration::from_secs(5)).await;
                }
            }
            Request::Leave(how) => {
                if progress.leave != Some(Leave::Force) {
                    progress.leave = Some(how);
                }
                self.note(Event::normal("Leaving", "Asked on the host to leave."));
            }
            Request::CancelLeave => {
                if self.cluster.member().is_some_and(|member| member.metadata.deletion_timestamp.is_some()) {
                    bail!(
                        "the member was deleted, and that cannot be taken back: join again once the host has left"
                    );
                }
                progress.leave = None;
            }
            Request::AcceptHardware => self.accept_hardware().await?,
        }
        self.save();
        Ok(())
    }

    async fn accept_hardware(&mut self) -> anyhow::Result<()> {
        let monitor = self.health.monitor().context("the checks have not started yet")?;
        let accepted = timeout(CHECK_PATIENCE, monitor.accept_hardware()).await.unwrap_or(false);
        ensure!(accepted, "the hardware cannot be read just now: see `slurm-node-agent status`");
        self.sync_health();
        self.state.progress.basis = None;
        if self.is_sidecar() {
            return Ok(());
        }
        let wanted =
            self.wanted_resources().context("the host has no bundle yet")?.map_err(anyhow::Error::msg)?;
        self.observe().await;
        let recorded = self.seen.node.as_ref();
        let declared = self.state.progress.resources.as_ref();
        let fits = declared.is_some_and(|declared| {
            crate::desired::close_enough(&wanted, declared, recorded.map(|node| node.real_memory))
        }) && recorded.is_some_and(|node| {
            node.gpu_count() == wanted.gpus.values().sum::<u32>() && !node.record().invalid_registration
        }) && recorded.zip(self.health.inventory()).is_some_and(|(node, inventory)| {
            // slurmd counts CPUs itself, so only a change since the baseline says that they differ.
            node.cpus == inventory.cpu.threads
                || self.saved.progress.health.baseline == self.state.progress.health.baseline
        });
        self.state.progress.rebuild |= !fits;
        self.note(Event::normal("HardwareAccepted", "The present hardware is the host's baseline."));
        Ok(())
    }

    /// Undoes the host's files, and tells every waiting command before the process ends.
    pub(super) async fn part(
        self,
        asker: Option<Asker>,
        mut requests: mpsc::Receiver<Call>,
    ) -> anyhow::Result<()> {
        // The link must not write over the goodbye.
        self.outgoing.send_replace(None);
        let bundle = self.supply.as_ref().map(|supply| &supply.bundle);
        let (client, mut asker) = (self.cluster.client.as_ref(), asker);
        let mut advice = loop {
            match departure::depart(&self.state, bundle, client, &self.systemd, &self.store).await {
                Ok(advice) => break advice,
                Err(error) => {
                    let cause = format!(
                        "the node is out of Slurm, but {error:#}. The agent tries again until that is mended"
                    );
                    tracing::warn!("{cause}");
                    self.reports.send_modify(|report| report.blocker = Some(cause.clone()));
                    asker.take().into_iter().for_each(|asker| self.answer(asker));
                    super::tell_systemd(&[sd_notify::NotifyState::Watchdog]);
                    asker = timeout(Duration::from_secs(30), requests.recv())
                        .await
                        .ok()
                        .flatten()
                        .map(|(_, asker)| asker);
                }
            }
        };
        if self.seen.error.is_some() {
            advice.push(format!(
                "Slurm could not be read. If it still lists the node, run `scontrol delete nodename={}`.",
                self.state.node
            ));
        }
        tracing::info!(node = %self.state.node, "The host has left. {}", advice.join(" "));
        self.reports.send_modify(|report| (report.left, report.blocker) = (Some(advice), None));
        asker.into_iter().for_each(|asker| self.answer(asker));
        drop(requests);
        let _ = timeout(Duration::from_secs(2), self.reports.closed()).await;
        let _ = std::fs::remove_dir_all(crate::paths::RUN_DIR);
        Ok(())
    }
}
