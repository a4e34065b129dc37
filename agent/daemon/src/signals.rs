//! The signals that the daemon follows.

use std::sync::Arc;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::Notify;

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
