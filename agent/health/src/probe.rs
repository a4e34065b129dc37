//! A probe is one reading that a check repeats, such as the free space of one disk.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use sna_hardware::deadline::Worker;
use sna_plan::health::{Fault, FaultTracker, ProbeVerdict, SelPosition};

use tokio::sync::watch;

use crate::discovery::Discovery;
use crate::network::NetworkReading;

pub const DEADLINE: Duration = Duration::from_secs(10);

/// What the engine does about a reading.
pub enum ProbeEffect {
    /// The probe's own verdict.
    Verdict(ProbeVerdict),
    /// The same, for faults that begin and end at once.
    Undamped(ProbeVerdict),
    /// A verdict in the name of another probe.
    VerdictOf(String, ProbeVerdict),
    /// Runs a probe now, and drops the answer of a run that began earlier.
    Restart(String),
    /// The same, without waiting for a thread that is stuck on what is no longer there.
    RestartOnNewThread(String),
    /// Asks the checks for their probes again.
    ListProbes,
    /// There is nothing to watch for now, so the probe skips the next four polls.
    Rest,
    /// To be remembered, for [`FaultTracker::has_worked`].
    Worked(String),
    /// The faults among the new entries of the BMC's event log, and the position of the last entry.
    BmcEvents(Vec<Fault>, SelPosition),
    /// `None` if discovery hangs.
    Hardware(Option<Box<Discovery>>),
    Network(Box<NetworkReading>),
}

/// A finished reading. It is dropped uncalled if the probe was restarted meanwhile.
pub type FinishedReading = Box<dyn FnOnce(&FaultTracker) -> Vec<ProbeEffect> + Send>;

/// It runs every `intervalSeconds`, more often while one of its faults is new, and never twice at once.
pub struct Probe {
    /// Its unique name. Faults are saved under it, so it must not change between releases.
    pub source: String,
    /// Another source that it brings up to date.
    pub second_source: Option<&'static str>,
    /// Set for one that is costly. Few of those run at once, and new settings do not make them run early.
    pub own_interval: Option<Duration>,
    /// It runs only while the node has no job, and is stopped when one arrives.
    pub needs_idle: bool,
    pub run: Box<dyn Fn(Worker) -> BoxFuture<'static, FinishedReading> + Send>,
    pub events: Box<dyn Fn() -> BoxStream<'static, Duration> + Send>,
}

impl Probe {
    /// `read` runs on a thread and may block. After [`DEADLINE`], the verdict is `hung`.
    pub fn blocking<V: Into<ProbeVerdict>>(
        source: impl Into<String>,
        hung: Fault,
        read: impl Fn() -> V + Send + Sync + 'static,
    ) -> Self {
        let read = move || read().into();
        Self::on_thread(source, DEADLINE, read, |verdict, _| {
            vec![ProbeEffect::Verdict(verdict.unwrap_or(Some(hung).into()))]
        })
    }

    /// Like [`Probe::blocking`], for a reading that changes its check's state or concerns other probes, which
    /// `apply` sees to. It gets `None` after `deadline`.
    pub fn on_thread<R: Send + 'static>(
        source: impl Into<String>,
        deadline: Duration,
        read: impl Fn() -> R + Send + Sync + 'static,
        apply: impl FnOnce(Option<R>, &FaultTracker) -> Vec<ProbeEffect> + Clone + Send + 'static,
    ) -> Self {
        let read = Arc::new(read);
        let run = move |worker: Worker| {
            let read = read.clone();
            async move { worker.run(deadline, move || read()).await }
        };
        Self::with_effects(source, run, apply)
    }

    /// The future must have a deadline of its own, and may be dropped at any time.
    pub fn new<F: Future<Output = ProbeVerdict> + Send + 'static>(
        source: impl Into<String>,
        read: impl Fn(Worker) -> F + Send + 'static,
    ) -> Self {
        Self::with_effects(source, read, |verdict, _| vec![ProbeEffect::Verdict(verdict)])
    }

    /// For a value that the daemon keeps up to date.
    pub fn following<T: Copy + Send + Sync + 'static>(
        source: &str,
        value: &watch::Receiver<T>,
        judge: impl Fn(T) -> ProbeVerdict + Send + 'static,
    ) -> Self {
        let (value, changes) = (value.clone(), value.clone());
        let next = async |mut value: watch::Receiver<T>| {
            value.changed().await.ok().map(|()| (Duration::ZERO, value))
        };
        Self::new(source, move |_| ready(judge(*value.borrow())))
            .woken_by(move || stream::unfold(changes.clone(), next))
    }

    /// Like [`Probe::new`], for a reading that `apply` turns into effects.
    pub fn with_effects<R: Send + 'static, F: Future<Output = R> + Send + 'static>(
        source: impl Into<String>,
        read: impl Fn(Worker) -> F + Send + 'static,
        apply: impl FnOnce(R, &FaultTracker) -> Vec<ProbeEffect> + Clone + Send + 'static,
    ) -> Self {
        let run = move |worker| {
            let apply = apply.clone();
            read(worker)
                .map(|reading| -> FinishedReading { Box::new(|tracker| apply(reading, tracker)) })
                .boxed()
        };
        Self {
            source: source.into(),
            second_source: None,
            own_interval: None,
            needs_idle: false,
            run: Box::new(run),
            events: Box::new(|| stream::empty().boxed()),
        }
    }

    /// It also runs on each event. The event's value is the least time since its last start.
    pub fn woken_by<S: Stream<Item = Duration> + Send + 'static>(
        self,
        events: impl Fn() -> S + Send + 'static,
    ) -> Self {
        Self { events: Box::new(move || events().boxed()), ..self }
    }
}
