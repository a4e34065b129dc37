//! The socket through which commands on the host talk to the daemon: one JSON request, then a
//! stream of reports, a line each. Only root can reach its folder.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sna_api::conditions;
use sna_api::member::{HardwareSummary, Mode, SlurmMirror};
use sna_api::rollout::WorkStatus;
use sna_plan::ConditionType::{Healthy, Ready};
use sna_plan::burn_in::TestStatus;
use sna_plan::health::Finding;
use sna_plan::node::HostCommand;
use sna_plan::{Hold, Phase};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep};

use crate::files;
use crate::paths::{AGENT_UNIT, CONTROL_SOCKET, JOIN_PROBLEM};
use crate::state::{NotJoined, StateStore};
use crate::systemd::{Activity, Systemd, UnitStatus};

const MAX_LINE_BYTES: u64 = 1 << 20;
const START_DEADLINE: Duration = Duration::from_secs(30);
/// The daemon answers after acting, which may take several Slurm deadlines.
const ANSWER_DEADLINE: Duration = Duration::from_secs(180);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ControlRequest {
    Status,
    /// One report, with `metrics`.
    Metrics,
    #[serde(untagged)]
    Command(HostCommand),
}

pub type ControlReply = Result<StatusReport, String>;

/// How Slurm was last read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
pub enum SlurmRoute {
    #[default]
    #[serde(rename = "")]
    #[strum(to_string = "by no route")]
    Unreachable,
    #[strum(to_string = "from slurmrestd, through the API server")]
    Proxy,
    #[strum(to_string = "from slurmrestd")]
    Direct,
    #[strum(to_string = "with scontrol")]
    Scontrol,
}

/// The output of `status -o json`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StatusReport {
    pub node: String,
    pub node_set: String,
    pub phase: Phase,
    pub conditions: Vec<Condition>,
    pub holds: Vec<Hold>,
    pub findings: Vec<Finding>,
    pub hardware: Option<HardwareSummary>,
    pub slurm: SlurmMirror,
    pub route: SlurmRoute,
    /// `connected`, or what is wrong.
    pub kubernetes: String,
    /// Slurm has confirmed the node's record at least once.
    pub joined: bool,
    pub work: WorkStatus,
    pub tests: TestStatus,
    /// A fault that waiting will not mend.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocker: Option<String>,
    /// In the last report of a host that has left: what is left for a person to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left: Option<Vec<String>>,
    /// Only in answer to [`ControlRequest::Metrics`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metrics: Option<String>,
}

impl StatusReport {
    pub fn condition(&self, kind: sna_plan::ConditionType) -> Option<&Condition> {
        conditions::find(&self.conditions, kind)
    }

    /// For `/readyz`. A drained or sick node is still served, and must not stall a rollout of pods.
    pub fn readiness(&self) -> sna_metrics::ProbeResponse {
        let checked = self.condition(Healthy).is_some_and(conditions::is_known);
        if self.joined && checked {
            Ok("ok".to_owned())
        } else {
            Err("the host has not joined, or its first checks are running".to_owned())
        }
    }

    pub fn headline(&self) -> String {
        format!("{} is {}. {}", self.node, self.phase, self.summary())
    }

    /// The node's state in one sentence.
    pub fn summary(&self) -> &str {
        self.condition(Ready).map_or("The agent is starting.", |ready| &ready.message)
    }
}

/// One end of a connection.
pub struct ControlStream(BufReader<UnixStream>);

impl ControlStream {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> anyhow::Result<()> {
        let line = serde_json::to_string(message)? + "\n";
        Ok(tokio::time::timeout(START_DEADLINE, self.0.write_all(line.as_bytes())).await??)
    }

    /// `None` once the other end has closed.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> anyhow::Result<Option<T>> {
        let mut line = Vec::new();
        match (&mut self.0).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await {
            Ok(_) if line.ends_with(b"\n") => Ok(Some(serde_json::from_slice(&line)?)),
            Ok(length) if length as u64 == MAX_LINE_BYTES => {
                bail!("a message is over {} KiB", MAX_LINE_BYTES / 1024)
            }
            _ => Ok(None),
        }
    }
}

/// A command's connection to the daemon.
pub struct ControlClient(ControlStream);

impl ControlClient {
    /// Returns the report that followed the request. Any request but `Status` starts the daemon.
    pub async fn open(request: &ControlRequest) -> anyhow::Result<(Self, StatusReport)> {
        require_root()?;
        if let Ok(stream) = UnixStream::connect(CONTROL_SOCKET).await {
            return Self::ask(stream, request).await;
        }
        let only_reads = matches!(request, ControlRequest::Status);
        let Some(state) = StateStore::system().state()? else {
            match files::read_text(JOIN_PROBLEM, 8192)? {
                Some(cause) if only_reads => bail!("the agent has not managed to join yet: {cause}"),
                _ => bail!(NotJoined),
            }
        };
        ensure!(state.host.mode == Mode::Systemd, "the agent is not running: see the container's log");
        ensure!(
            !only_reads,
            "the agent is not running; slurmd and its jobs do not need it. Start it with `systemctl start {AGENT_UNIT}`"
        );
        Systemd::default().start(AGENT_UNIT).await?;
        Self::ask(await_socket().await?, request).await
    }

    /// For a daemon that systemd is starting.
    pub async fn attach() -> anyhow::Result<(Self, StatusReport)> {
        let started = Instant::now();
        loop {
            match Self::ask(await_socket().await?, &ControlRequest::Status).await {
                // A killed daemon's socket takes connections until its last thread has gone.
                Err(_) if started.elapsed() < START_DEADLINE => sleep(Duration::from_millis(50)).await,
                outcome => return outcome,
            }
        }
    }

    /// For a daemon in another mount namespace.
    pub async fn at(socket: &str, request: &ControlRequest) -> anyhow::Result<(Self, StatusReport)> {
        Self::ask(UnixStream::connect(socket).await.context("the agent is not running")?, request).await
    }

    async fn ask(stream: UnixStream, request: &ControlRequest) -> anyhow::Result<(Self, StatusReport)> {
        let mut lines = ControlStream::new(stream);
        lines.send(request).await?;
        let answer = tokio::time::timeout(ANSWER_DEADLINE, lines.receive::<ControlReply>()).await;
        let reply =
            answer.context("the agent does not answer")??.context("the agent stopped before it answered")?;
        Ok((Self(lines), reply.map_err(anyhow::Error::msg)?))
    }

    /// `None` once the daemon has stopped.
    pub async fn next_of_this_daemon(&mut self) -> anyhow::Result<Option<StatusReport>> {
        self.0.receive::<ControlReply>().await?.transpose().map_err(anyhow::Error::msg)
    }

    /// The next report, across a restart of the daemon.
    pub async fn next(&mut self) -> anyhow::Result<StatusReport> {
        if let Some(report) = self.next_of_this_daemon().await? {
            return Ok(report);
        }
        let report;
        (*self, report) = Self::attach().await?;
        Ok(report)
    }
}

async fn await_socket() -> anyhow::Result<UnixStream> {
    let (started, systemd) = (Instant::now(), Systemd::default());
    loop {
        if let Ok(stream) = UnixStream::connect(CONTROL_SOCKET).await {
            return Ok(stream);
        }
        let waited = started.elapsed();
        let has_ended = |unit: UnitStatus| matches!(unit.activity, Activity::Failed | Activity::Inactive);
        let given_up = waited > Duration::from_secs(2) && systemd.unit(AGENT_UNIT).await.is_ok_and(has_ended);
        if given_up || waited > START_DEADLINE {
            bail!("the agent is not running: see `journalctl -u {AGENT_UNIT}`");
        }
        sleep(Duration::from_millis(5).max(waited / 8)).await;
    }
}

pub fn require_root() -> anyhow::Result<()> {
    ensure!(nix::unistd::geteuid().is_root(), "this command needs root: run it with sudo");
    Ok(())
}
