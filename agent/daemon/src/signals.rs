//! How the daemon is told of things, and tells others: signals, systemd and watch channels.

use std::sync::Arc;

use sd_notify::NotifyState;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Notify, watch};

/// What the process is told from outside.
pub struct Signals {
    pub hangup: Signal,
    /// The host shuts down, and the process will end once the node is closed.
    pub shutdown: Arc<Notify>,
}

/// A container's first process gets no default handling of these.
pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    })
}

pub fn tell_systemd(states: &[NotifyState]) {
    // Outside systemd there is nobody to tell.
    let _ = sd_notify::notify(states);
}

/// Wakes the receivers only for a value that differs.
pub fn send_if_new<T: PartialEq>(sender: &watch::Sender<T>, value: T) {
    sender.send_if_modified(|old| std::mem::replace(old, value) != *old);
}
