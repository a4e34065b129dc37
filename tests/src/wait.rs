//! Polling with a deadline.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Polls `probe` for up to 40 s. Its `Err` describes the present state, and the last one is reported.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Result<T, String>) -> T {
    wait_for_within(Duration::from_secs(40), what, probe)
}

/// [`wait_for`] with its own limit.
#[track_caller]
pub fn wait_for_within<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let start = Instant::now();
    loop {
        let probed = Instant::now();
        match probe() {
            Ok(value) => return value,
            Err(state) if start.elapsed() > limit => {
                panic!("gave up after {limit:?} waiting for {what}; last state: {state}")
            }
            // Long waits and slow probes poll less, and leave the processor to the daemons.
            Err(_) => {
                let pause =
                    (start.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(250));
                sleep(pause.max((probed.elapsed() * 2).min(Duration::from_millis(500))));
            }
        }
    }
}
