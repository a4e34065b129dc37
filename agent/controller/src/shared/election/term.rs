//! One unbroken period of leadership. Once over it stays over, so work begun in it cannot act in a later one.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use tokio::time::{Instant, sleep};

/// How long the leader may act after it sent a renewal. The rest of the Lease is for requests under way to arrive.
const RENEW_DEADLINE: Duration = Duration::from_secs(8);
/// How long steps under way may go on when a Lease is given up.
pub const GRACE: Duration = Duration::from_secs(2);

/// When a renewal was sent, by both clocks: the monotonic one stands still while a machine is suspended.
#[derive(Clone, Copy)]
pub struct RenewalTime(Instant, SystemTime);

impl RenewalTime {
    pub fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

pub struct Term {
    state: Mutex<TermState>,
    /// Each running step holds a clone.
    steps: Arc<()>,
}

struct TermState {
    renewed: RenewalTime,
    closed: Option<Instant>,
    over: bool,
}

impl Term {
    pub(super) fn new(renewed: RenewalTime) -> Self {
        Self { state: Mutex::new(TermState { renewed, closed: None, over: false }), steps: Arc::default() }
    }

    /// Runs one step, or returns `None` if the term ends first. The clock is read each time the step
    /// wakes, so a process that was frozen does not carry on with it.
    pub async fn run<T>(&self, step: impl Future<Output = T>) -> Option<T> {
        if !self.is_open() {
            return None;
        }
        let _running = self.steps.clone();
        let mut step = pin!(step);
        let fenced = poll_fn(|waker| {
            if self.left().is_zero() { Poll::Ready(None) } else { step.as_mut().poll(waker).map(Some) }
        });
        let end = async {
            while !self.left().is_zero() {
                sleep(self.left()).await;
            }
        };
        tokio::select! { outcome = fenced => outcome, () = end => None }
    }

    /// Whether new steps may begin.
    pub fn is_open(&self) -> bool {
        !self.left().is_zero() && !self.is_closed()
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state().closed.is_some()
    }

    pub(super) fn since_renewal(&self) -> Duration {
        self.state().renewed.elapsed()
    }

    /// Returns whether that came in time.
    pub(super) fn extend(&self, renewed: RenewalTime) -> bool {
        let open = self.is_open();
        if open {
            self.state().renewed = renewed;
        }
        open
    }

    /// Lets no new step begin. Returns whether those under way have ended.
    pub(super) fn close(&self) -> bool {
        self.state().closed.get_or_insert_with(Instant::now);
        self.left().is_zero() || Arc::strong_count(&self.steps) == 1
    }

    pub(super) fn end(&self) {
        self.state().over = true;
    }

    fn left(&self) -> Duration {
        let mut state = self.state();
        let until_deadline = RENEW_DEADLINE.saturating_sub(state.renewed.elapsed());
        let grace = state.closed.map_or(Duration::MAX, |closed| GRACE.saturating_sub(closed.elapsed()));
        let left = until_deadline.min(grace);
        state.over |= left.is_zero();
        if state.over { Duration::ZERO } else { left }
    }

    fn state(&self) -> MutexGuard<'_, TermState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tokio::task::yield_now;

    use super::*;

    #[tokio::test]
    async fn a_step_does_not_go_on_after_a_freeze_or_a_suspend() {
        let RenewalTime(monotonic, wall) = RenewalTime::now();
        for long_ago in
            [RenewalTime(monotonic - RENEW_DEADLINE, wall), RenewalTime(monotonic, wall - RENEW_DEADLINE)]
        {
            let (term, wrote) = (Term::new(RenewalTime::now()), Cell::new(false));
            let step = async {
                term.state().renewed = long_ago;
                yield_now().await;
                wrote.set(true);
            };
            assert_eq!((term.run(step).await, wrote.get()), (None, false));
            assert!(!term.extend(RenewalTime::now()) && !term.is_open());
        }
    }

    #[tokio::test]
    async fn closing_lets_a_step_finish_and_none_begin() {
        let term = Term::new(RenewalTime::now());
        let step = async {
            assert!(!term.close());
            yield_now().await;
            term.run(async {}).await
        };
        assert_eq!(term.run(step).await, Some(None));
        assert!(term.close());
    }
}
