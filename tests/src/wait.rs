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
pub fn wait_for_within<T>(limit: Duration, what: &str, probe: impl FnMut() -> Result<T, String>) -> T {
    match poll(limit, probe) {
        Ok(value) => value,
        Err(state) => panic!("gave up after {limit:?} waiting for {what}; last state: {state}"),
    }
}

/// The probe's first success, or its last failure.
pub fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Result<T, String>) -> Result<T, String> {
    let start = Instant::now();
    loop {
        let probed = Instant::now();
        match probe() {
            Ok(value) => return Ok(value),
            Err(state) if start.elapsed() > limit => return Err(state),
            // Long waits and slow probes poll less, and leave the processor to the daemons.
            Err(_) => {
                let pause =
                    (start.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(250));
                sleep(pause.max((probed.elapsed() * 2).min(Duration::from_millis(500))));
            }
        }
    }
}
