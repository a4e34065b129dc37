//! Turns counters of errors into faults. What a counter shows when it is first read is history.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use super::{Check, Fault, RateLimits};

#[derive(Default)]
pub struct Rates(BTreeMap<(Check, String, String), CounterHistory>);

struct CounterHistory {
    count: u64,
    read_at: Duration,
    /// When it rose, and by how much.
    rises: VecDeque<(Duration, u64)>,
}

impl Rates {
    /// Keeps a fault that has [`Fault::limits`] only if its counter rises fast enough.
    pub fn judge(&mut self, faults: Vec<Fault>, now: Duration) -> Vec<Fault> {
        // A device that has gone takes its counters with it.
        self.0.retain(|_, history| now.saturating_sub(history.read_at) <= Duration::from_secs(2 * 86_400));
        let judge = |fault: Fault| match (fault.limits, fault.count) {
            (Some(limits), Some(count)) => self.judge_one(fault, count, limits, now),
            _ => Some(fault),
        };
        faults.into_iter().filter_map(judge).collect()
    }

    fn judge_one(&mut self, fault: Fault, count: u64, limits: RateLimits, now: Duration) -> Option<Fault> {
        let key = (fault.check, fault.device.clone(), fault.kind.clone());
        let history =
            self.0.entry(key).or_insert(CounterHistory { count, read_at: now, rises: VecDeque::new() });
        // A counter that has fallen was reset. A rise over more than one window is spread over them.
        let windows = now.saturating_sub(history.read_at).as_secs().checked_div(limits.window.as_secs());
        let rise = count.saturating_sub(history.count) / windows.unwrap_or(1).max(1);
        (history.count, history.read_at) = (count, now);
        history.rises.retain(|(at, _)| now.saturating_sub(*at) < limits.window);
        history.rises.extend((rise > 0).then_some((now, rise)));
        let total = history.rises.iter().fold(0, |total: u64, (_, rise)| total.saturating_add(*rise));
        let drains = fault.serious && limits.drain_at.is_some_and(|limit| total >= limit);
        if total < limits.report_at {
            return None;
        }
        let minutes = limits.window.as_secs() / 60;
        let evidence = format!("{} rose by {total} to {count} within {minutes} minutes", fault.evidence);
        let fault = Fault { count: None, limits: None, ..fault }.evidence(&evidence);
        if !drains {
            return Some(fault.minor().immediate());
        }
        // The errors stop with the last job, so it has to latch. After a resume only new errors count.
        history.rises.clear();
        Some(fault.latched())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdicts(readings: &[(u64, u64)]) -> String {
        let (mut rates, limits) = (Rates::default(), RateLimits::in_ten_minutes(10, Some(100)));
        let verdict = |(minute, count): &(u64, u64)| {
            let fault = Fault::new(Check::Rdma, "port", "has errors", "look").if_rising(*count, limits);
            let found = rates.judge(vec![fault], Duration::from_secs(minute * 60));
            found.first().map_or('-', |fault| if fault.serious { '!' } else { '.' })
        };
        readings.iter().map(verdict).collect()
    }

    #[test]
    fn only_a_rise_within_the_window_counts() {
        assert_eq!(verdicts(&[(0, 5000), (1, 5009), (2, 5010), (10, 5010), (12, 5010)]), "--..-");
        assert_eq!(verdicts(&[(0, 0), (1, 60), (2, 120), (3, 121)]), "-.!-");
        assert_eq!(verdicts(&[(0, 5000), (1, 0), (2, 5)]), "---", "a reset is no rise");
        assert_eq!(verdicts(&[(0, 0), (1440, 1000)]), "--", "a day's errors are no ten minutes'");
        assert_eq!(verdicts(&[(0, 0), (1, u64::MAX), (2, 0), (3, u64::MAX)]), "-!-!");
    }
}
