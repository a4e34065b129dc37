//! The handle that the daemon holds.

use std::process::Command;
use std::sync::Arc;

use sna_plan::health::{Expect, FailedLaunches, Policy};
use tokio::sync::{mpsc, oneshot, watch};

use crate::engine::{self, MonitorInputs, MonitorRequest};
use crate::publisher::HealthReport;
use crate::scripts::ScriptDir;
use crate::scripts::supervisor::SUPERVISOR_COMMAND;
use crate::setup::{CommandFactory, MonitorSetup, ProbeContext};

/// The checks run until its last clone is dropped.
#[derive(Clone, Debug)]
pub struct Monitor {
    inputs: watch::Sender<MonitorInputs>,
    clock_skew: watch::Sender<Option<i64>>,
    failed_launches: watch::Sender<Option<FailedLaunches>>,
    requests: mpsc::Sender<MonitorRequest>,
    reports: watch::Receiver<Option<HealthReport>>,
}

impl Monitor {
    /// Spawns the checks on the current Tokio runtime, which needs its timer and I/O drivers.
    /// This program must answer [`SUPERVISOR_COMMAND`].
    pub fn start(setup: MonitorSetup) -> Self {
        let this_program = || {
            // Still this version after an upgrade has replaced the file.
            let mut command = Command::new("/proc/self/exe");
            command.arg(SUPERVISOR_COMMAND).env_remove("NOTIFY_SOCKET");
            command
        };
        Self::start_with(setup, Arc::new(this_program))
    }

    /// Like [`Monitor::start`], with another supervisor for the scripts.
    pub fn start_with(setup: MonitorSetup, supervisor: CommandFactory) -> Self {
        let first = MonitorInputs { policy: setup.policy, expect: setup.expect, idle: false };
        let (inputs, their_inputs) = watch::channel(first);
        let (clock_skew, their_skew) = watch::channel(None);
        let (failed_launches, their_launches) = watch::channel(None);
        let (requests, their_requests) = mpsc::channel(8);
        let (their_reports, reports) = watch::channel(None);
        let context = ProbeContext {
            root: setup.root,
            has_device_files: setup.has_device_files,
            scripts: ScriptDir { dir: setup.checks_dir, owner: setup.script_owner, node: setup.node },
            nvml: setup.nvml,
            left_out_gpus: setup.left_out_gpus,
            supervisor,
            units: setup.units,
            clock_skew: their_skew,
            failed_launches: their_launches,
            devices: setup.devices,
            bmc_log: setup.saved.bmc_log,
        };
        let mut tracker = setup.saved;
        tracker.start(&setup.boot_id);
        let log = setup.kernel_log;
        tokio::spawn(engine::run(context, tracker, log, their_inputs, their_requests, their_reports));
        Self { inputs, clock_skew, failed_launches, requests, reports }
    }

    /// `None` until a finding drains, the inventory is known or every check has answered.
    /// Afterwards it changes only when the report does.
    pub fn reports(&self) -> watch::Receiver<Option<HealthReport>> {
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
        self.clock_skew.send_if_modified(|skew| std::mem::replace(skew, seconds) != seconds);
    }

    /// What the controller has seen of this node's jobs.
    pub fn set_failed_launches(&self, seen: Option<FailedLaunches>) {
        self.failed_launches.send_if_modified(|known| std::mem::replace(known, seen) != seen);
    }

    /// An administrator's resume, of the latches that last occurred by the [`HealthReport::sequence`] `up_to`.
    /// Resolves once every check has run again and the report shows it, which takes as long as the
    /// slowest check.
    pub async fn clear_latched(&self, up_to: u64) {
        self.ask(|reply| MonitorRequest::Resume(up_to, reply)).await;
    }

    /// Resolves once every check has run again, and the report shows it.
    pub async fn run_all(&self) {
        self.ask(MonitorRequest::RunAll).await;
    }

    /// Takes the present hardware as the baseline, and resolves once the report shows it. False if
    /// discovery did not answer, which leaves the baseline as it was.
    pub async fn accept_hardware(&self) -> bool {
        self.ask(MonitorRequest::Accept).await.unwrap_or(false)
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> MonitorRequest) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(request(reply)).await.ok()?;
        answer.await.ok()
    }

    fn update(&self, change: impl FnOnce(&mut MonitorInputs)) {
        self.inputs.send_if_modified(|inputs| {
            let before = inputs.clone();
            change(inputs);
            *inputs != before
        });
    }
}
