//! The loop that owns the tracker.

use std::time::Duration;

use sna_hardware::Inventory;
use sna_plan::health::{Check, Coverage, Fault, FaultTracker, LogPosition};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};

use crate::{
    judge::{self, network::Flaps},
    kernel::reader::{self, Batch},
    monitor::{Inputs, Report, Request, Setup},
    netlink::LinkChanges,
    probe::{Context, HARDWARE, Hardware, LINKS, NVML, Outcome, Probe, SCRIPT_PREFIX},
    schedule::{Answer, Schedule, sleep_or_wait},
    scripts::Site,
};

/// A log that never ends must not hold up the first report.
const BACKLOG_DEADLINE: Duration = Duration::from_secs(20);
/// How stale the saved position in a plain file may get while a message repeats.
const POSITION_DELAY: Duration = Duration::from_secs(10);
/// A job can cause Xids at will, and each look at the GPUs starts a process.
const GPU_RECHECK_GAP: Duration = Duration::from_secs(5);
const LINK_RECHECK_GAP: Duration = Duration::from_secs(1);
const LOG: &str = "log";

struct Engine {
    context: Context,
    node: String,
    inputs: Inputs,
    schedule: Schedule,
    tracker: FaultTracker,
    epoch: Instant,
    inventory: Option<Inventory>,
    flaps: Flaps,
    /// `None` until they have been listed.
    scripts: Option<Vec<String>>,
    /// The tracker's own position moves only when the tracker is to be saved anyway.
    position: LogPosition,
    save_position_at: Option<Instant>,
    /// Set until the log's backlog has been read.
    backlog_deadline: Option<Instant>,
    log_trouble: Option<Fault>,
    resumes: Vec<oneshot::Sender<()>>,
    accepts: Vec<oneshot::Sender<bool>>,
    /// Answers to give after the next report.
    accepted: Vec<(oneshot::Sender<bool>, bool)>,
    reports: watch::Sender<Option<Report>>,
}

pub(crate) async fn run(
    setup: Setup,
    mut inputs: watch::Receiver<Inputs>,
    mut requests: mpsc::Receiver<Request>,
    reports: watch::Sender<Option<Report>>,
) {
    let mut tracker = setup.saved;
    tracker.start(&setup.boot_id);
    let (_reader, mut log) = reader::start(setup.kernel_log, tracker.log);
    let mut links = LinkChanges::open();
    let scripts = Site { dir: setup.checks_dir, owner: setup.script_owner, node: setup.node.clone() };
    let mut engine = Engine {
        context: Context { root: setup.root, scripts, nvml: setup.nvml, unit_state: setup.unit_state },
        node: setup.node,
        inputs: inputs.borrow_and_update().clone(),
        schedule: Schedule::default(),
        position: tracker.log,
        tracker,
        epoch: Instant::now(),
        inventory: None,
        flaps: Flaps::default(),
        scripts: None,
        save_position_at: None,
        backlog_deadline: Some(Instant::now() + BACKLOG_DEADLINE),
        log_trouble: None,
        resumes: Vec::new(),
        accepts: Vec::new(),
        accepted: Vec::new(),
        reports,
    };
    engine.plan_probes();
    loop {
        tokio::select! {
            answer = engine.schedule.next(&engine.context, &engine.inputs) => engine.take_answer(answer),
            Some(batch) = log.recv() => engine.take_log(batch),
            () = links.next() => engine.schedule.hurry(&Probe::Network, LINK_RECHECK_GAP),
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
        }
        // A report must not be judged by settings that have been replaced already.
        if inputs.has_changed().unwrap_or(false) {
            engine.take_inputs(inputs.borrow_and_update().clone());
        }
        engine.publish();
    }
}

impl Engine {
    fn plan_probes(&mut self) {
        let wanted = Probe::wanted(&self.inputs.policy, self.scripts.as_deref().unwrap_or_default());
        self.schedule.keep(&wanted);
        let sources: Vec<_> = wanted.iter().map(Probe::source).collect();
        let unlisted = self.scripts.is_none();
        self.tracker.retain_sources(|source| {
            [NVML, LINKS, LOG].contains(&source)
                || sources.iter().any(|wanted| wanted == source)
                || (unlisted && source.starts_with(SCRIPT_PREFIX))
        });
    }

    fn take_inputs(&mut self, inputs: Inputs) {
        let old = std::mem::replace(&mut self.inputs, inputs);
        if old.clock_skew != self.inputs.clock_skew {
            self.schedule.hurry(&Probe::Clock, Duration::ZERO);
        }
        if (&old.policy, &old.expect) == (&self.inputs.policy, &self.inputs.expect) {
            return;
        }
        self.plan_probes();
        let policy = &self.inputs.policy;
        for probe in Probe::wanted(policy, self.scripts.as_deref().unwrap_or_default()) {
            let gap =
                if matches!(probe, Probe::Script(_)) { policy.script_interval() } else { Duration::ZERO };
            self.schedule.hurry(&probe, gap);
        }
    }

    fn take_request(&mut self, request: Request) {
        match request {
            Request::Resume(reply) => {
                self.tracker.begin_resume();
                self.flaps.forgive();
                self.schedule.restart_all();
                self.resumes.push(reply);
            }
            Request::Accept(reply) => {
                self.schedule.restart(&Probe::Hardware);
                self.accepts.push(reply);
            }
        }
    }

    fn take_log(&mut self, batch: Batch) {
        for fault in batch.faults {
            let has_counters = matches!(fault.check, Check::Xid | Check::Sxid | Check::Gpu | Check::Memory);
            if self.tracker.record(fault, &self.inputs.policy, self.epoch.elapsed()) && has_counters {
                self.schedule.hurry(&Probe::Hardware, GPU_RECHECK_GAP);
            }
        }
        self.position = batch.position;
        // A file outlives a reboot, after which a repeat beyond the saved position would be news.
        if self.position.file != self.tracker.log.file {
            self.save_position_at.get_or_insert(Instant::now() + POSITION_DELAY);
        }
        if batch.caught_up {
            (self.backlog_deadline, self.log_trouble) = (None, batch.trouble);
        }
    }

    fn save_position(&mut self) {
        (self.tracker.log, self.save_position_at) = (self.position, None);
    }

    fn observe(&mut self, source: &str, faults: Vec<Fault>, coverage: Coverage, damp: bool) {
        self.tracker.observe(source, faults, coverage, damp, &self.inputs.policy, self.epoch.elapsed());
    }

    fn take_answer(&mut self, Answer { probe, outcome, awaited }: Answer) {
        let (source, damp) = (probe.source(), !awaited);
        match outcome {
            Outcome::Faults(faults, coverage) => self.observe(&source, faults, coverage, damp),
            Outcome::Scripts(listing) => {
                self.observe(&source, listing.refused, Coverage::Complete, false);
                self.scripts = Some(listing.names);
                self.plan_probes();
            }
            Outcome::Network(network) => {
                self.observe(&source, Vec::new(), Coverage::Complete, damp);
                self.flaps.update(&network.downs, self.epoch.elapsed());
                if let Some(inventory) = &mut self.inventory {
                    network.store(inventory);
                    self.judge_links(damp);
                }
            }
            Outcome::Hardware(hardware) => {
                let answered = hardware.is_some();
                match hardware {
                    Some(hardware) => self.take_hardware(*hardware, damp),
                    None => self.observe(HARDWARE, vec![judge::hardware::hung()], Coverage::Partial, damp),
                }
                self.accepted.extend(self.accepts.drain(..).map(|reply| (reply, answered)));
            }
        }
        self.schedule.rest(&probe, &self.tracker, &self.inputs.policy);
    }

    fn take_hardware(&mut self, hardware: Hardware, damp: bool) {
        if !self.accepts.is_empty() {
            self.tracker.baseline = None;
            [HARDWARE, NVML, LINKS].iter().for_each(|source| self.tracker.undamp(source));
        }
        let baseline =
            self.tracker.baseline.get_or_insert_with(|| judge::baseline::take(&hardware.inventory));
        judge::baseline::complete(baseline, &hardware);
        let mut faults = judge::hardware::faults(&hardware, baseline, &self.inputs.expect);
        faults.extend(judge::gpu::availability(&hardware, &self.inputs.expect));
        let (states, coverage) = judge::gpu::states(&hardware, baseline, &self.inputs.expect);
        self.observe(HARDWARE, faults, Coverage::Complete, damp);
        self.observe(NVML, states, coverage, damp);
        self.inventory = Some(hardware.inventory);
        self.judge_links(damp);
        // Following up a link needs no full discovery.
        self.schedule.rest(&Probe::Network, &self.tracker, &self.inputs.policy);
    }

    fn judge_links(&mut self, damp: bool) {
        let Some((inventory, baseline)) = self.inventory.as_ref().zip(self.tracker.baseline.as_ref()) else {
            return;
        };
        let faults = judge::network::faults(inventory, baseline, &self.inputs.expect, &self.flaps);
        self.observe(LINKS, faults, Coverage::Complete, damp);
    }

    fn publish(&mut self) {
        let pass_is_over = self.backlog_deadline.is_none() && self.schedule.pass_is_over(&self.inputs);
        if !pass_is_over && self.reports.borrow().is_none() {
            return;
        }
        let matters = self.inventory.as_ref().is_some_and(|has| !has.gpus.is_empty() || !has.rdma.is_empty());
        let trouble = self.log_trouble.iter().filter(|_| matters).cloned().collect();
        self.observe(LOG, trouble, Coverage::Complete, false);
        let resumes = if pass_is_over { std::mem::take(&mut self.resumes) } else { Vec::new() };
        if !resumes.is_empty() {
            self.tracker.finish_resume(self.position);
        }
        self.tracker.settle(&self.inputs.policy, self.epoch.elapsed());

        let findings = self.tracker.findings(&self.inputs.policy, &self.node);
        let tracker = self.tracker.durable();
        let empty = Inventory::default();
        let inventory = self.inventory.as_ref().unwrap_or(&empty);
        let same = |last: &Report| {
            last.tracker == tracker && last.findings == findings && last.inventory == *inventory
        };
        if !self.reports.borrow().as_ref().is_some_and(same) {
            let inventory = inventory.clone();
            self.save_position();
            self.reports.send_replace(Some(Report { inventory, findings, tracker: self.tracker.durable() }));
        }
        resumes.into_iter().for_each(|reply| _ = reply.send(()));
        self.accepted.drain(..).for_each(|(reply, answered)| _ = reply.send(answered));
    }
}
