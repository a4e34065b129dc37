//! Runs scenarios side by side in one lab, so that their waits overlap.
//!
//! Each scenario is a test. The first of a group to start runs all that the command line selects, and
//! then each reports its own outcome.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{self, AssertUnwindSafe};
use std::process::Command;
use std::sync::{LazyLock, Mutex, Once, OnceLock};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::Site;

/// More would only queue for two cores.
const AT_ONCE: usize = 6;

/// `side_by_side!(group, set_up, module::{scenario, ...}, ...)` makes a test `group::module::scenario` of
/// each `fn(&Site)`. They start in this order, in the site that `set_up` returns.
macro_rules! side_by_side {
    ($group:ident, $set_up:expr, $($module:ident::{$($scenario:ident),+ $(,)?}),+ $(,)?) => {
        mod $group {
            use super::*;

            static GROUP: $crate::support::group::Group = $crate::support::group::Group::new(
                $set_up,
                &[$($((
                    concat!(module_path!(), "::", stringify!($module), "::", stringify!($scenario)),
                    super::$module::$scenario,
                ),)+)+],
            );

            $(mod $module {$(
                #[test]
                fn $scenario() {
                    super::GROUP.report(concat!(module_path!(), "::", stringify!($scenario)));
                }
            )+})+
        }
    };
}

/// A test's path, and what it runs.
type Scenario = (&'static str, fn(&Site));
/// How long a scenario took, or how it failed.
type Outcome = Result<Duration, String>;

pub struct Group {
    set_up: fn() -> Site,
    scenarios: &'static [Scenario],
    outcomes: OnceLock<BTreeMap<&'static str, Outcome>>,
}

impl Group {
    pub const fn new(set_up: fn() -> Site, scenarios: &'static [Scenario]) -> Self {
        Self { set_up, scenarios, outcomes: OnceLock::new() }
    }

    pub fn report(&self, test: &str) {
        match &self.outcomes.get_or_init(|| self.run())[test] {
            Ok(took) => println!("took {took:.1?}"),
            Err(failure) => panic!("{failure}"),
        }
    }

    fn run(&self) -> BTreeMap<&'static str, Outcome> {
        let selected: Vec<_> = self.scenarios.iter().filter(|(test, _)| is_selected(test)).collect();
        let shares = (self.set_up)().divide(selected.len());
        let queue = Mutex::new(selected.into_iter().zip(&shares));
        let next = || queue.lock().unwrap().next();
        let work = || {
            let outcomes = std::iter::from_fn(next).map(|((test, run), site)| (*test, attempt(*run, site)));
            outcomes.collect::<Vec<_>>()
        };
        thread::scope(|scope| {
            let threads = [(); AT_ONCE].map(|()| scope.spawn(work));
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        })
    }
}

/// Asks the test harness, so that its filters and `--skip` all work.
fn is_selected(test: &str) -> bool {
    static LISTING: LazyLock<String> = LazyLock::new(|| {
        let harness =
            Command::new(env::current_exe().unwrap()).arg("--list").args(env::args().skip(1)).output();
        String::from_utf8(harness.unwrap().stdout).unwrap()
    });
    let (_crate, name) = test.split_once("::").unwrap();
    LISTING.lines().any(|line| line.strip_suffix(": test") == Some(name))
}

thread_local! {
    /// A scenario's panic is kept here, since it would be printed under whichever test runs the group.
    static PANIC: Cell<Option<String>> = const { Cell::new(None) };
}

fn attempt(scenario: fn(&Site), site: &Site) -> Outcome {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| match PANIC.take() {
            Some(_) => PANIC.set(Some(panic.to_string())),
            None => print(panic),
        }));
    });
    PANIC.set(Some(String::new()));
    let started = Instant::now();
    let result = panic::catch_unwind(AssertUnwindSafe(|| scenario(site)));
    let panic = PANIC.take().unwrap_or_default();
    result.map(|()| started.elapsed()).map_err(|_| format!("the scenario {panic}\n{}", site.own_journals()))
}
