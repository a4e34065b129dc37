//! The loop that owns the tracker. It knows no check by name.

use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use sna_hardware::Inventory;
use sna_plan::health::{
    Check, CheckAction, Expect, Fault, FaultTracker, KernelRule, LogPosition, Policy, ProbeVerdict, Rates,
};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use crate::check::{HealthCheck, LogView};
use crate::discovery::{Discovery, HARDWARE, HardwareView, NVML};
use crate::kernel::reader::{self, LogBatch};
use crate::network::{Flaps, LINKS, NETWORK, NetworkView, PortErrors};
use crate::parts::Parts;
use crate::probe::ProbeEffect;
use crate::publisher::{HealthReport, Publisher};
use crate::schedule::{ProbeAnswer, ProbeSchedule, sleep_or_wait};
use crate::setup::ProbeContext;
use crate::{checks, shared_probes};

/// A log that never ends must not hold up the first pass.
const BACKLOG_DEADLINE: Duration = Duration::from_secs(20);
/// How stale the saved position in a plain file may get while a message repeats.
const POSITION_DELAY: Duration = Duration::from_secs(10);
/// A job can cause Xids at will, and each look at the GPUs starts a process.
const KERNEL_RECHECK_GAP: Duration = Duration::from_secs(5);
/// Between looks at the GPUs for what jobs have left on them.
const IDLE_RECHECK_GAP: Duration = Duration::from_secs(30);
/// The source of the verdict on whether the kernel log can be read.
pub const LOG: &str = "log";

/// What the daemon tells the checks.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MonitorInputs {
    pub policy: Policy,
    pub expect: Expect,
    pub idle: bool,
}

pub enum MonitorRequest {
    Resume(u64, oneshot::Sender<()>),
    RunAll(oneshot::Sender<()>),
    Accept(oneshot::Sender<bool>),
}

struct Engine {
    checks: Vec<(Check, Box<dyn HealthCheck>)>,
    context: ProbeContext,
    inputs: MonitorInputs,
    schedule: ProbeSchedule,
    tracker: FaultTracker,
    epoch: Instant,
    inventory: Option<Inventory>,
    flaps: Flaps,
    port_errors: PortErrors,
    rates: Rates,
    parts: Parts,
    /// For the log's reader.
    kernel_rules: watch::Sender<Vec<KernelRule>>,
    log_path: PathBuf,
    /// The tracker's own position moves only when the tracker is to be saved anyway.
    position: LogPosition,
    save_position_at: Option<Instant>,
    /// Set until the log's backlog has been read.
    backlog_deadline: Option<Instant>,
    /// Why the log cannot be read. `None` until the reader has tried.
    log: Option<Result<(), String>>,
    resumes: Vec<oneshot::Sender<()>>,
    /// Those who wait for the pass, and have cleared nothing.
    onlookers: Vec<oneshot::Sender<()>>,
    accepts: Vec<oneshot::Sender<bool>>,
    /// Answers to give after the next report.
    accepted: Vec<(oneshot::Sender<bool>, bool)>,
    /// The first pass is over.
    complete: bool,
    publisher: Publisher,
}

pub async fn run(
    context: ProbeContext,
    tracker: FaultTracker,
    log_path: PathBuf,
    mut inputs: watch::Receiver<MonitorInputs>,
    mut requests: mpsc::Receiver<MonitorRequest>,
    reports: watch::Sender<Option<HealthReport>>,
) {
    let first = inputs.borrow_and_update().clone();
    let (kernel_rules, rules) = watch::channel(first.policy.kernel_rules.clone().unwrap_or_default());
    let (_reader, mut log) = reader::start(log_path.clone(), tracker.log, context.root.clone(), rules);
    let mut engine = Engine {
        checks: checks::all(),
        context,
        inputs: first,
        schedule: ProbeSchedule::default(),
        position: tracker.log,
        tracker,
        epoch: Instant::now(),
        inventory: None,
        flaps: Flaps::default(),
        port_errors: PortErrors::new(),
        rates: Rates::default(),
        parts: Parts::default(),
        kernel_rules,
        log_path,
        save_position_at: None,
        backlog_deadline: Some(Instant::now() + BACKLOG_DEADLINE),
        log: None,
        resumes: Vec::new(),
        onlookers: Vec::new(),
        accepts: Vec::new(),
        accepted: Vec::new(),
        complete: false,
        publisher: Publisher::new(reports),
    };
    engine.list_probes();
    // Saved faults wait for no check.
    engine.publish();
    loop {
        tokio::select! {
            answer = engine.schedule.next(engine.inputs.idle) => if let Some(answer) = answer {
                engine.take_answer(answer);
            },
            Some(batch) = log.recv() => engine.take_log(batch),
            Ok(()) = inputs.changed() => engine.take_inputs(inputs.borrow_and_update().clone()),
            request = requests.recv() => match request {
                Some(request) => {
                    // Whatever the daemon set before it asked comes first.
                    engine.take_inputs(inputs.borrow_and_update().clone());
                    engine.take_request(request);
                }
                None => return,
            },
            () = sleep_or_wait(engine.backlog_deadline) => engine.backlog_deadline = None,
            () = sleep_or_wait(engine.save_position_at) => engine.save_position(),
            () = sleep_or_wait(engine.publisher.held_until) => {}
        }
        // A report must not rest on settings that have been replaced already.
        if inputs.has_changed().unwrap_or(false) {
            engine.take_inputs(inputs.borrow_and_update().clone());
        }
        engine.publish();
    }
}

impl Engine {
    fn list_probes(&mut self) {
        let policy = &self.inputs.policy;
        let enabled = self.checks.iter().filter(|(name, _)| policy.action(*name) != CheckAction::Ignore);
        let probes = enabled.flat_map(|(_, check)| check.probes(&self.context, policy));
        let probes = probes
            .chain([shared_probes::hardware(&self.context, policy), shared_probes::network(&self.context)]);
        self.schedule.set_probes(probes.collect());
        self.tracker.retain_sources(|source| {
            source == LOG
                || self.schedule.has_source(source)
                || self.checks.iter().any(|(_, check)| check.keeps_verdict(source))
        });
    }

    fn take_inputs(&mut self, inputs: MonitorInputs) {
        let old = std::mem::replace(&mut self.inputs, inputs);
        if (&old.policy, &old.expect) != (&self.inputs.policy, &self.inputs.expect) {
            self.kernel_rules.send_replace(self.inputs.policy.kernel_rules.clone().unwrap_or_default());
            self.list_probes();
            self.schedule.run_soon_if(|_| true);
        }
        if self.inputs.idle && !old.idle && self.inventory.as_ref().is_some_and(|has| !has.gpus.is_empty()) {
            self.schedule.run_soon(HARDWARE, IDLE_RECHECK_GAP);
        }
    }

    fn take_request(&mut self, request: MonitorRequest) {
        match request {
            MonitorRequest::Resume(up_to, reply) => {
                self.tracker.begin_resume(up_to);
                self.flaps = Flaps::default();
                self.schedule.restart_all();
                self.resumes.push(reply);
            }
            MonitorRequest::RunAll(reply) => {
                self.tracker.end_damping();
                self.schedule.restart_all();
                self.onlookers.push(reply);
            }
            MonitorRequest::Accept(reply) => {
                self.schedule.restart(HARDWARE);
                self.accepts.push(reply);
            }
        }
    }

    fn take_answer(&mut self, ProbeAnswer { source, result, awaited }: ProbeAnswer) {
        let damp = !awaited;
        for effect in result(&self.tracker) {
            match effect {
                ProbeEffect::Verdict(verdict) => {
                    if matches!(verdict, ProbeVerdict::Complete(_)) {
                        self.tracker.set_has_run(&source, true);
                    }
                    self.observe(&source, verdict, damp);
                }
                ProbeEffect::Undamped(verdict) => self.observe(&source, verdict, false),
                ProbeEffect::VerdictOf(other, verdict) => {
                    self.observe(&other, verdict, !self.schedule.awaits(&other));
                }
                ProbeEffect::Restart(other) => self.schedule.restart(&other),
                ProbeEffect::RestartOnNewThread(other) => self.schedule.restart_on_new_thread(&other),
                ProbeEffect::ListProbes => self.list_probes(),
                ProbeEffect::Rest => self.schedule.rest(&source),
                ProbeEffect::Worked(what) => self.tracker.set_has_worked(what),
                ProbeEffect::BmcEvents(faults, position) => {
                    faults.into_iter().for_each(|fault| self.record(fault));
                    self.tracker.bmc_log = Some(position);
                }
                ProbeEffect::Hardware(found) => {
                    let answered = found.is_some();
                    match found {
                        Some(found) => self.take_hardware(*found, damp),
                        None => self.observe(HARDWARE, ProbeVerdict::Partial(vec![Discovery::hung()]), damp),
                    }
                    self.accepted.extend(self.accepts.drain(..).map(|reply| (reply, answered)));
                }
                ProbeEffect::Network(mut reading) => {
                    self.port_errors = std::mem::take(&mut reading.errors);
                    self.observe(NETWORK, None.into(), damp);
                    self.flaps.update(&reading.downs, self.epoch.elapsed());
                    if let Some(inventory) = &mut self.inventory {
                        reading.store(inventory);
                        self.check_links(damp);
                    }
                }
            }
        }
        self.schedule.requeue(&source, &self.tracker, &self.inputs.policy);
    }

    fn observe(&mut self, source: &str, verdict: ProbeVerdict, damp: bool) {
        let now = self.epoch.elapsed();
        let verdict = match verdict {
            ProbeVerdict::Complete(faults) => ProbeVerdict::Complete(self.rates.judge(faults, now)),
            ProbeVerdict::Partial(faults) => ProbeVerdict::Partial(self.rates.judge(faults, now)),
            ProbeVerdict::CannotRun(_) => verdict,
        };
        self.tracker.observe(source, verdict, damp, &self.inputs.policy, now);
    }

    fn record(&mut self, fault: Fault) {
        let check = self.checks.iter().find(|(name, _)| *name == fault.check);
        if self.tracker.record(fault, &self.inputs.policy, self.epoch.elapsed())
            && let Some(source) = check.and_then(|(_, check)| check.probe_after_kernel_fault())
        {
            self.schedule.run_soon(source, KERNEL_RECHECK_GAP);
        }
    }

    fn take_hardware(&mut self, found: Discovery, damp: bool) {
        if !self.accepts.is_empty() {
            self.tracker.drop_baseline();
            self.tracker.set_has_run(LOG, false);
            self.schedule.run_soon_if(|source| source != HARDWARE);
        }
        self.parts.update(&found);
        let baseline = self.tracker.baseline.get_or_insert_with(|| found.baseline());
        found.complete_baseline(baseline);
        let has_device_files = self.context.has_device_files;
        let view = HardwareView { found: &found, baseline, expect: &self.inputs.expect, has_device_files };
        let checks = || self.checks.iter().map(|(_, check)| check);
        let faults = checks().flat_map(|check| check.hardware_faults(&view)).collect();
        let of_nvml = if view.nvml_is_silent() {
            ProbeVerdict::Partial(Vec::new())
        } else {
            let asked = checks().filter(|_| view.nvml().is_some());
            let faults = asked.flat_map(|check| check.nvml_faults(&view));
            ProbeVerdict::Complete(view.minor_if_no_gpu_expected(faults))
        };
        self.observe(HARDWARE, ProbeVerdict::Complete(faults), damp);
        self.observe(NVML, of_nvml, damp);
        self.inventory = Some(found.inventory);
        self.check_links(damp);
        // Following up a link needs no full discovery.
        self.schedule.requeue(NETWORK, &self.tracker, &self.inputs.policy);
    }

    fn check_links(&mut self, damp: bool) {
        let (Some(inventory), Some(baseline)) = (&self.inventory, &self.tracker.baseline) else { return };
        let MonitorInputs { policy, expect, .. } = &self.inputs;
        let view = NetworkView {
            inventory,
            baseline,
            expect,
            policy,
            flaps: &self.flaps,
            errors: &self.port_errors,
        };
        let faults = self.checks.iter().flat_map(|(_, check)| check.network_faults(&view)).collect();
        self.observe(LINKS, ProbeVerdict::Complete(faults), damp);
    }

    fn take_log(&mut self, batch: LogBatch) {
        let left_out: Vec<String> = self.context.left_out_gpus.iter().map(ToString::to_string).collect();
        let counts = |fault: &Fault| !left_out.iter().any(|address| fault.is_about(address));
        batch.faults.into_iter().filter(counts).for_each(|fault| self.record(fault));
        self.position = batch.position;
        // A file outlives a reboot, after which a repeat beyond the saved position would be news.
        if self.position.file != self.tracker.log.file {
            self.save_position_at.get_or_insert(Instant::now() + POSITION_DELAY);
        }
        if batch.caught_up {
            (self.backlog_deadline, self.log) = (None, Some(batch.error.map_or(Ok(()), Err)));
        }
    }

    fn check_log(&mut self) {
        let Some(log) = &self.log else { return };
        if log.is_ok() {
            self.tracker.set_has_run(LOG, true);
        }
        let view = LogView {
            path: &self.log_path,
            error: log.as_ref().err().map(String::as_str),
            was_readable: self.tracker.has_run(|source| source == LOG),
            inventory: self.inventory.as_ref(),
            policy: &self.inputs.policy,
        };
        if let Some(verdict) = self.checks.iter().find_map(|(_, check)| check.log_verdict(&view)) {
            self.observe(LOG, verdict, false);
        }
    }

    fn save_position(&mut self) {
        (self.tracker.log, self.save_position_at) = (self.position, None);
    }

    fn publish(&mut self) {
        let pass_is_over = self.backlog_deadline.is_none() && self.schedule.pass_is_over(self.inputs.idle);
        self.complete |= pass_is_over;
        self.check_log();
        let resumes = if pass_is_over { std::mem::take(&mut self.resumes) } else { Vec::new() };
        if !resumes.is_empty() {
            self.tracker.finish_resume(self.position);
        }
        let resumes: Vec<_> = self.onlookers.extract_if(.., |_| pass_is_over).chain(resumes).collect();
        if self.complete {
            self.tracker.settle(&self.inputs.policy, self.epoch.elapsed());
        }
        self.tracker
            .annotate(UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(), |fault| self.parts.of(fault));
        let findings = self.tracker.findings(&self.inputs.policy, &self.context.scripts.node);
        let (inventory, awaited) = (self.inventory.as_ref(), !resumes.is_empty());
        if self.publisher.is_due(&self.tracker, &findings, inventory, self.complete, awaited)
            || self.publisher.has_other_parts(&self.parts.0)
        {
            self.save_position();
            self.publisher.send(HealthReport {
                inventory: self.inventory.clone(),
                findings,
                parts: self.parts.0.clone(),
                tracker: self.tracker.durable(),
                sequence: self.tracker.sequence(),
                complete: self.complete,
            });
        }
        resumes.into_iter().for_each(|reply| _ = reply.send(()));
        self.accepted.drain(..).for_each(|(reply, answered)| _ = reply.send(answered));
    }
}
