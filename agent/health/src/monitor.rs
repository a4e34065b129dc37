//! The handle that the daemon holds.

use std::{path::PathBuf, process::Command, sync::Arc};

use sna_hardware::Inventory;
use sna_plan::health::{Expect, FaultTracker, Finding, Policy};
use tokio::sync::{mpsc, oneshot, watch};

use crate::{SUPERVISOR_COMMAND, Units, engine};

/// Makes the command that prints the JSON of [`sna_hardware::nvml::read`].
pub type NvmlCommand = Arc<dyn Fn() -> Command + Send + Sync>;
/// Makes the command that calls [`crate::supervise`].
pub type SupervisorCommand = Arc<dyn Fn() -> Command + Send + Sync>;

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
    pub units: Arc<dyn Units>,
    pub saved: FaultTracker,
    pub policy: Policy,
    pub expect: Expect,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    /// `None` until discovery has answered. If the report is complete without it, a finding says why.
    pub inventory: Option<Inventory>,
    pub findings: Vec<Finding>,
    /// To be saved, and given back as [`Setup::saved`].
    pub tracker: FaultTracker,
    /// No latched fault of this report occurred after it. See [`Monitor::clear_latched`].
    pub sequence: u64,
    /// Every check has answered since the monitor started. Until then, no finding does not mean healthy.
    pub complete: bool,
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
    Resume(u64, oneshot::Sender<()>),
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
    /// This program must answer [`SUPERVISOR_COMMAND`].
    pub fn start(setup: Setup) -> Self {
        let this_program = || {
            // Still this version after an upgrade has replaced the file.
            let mut command = Command::new("/proc/self/exe");
            command.arg(SUPERVISOR_COMMAND).env_remove("NOTIFY_SOCKET");
            command
        };
        Self::start_with(setup, Arc::new(this_program))
    }

    /// Like [`Monitor::start`], with another supervisor for the scripts.
    pub fn start_with(setup: Setup, supervisor: SupervisorCommand) -> Self {
        let first =
            Inputs { policy: setup.policy.clone(), expect: setup.expect.clone(), ..Inputs::default() };
        let (inputs, their_inputs) = watch::channel(first);
        let (requests, their_requests) = mpsc::channel(8);
        let (their_reports, reports) = watch::channel(None);
        tokio::spawn(engine::run(setup, supervisor, their_inputs, their_requests, their_reports));
        Self { inputs, requests, reports }
    }

    /// `None` until a finding drains, the inventory is known or every check has answered.
    /// Afterwards it changes only when the report does.
    pub fn reports(&self) -> watch::Receiver<Option<Report>> {
        self.reports.clone()
    }

    /// Like the other setters, it does nothing if the values are the same as before.
    pub fn set_policy(&self, policy: Policy, expect: Expect) {
        self.update(|inputs| (inputs.policy, inputs.expect) = (policy, expect));
    }

    /// Whether the node is known to have no job. Scripts that wait for it are part of the first pass
    /// only if this is called before that pass ends. When it turns false, they are killed.
    pub fn set_idle(&self, idle: bool) {
        self.update(|inputs| inputs.idle = idle);
    }

    /// Seconds between this host's clock and the API server's.
    pub fn set_clock_skew(&self, seconds: Option<i64>) {
        self.update(|inputs| inputs.clock_skew = seconds);
    }

    /// An administrator's resume, of the latches that last occurred by the [`Report::sequence`] `up_to`.
    /// Resolves once every check has run again and the report shows it, which takes as long as the
    /// slowest check.
    pub async fn clear_latched(&self, up_to: u64) {
        self.ask(|reply| Request::Resume(up_to, reply)).await;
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
