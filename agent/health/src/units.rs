//! The systemd units that must be active.

use std::{future::pending, time::Duration};

use futures::{
    StreamExt,
    future::BoxFuture,
    stream::{BoxStream, SelectAll},
};
use sna_plan::health::{Check, Coverage, Fault};

use crate::probe::{Outcome, complete};

/// What the checks ask of systemd. Names are full ones, and a future or stream may be dropped at any time.
pub trait Units: Send + Sync {
    fn state(&self, name: &str) -> BoxFuture<'static, UnitState>;

    /// Yields whenever the unit's state may have changed, and once it is being followed.
    fn changes(&self, name: &str) -> BoxStream<'static, ()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnitState {
    /// Also while it reloads, or has a job queued.
    Active,
    /// Also a unit that does not exist.
    NotActive,
    /// Not active, on a host that is shutting down.
    ShuttingDown,
    /// systemd cannot be asked.
    Unknown,
}

#[derive(Default)]
pub(crate) struct UnitChanges {
    names: Vec<String>,
    streams: SelectAll<BoxStream<'static, String>>,
}

impl UnitChanges {
    pub fn follow(&mut self, units: &dyn Units, names: Vec<String>) {
        if names != self.names {
            let changes = |name: String| units.changes(&name).map(move |()| name.clone()).boxed();
            self.streams = names.iter().cloned().map(changes).collect();
            self.names = names;
        }
    }

    /// The name of a unit that may have changed.
    pub async fn next(&mut self) -> String {
        match self.streams.next().await {
            Some(name) => name,
            None => pending().await,
        }
    }
}

pub(crate) async fn check(state: BoxFuture<'static, UnitState>, name: String, deadline: Duration) -> Outcome {
    let fault =
        |what| Fault::new(Check::Unit, &name, what, &format!("see `systemctl status {name}`")).definite();
    match tokio::time::timeout(deadline, state).await.unwrap_or(UnitState::Unknown) {
        UnitState::Active => complete(None),
        UnitState::NotActive => complete(Some(fault("is not active"))),
        UnitState::ShuttingDown => Outcome::Faults(Vec::new(), Coverage::Partial),
        UnitState::Unknown => {
            let fault = fault("cannot be checked, because systemd does not answer");
            Outcome::Faults(vec![fault.minor().plain()], Coverage::Partial)
        }
    }
}

/// D-Bus takes no short names.
pub(crate) fn full_name(name: &str) -> String {
    const TYPES: &[&str] = &[
        "service",
        "socket",
        "target",
        "mount",
        "automount",
        "swap",
        "timer",
        "path",
        "device",
        "slice",
        "scope",
    ];
    let typed = name.rsplit_once('.').is_some_and(|(_, kind)| TYPES.contains(&kind));
    if typed { name.to_owned() } else { format!("{name}.service") }
}
