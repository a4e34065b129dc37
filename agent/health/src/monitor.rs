//! The handle that the daemon holds.

use std::{path::PathBuf, process::Command, sync::Arc};

use futures::future::BoxFuture;
use sna_hardware::Inventory;
use sna_plan::health::{Expect, FaultTracker, Finding, Policy};
use tokio::sync::{mpsc, oneshot, watch};

use crate::engine;

/// Makes the command that prints the JSON of [`sna_hardware::nvml::read`].
pub type NvmlCommand = Arc<dyn Fn() -> Command + Send + Sync>;
/// Asks systemd about a unit, by its full name. The future is dropped if it takes too long.
pub type UnitLookup = Arc<dyn Fn(String) -> BoxFuture<'static, UnitState> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnitState {
    Active,
    /// Also a unit that does not exist.
    NotActive,
    /// systemd cannot be asked.
    Unknown,
}

pub struct Setup {
    /// Where `/sys`, `/proc` and `/dev` are. The paths of mounts and disks are not under it.
    pub root: PathBuf,
    /// `/dev/kmsg`, a FIFO or a plain file.
    pub kernel_log: PathBuf,
    pub checks_dir: PathBuf,
    /// The user id that must own the scripts and their directory, if root does not.
    pub script_owner: u32,
    pub boot_id: String,
    /// The Slurm node's name.
    pub node: String,
    pub nvml: Option<NvmlCommand>,
    pub unit_state: UnitLookup,
    pub saved: FaultTracker,
    pub policy: Policy,
    pub expect: Expect,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// Empty while discovery has never answered; a finding then says so.
    pub inventory: Inventory,
    pub findings: Vec<Finding>,
    /// To be saved, and given back as [`Setup::saved`].
    pub tracker: FaultTracker,
}

/// What the daemon tells the checks.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Inputs {
    pub policy: Policy,
    pub expect: Expect,
    pub idle: bool,
    pub clock_skew: Option<i64>,
}

pub(crate) enum Request {
    Resume(oneshot::Sender<()>),
    Accept(oneshot::Sender<bool>),
}

/// The checks run until its last clone is dropped.
#[derive(Clone, Debug)]
pub struct Monitor {
    inputs: watch::Sender<Inputs>,
    requests: mpsc::Sender<Request>,
    reports: watch::Receiver<Option<Report>>,
}

impl Monitor {
    /// Spawns the checks on the current Tokio runtime, which needs its timer and I/O drivers.
    pub fn start(setup: Setup) -> Self {
        let first =
            Inputs { policy: setup.policy.clone(), expect: setup.expect.clone(), ..Inputs::default() };
        let (inputs, their_inputs) = watch::channel(first);
        let (requests, their_requests) = mpsc::channel(8);
        let (their_reports, reports) = watch::channel(None);
        tokio::spawn(engine::run(setup, their_inputs, their_requests, their_reports));
        Self { inputs, requests, reports }
    }

    /// `None` until every check has run once. Afterwards it changes only when the report does.
    pub fn reports(&self) -> watch::Receiver<Option<Report>> {
        self.reports.clone()
    }

    /// Like the other setters, it does nothing if the values are the same as before.
    pub fn set_policy(&self, policy: Policy, expect: Expect) {
        self.update(|inputs| (inputs.policy, inputs.expect) = (policy, expect));
    }

    /// Whether the node is known to have no job. Scripts that wait for it are part of the first pass
    /// only if this is called before that pass ends.
    pub fn set_idle(&self, idle: bool) {
        self.update(|inputs| inputs.idle = idle);
    }

    /// Seconds between this host's clock and the API server's.
    pub fn set_clock_skew(&self, seconds: Option<i64>) {
        self.update(|inputs| inputs.clock_skew = seconds);
    }

    /// An administrator's resume. Resolves once every check has run again and the report shows it,
    /// which takes as long as the slowest check.
    pub async fn clear_latched(&self) {
        self.ask(Request::Resume).await;
    }

    /// Takes the present hardware as the baseline, and resolves once the report shows it. False if
    /// discovery did not answer, which leaves the baseline as it was.
    pub async fn accept_hardware(&self) -> bool {
        self.ask(Request::Accept).await.unwrap_or(false)
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(request(reply)).await.ok()?;
        answer.await.ok()
    }

    fn update(&self, change: impl FnOnce(&mut Inputs)) {
        self.inputs.send_if_modified(|inputs| {
            let before = inputs.clone();
            change(inputs);
            *inputs != before
        });
    }
}
