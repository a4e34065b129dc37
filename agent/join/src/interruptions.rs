//! Lets a join be interrupted, and still be undone.

use anyhow::bail;
use futures::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Turns Ctrl-C, a closed terminal and `kill` into errors, so that the join is undone.
pub struct Interruptions([Signal; 3]);

impl Interruptions {
    pub fn catch() -> anyhow::Result<Self> {
        Ok(Self([
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
        ]))
    }

    /// A signal that came earlier counts too.
    pub async fn allow_in<T>(&mut self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        tokio::select! {
            biased;
            _ = select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))) => bail!("interrupted"),
            outcome = work => outcome,
        }
    }
}
