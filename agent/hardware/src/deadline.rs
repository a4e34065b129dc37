//! Runs work that the kernel may never finish, on a thread that can be abandoned.
//!
//! Tokio's blocking pool will not do: the runtime waits for its threads when the process exits.

use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard, oneshot};
use tokio::time::timeout;

/// Runs `work` once. `None` after `deadline`. Work that is repeated needs a [`Worker`].
pub async fn run<T: Send + 'static>(
    deadline: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    Worker::default().run(deadline, work).await
}

/// Has at most one thread at a time, so that stuck work cannot pile up.
#[derive(Clone, Debug, Default)]
pub struct Worker {
    /// Held by the thread, for as long as it works.
    busy: Arc<AsyncMutex<()>>,
    /// Held by a blocking caller, for as long as it waits.
    caller: Arc<Mutex<()>>,
}

impl Worker {
    pub fn is_busy(&self) -> bool {
        self.busy.try_lock().is_err()
    }

    /// `None` if the work, or earlier work that it has to wait for, takes longer than `deadline`.
    pub async fn run<T: Send + 'static>(
        &self,
        deadline: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let busy = timeout(deadline, self.busy.clone().lock_owned()).await.ok()?;
        let (sender, receiver) = oneshot::channel();
        spawn(busy, work, move |result| _ = sender.send(result));
        timeout(deadline, receiver).await.ok()?.ok()
    }

    /// Callers take turns. `None` after `deadline`, or at once while abandoned work is still stuck.
    pub fn run_blocking<T: Send + 'static>(
        &self,
        deadline: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let _caller = self.caller.lock().unwrap_or_else(PoisonError::into_inner);
        let (sender, receiver) = mpsc::channel();
        spawn(self.busy.clone().try_lock_owned().ok()?, work, move |result| _ = sender.send(result));
        receiver.recv_timeout(deadline).ok()
    }
}

/// If no thread can be started, `reply` is dropped, which its receiver sees at once.
fn spawn<T>(
    busy: OwnedMutexGuard<()>,
    work: impl FnOnce() -> T + Send + 'static,
    reply: impl FnOnce(T) + Send + 'static,
) {
    _ = thread::Builder::new().name("worker".into()).spawn(move || {
        let result = work();
        drop(busy);
        reply(result);
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn stuck_work_is_abandoned_and_not_repeated() {
        let (worker, short, long) = (Worker::default(), Duration::from_millis(10), Duration::from_secs(20));
        let (release, held) = mpsc::channel::<()>();
        assert_eq!(worker.run_blocking(short, move || held.recv()), None);
        assert_eq!(worker.run_blocking(long, || 1), None);
        assert_eq!(worker.run(short, || 1).await, None);
        drop(release);
        assert_eq!(worker.run(long, || 2).await, Some(2));
        assert_eq!(worker.run_blocking(long, || 3), Some(3));
    }
}
