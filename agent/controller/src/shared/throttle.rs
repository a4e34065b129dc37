//! Keeps the reading of long lists to a tenth of slurmrestd's time.

use std::time::Duration;

const MAX_PAUSE: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct Throttle {
    last_reading: Duration,
}

impl Throttle {
    /// One slow read may only have waited for slurmctld to start, so it takes two to slow down.
    pub fn pause_after(&mut self, reading: Duration) -> Duration {
        let usual = reading.min(std::mem::replace(&mut self.last_reading, reading));
        (usual * 9).min(MAX_PAUSE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_reads_that_stay_slow_bring_a_long_pause() {
        let mut throttle = Throttle::default();
        let pauses =
            [1, 1, 12, 1, 2, 3, 12, 12].map(|seconds| throttle.pause_after(Duration::from_secs(seconds)));
        assert_eq!(pauses.map(|pause| pause.as_secs()), [0, 9, 9, 9, 9, 18, 27, 90]);
    }
}
