//! Pauses between attempts.

use std::time::Duration;

use backon::BackoffBuilder;
use sna_api::watch::pauses;

/// Capped and jittered, so that a fleet does not return all at once.
pub fn retry_pauses(longest: Duration) -> impl Iterator<Item = Duration> {
    pauses(Duration::from_millis(250), longest).build()
}

pub fn backoff() -> impl Iterator<Item = Duration> {
    retry_pauses(Duration::from_secs(15))
}
