//! Pauses between attempts.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};

/// Capped and jittered, so that a fleet does not return all at once.
pub fn retry_pauses(longest: Duration) -> impl Iterator<Item = Duration> {
    let builder =
        ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_delay(longest);
    builder.with_jitter().without_max_times().build()
}

pub fn backoff() -> impl Iterator<Item = Duration> {
    retry_pauses(Duration::from_secs(15))
}
