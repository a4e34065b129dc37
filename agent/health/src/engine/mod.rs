//! The loop that owns the tracker.

mod answers;

use std::time::Duration;

use sna_hardware::Inventory;
use sna_plan::health::{Check, Fault, FaultTracker, LogPosition};
use tokio::{
    sync::{mpsc, oneshot, watch},
    time::Instant,
};

use crate::{
    judge::network::Flaps,
    kernel::reader::{self, Batch},
    monitor::{Inputs, Report, Request, Setup, SupervisorCommand},
    mounts::{self, Mounts},
    netlink::NetworkChanges,
    probe::{Context, LINKS, NVML, Probe, SCRIPT_PREFIX},
    publisher::Publisher,
    schedule::{Schedule, sleep_or_wait},
    scripts::{Listing, Site},
    units::UnitChanges,
};

/// A log that never ends must not hold up the first pass.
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
    scripts: Option<Listing>,
    /// The tracker's own position moves only when the tracker is to be saved anyway.
    position: LogPosition,
    save_position_at: Option<Instant>,
    /// Set until the log's backlog has been read.
    backlog_deadline: Option<Instant>,
    /// Why the log cannot be read. `None` until the reader has tried.
    log: Option<Result<(), Fault>>,
    resumes: Vec<oneshot::Sender<()>>,
    accepts: Vec<oneshot::Sender<bool>>,
    /// Answers to give after the next report.
    accepted: Vec<(oneshot::Sender<bool>, bool)>,
    unit_changes: UnitChanges,
    mount_changes: mounts::Changes,
    /// The first pass is over.
    complete: bool,
    publisher: Publisher,
}

pub(crate) async fn run(
    setup: Setup,
    supervisor: SupervisorCommand,
    mut inputs: watch::Receiver<Inputs>,
    mut requests: mpsc::Receiver<Request>,
    reports: watch::Sender<Option<Report>>,
) {
    let mut tracker = setup.saved;
    tracker.start(&setup.boot_id);
    let (_reader, mut log) = reader::start(setup.kernel_log, tracker.log);
    let mut links = NetworkChanges::of_links();
    let scripts = Site { dir: setup.checks_dir, owner: setup.script_owner, node: setup.node.clone() };
    let mut engine = Engine {
        context: Context {
            root: setup.root,
            scripts,
            nvml: setup.nvml,
            units: setup.units,
            supervisor,
            mounts: Mounts::default(),
        },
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
        log: None,
        resumes: Vec::new(),
        accepts: Vec::new(),
        accepted: Vec::new(),
        unit_changes: UnitChanges::default(),
        mount_changes: mounts::Changes::default(),
        complete: false,
        publisher: Publisher::new(reports),
    };
    engine.plan_probes();
    // Saved faults wait for no check.
    engine.publish();
    loop {
        tokio::select! {
            answer = engine.schedule.next(&engine.context, &engine.inputs) => engine.take_answer(answer),
            Some(batch) = log.recv() => engine.take_log(batch),
            () = links.next() => engine.schedule.hurry(&Probe::Network, LINK_RECHECK_GAP),
            () = engine.mount_changes.next() => engine.schedule.hurry(&Probe::MountTable, engine.context.mounts.gap()),
            unit = engine.unit_changes.next() => engine.schedule.hurry(&Probe::Unit(unit), Duration::ZERO),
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
        // A report must not be judged by settings that have been replaced already.
        if inputs.has_changed().unwrap_or(false) {
            engine.take_inputs(inputs.borrow_and_update().clone());
        }
        engine.publish();
    }
}

impl Engine {
    fn wanted(&self) -> Vec<Probe> {
        Probe::wanted(&self.inputs.policy, self.scripts.as_ref().map_or(&[], |listing| &listing.names))
    }

    fn plan_probes(&mut self) {
        let wanted = self.wanted();
        self.schedule.keep(&wanted);
        let unit = |probe: &Probe| if let Probe::Unit(name) = probe { Some(name.clone()) } else { None };
        self.unit_changes.follow(&*self.context.units, wanted.iter().filter_map(unit).collect());
        self.mount_changes.follow(wanted.contains(&Probe::MountTable));
        self.context.mounts.keep(self.inputs.policy.mounts.as_deref().unwrap_or_default());
        // A script that is refused keeps its last verdict.
        let refused = self.scripts.iter().flat_map(|listing| &listing.refused);
        let refused = refused.map(|(name, _)| Probe::Script(name.clone()));
        let sources: Vec<_> = wanted.into_iter().chain(refused).map(|probe| probe.source()).collect();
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
        // A reading that is under way is of the old paths.
        self.schedule.restart(&Probe::MountTable);
        let policy = &self.inputs.policy;
        for probe in self.wanted() {
            let gap =
                if matches!(probe, Probe::Script(_)) { policy.script_interval() } else { Duration::ZERO };
            self.schedule.hurry(&probe, gap);
        }
    }

    fn take_request(&mut self, request: Request) {
        match request {
            Request::Resume(up_to, reply) => {
                self.tracker.begin_resume(up_to);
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
            (self.backlog_deadline, self.log) = (None, Some(batch.trouble.map_or(Ok(()), Err)));
        }
    }

    fn save_position(&mut self) {
        (self.tracker.log, self.save_position_at) = (self.position, None);
    }

    fn publish(&mut self) {
        let pass_is_over = self.backlog_deadline.is_none() && self.schedule.pass_is_over(&self.inputs);
        self.complete |= pass_is_over;
        self.judge_log();
        let resumes = if pass_is_over { std::mem::take(&mut self.resumes) } else { Vec::new() };
        if !resumes.is_empty() {
            self.tracker.finish_resume(self.position);
        }
        if self.complete {
            self.tracker.settle(&self.inputs.policy, self.epoch.elapsed());
        }
        let findings = self.tracker.findings(&self.inputs.policy, &self.node);
        let (inventory, awaited) = (self.inventory.as_ref(), !resumes.is_empty());
        if self.publisher.is_due(&self.tracker, &findings, inventory, self.complete, awaited) {
            self.save_position();
            self.publisher.send(Report {
                inventory: self.inventory.clone(),
                findings,
                tracker: self.tracker.durable(),
                sequence: self.tracker.sequence(),
                complete: self.complete,
            });
        }
        resumes.into_iter().for_each(|reply| _ = reply.send(()));
        self.accepted.drain(..).for_each(|(reply, answered)| _ = reply.send(answered));
    }
}
