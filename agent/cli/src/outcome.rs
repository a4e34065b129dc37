//! How a command ends: its exit status, and under `-o json` what it has changed or why it has failed.

use std::process::ExitCode;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use serde::Serialize;
use sna_slurm::hostlist;

/// sysexits.h's EX_TEMPFAIL.
const TRY_AGAIN: u8 = 75;
/// sysexits.h's EX_CONFIG. The unit does not restart on it.
const NOT_JOINED: u8 = 78;

/// The output of a changing command under `-o json`. Fields are only ever added.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CommandOutcome {
    pub changed: bool,
    changed_hosts: Vec<String>,
    /// The lines that it prints without `-o json`.
    pub messages: Vec<String>,
    #[serde(flatten)]
    pub details: serde_json::Map<String, serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<CommandFailure>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct CommandFailure {
    message: String,
    retry: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    waiting_for: Vec<String>,
}

/// A wait that `--timeout` has ended.
#[derive(Debug)]
pub struct TimedOut {
    pub hosts: Vec<String>,
    pub limit: Duration,
}

impl std::error::Error for TimedOut {}

impl std::fmt::Display for TimedOut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.hosts.is_empty() {
            write!(f, "{}: ", hostlist::compress(self.hosts.iter().map(String::as_str)))?;
        }
        let limit = humantime::format_duration(self.limit);
        write!(f, "not done after {limit}, so this command stops waiting; the request stays in place")
    }
}

/// Fails once `limit` has passed, if there is one.
pub async fn within<T>(
    limit: Option<Duration>,
    host: Option<String>,
    wait: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<T> {
    let Some(limit) = limit else { return wait.await };
    tokio::time::timeout(limit, wait)
        .await
        .map_err(|_| TimedOut { hosts: host.into_iter().collect(), limit })?
}

static OUTCOME: Mutex<Option<CommandOutcome>> = Mutex::new(None);

fn current() -> MutexGuard<'static, Option<CommandOutcome>> {
    OUTCOME.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From here on, results are collected and not printed.
pub fn collect() {
    *current() = Some(CommandOutcome::default());
}

/// Returns whether results are being collected.
pub fn note(edit: impl FnOnce(&mut CommandOutcome)) -> bool {
    current().as_mut().map(edit).is_some()
}

pub fn changed(has_changed: bool) {
    note(|outcome| outcome.changed |= has_changed);
}

pub fn host_changed(host: &str, has_changed: bool) {
    changed(has_changed);
    note(|outcome| {
        if let (true, Err(place)) =
            (has_changed, outcome.changed_hosts.binary_search_by(|it| it.as_str().cmp(host)))
        {
            outcome.changed_hosts.insert(place, host.to_owned());
        }
    });
}

pub fn detail(name: &str, value: impl Serialize) -> bool {
    note(|outcome| drop(outcome.details.insert(name.to_owned(), serde_json::json!(value))))
}

fn is_worth_a_retry(error: &anyhow::Error) -> bool {
    error.is::<TimedOut>() || sna_api::client::is_transient(error.as_ref())
}

pub fn exit_code(error: &anyhow::Error) -> ExitCode {
    match () {
        () if error.is::<sna_host::state::NotJoined>() => NOT_JOINED.into(),
        () if is_worth_a_retry(error) => TRY_AGAIN.into(),
        () => ExitCode::FAILURE,
    }
}

/// `None` if nothing was collected and nothing has failed.
pub fn take(error: Option<&anyhow::Error>) -> Option<CommandOutcome> {
    let error = error.map(|error| CommandFailure {
        message: format!("{error:#}"),
        retry: is_worth_a_retry(error),
        waiting_for: error.downcast_ref::<TimedOut>().map(|late| late.hosts.clone()).unwrap_or_default(),
    });
    let collected = current().take();
    (collected.is_some() || error.is_some())
        .then(|| CommandOutcome { error, ..collected.unwrap_or_default() })
}
