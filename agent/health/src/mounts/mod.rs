//! The paths that must be mounted.
//!
//! Each path's own probe asks its file system, and can hang. The table's probe runs after every mount
//! event and asks no file system: it only finds the paths whose mount has come or gone.

mod changes;
mod table;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use nix::{errno::Errno, sys::statvfs::statvfs};
use sna_plan::health::{Check, Fault};

pub use self::changes::Changes;
use self::table::State;

/// The bounds of the time between two readings of the table, in a storm of mounts.
const LEAST_GAP: Duration = Duration::from_millis(10);
const MOST_GAP: Duration = Duration::from_millis(500);

/// Where a path leads, and what the table says of that place.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Point {
    real: PathBuf,
    state: State,
}

pub fn fault(path: &str, what: &str) -> Fault {
    Fault::new(Check::Mount, path, what, "check the mount and its server")
}

pub fn not_mounted(path: &str) -> Fault {
    fault(path, "is not mounted").definite()
}

/// Blocks for as long as the file system does.
pub fn check(root: &Path, path: &str) -> (Option<Fault>, Option<Point>) {
    // Unlike stat, this wakes the automounter and is not answered from a cache.
    let answer = statvfs(path);
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let state = match table::read(root, std::slice::from_ref(&real)) {
        Ok(mut states) => states.pop().unwrap_or(State::Absent),
        Err(error) => {
            return (
                Some(fault(path, &format!("cannot be looked up in mountinfo: {error}")).definite()),
                None,
            );
        }
    };
    let unreachable = |error: Errno| fault(path, &format!("cannot be reached: {}", error.desc()));
    let found = match answer {
        // With root squashed, the refusal is the server's answer.
        Ok(_) | Err(Errno::EACCES | Errno::EPERM) if matches!(state, State::Mounted(_)) => None,
        Ok(_) | Err(Errno::EACCES | Errno::EPERM | Errno::ENOENT) => Some(not_mounted(path)),
        // How a soft mount says that its server is slow.
        Err(error @ (Errno::ETIMEDOUT | Errno::EIO | Errno::EAGAIN | Errno::EINTR)) => {
            Some(unreachable(error))
        }
        Err(error) => Some(unreachable(error).definite()),
    };
    (found, Some(Point { real, state }))
}

/// One reading of the table.
#[derive(Default)]
pub struct Reading {
    points: Vec<(String, Point)>,
    took: Duration,
}

pub enum Change {
    Lost,
    /// Only asking the file system can tell.
    Other,
}

/// What was last seen of each path.
#[derive(Default)]
pub struct Mounts {
    points: BTreeMap<String, Point>,
    gap: Duration,
}

impl Mounts {
    pub fn keep(&mut self, paths: &[String]) {
        self.points.retain(|path, _| paths.contains(path));
    }

    /// The least time between two readings, which gives a storm about a tenth of a core.
    pub fn gap(&self) -> Duration {
        self.gap
    }

    /// The work of one reading. An unreadable table is left to each path's own probe.
    pub fn reader(&self, root: PathBuf, paths: Vec<String>) -> impl FnOnce() -> Reading + use<> {
        let real = |path: &String| self.points.get(path).map_or(path.into(), |point| point.real.clone());
        let reals: Vec<PathBuf> = paths.iter().map(real).collect();
        move || {
            let start = Instant::now();
            let states = table::read(&root, &reals).unwrap_or_default();
            let points = reals.into_iter().zip(states).map(|(real, state)| Point { real, state });
            Reading { points: paths.into_iter().zip(points).collect(), took: start.elapsed() }
        }
    }

    /// Takes what a path's own probe saw. True if it is news.
    pub fn update(&mut self, path: &str, point: Point) -> bool {
        self.points.insert(path.into(), point.clone()) != Some(point)
    }

    pub fn compare(&mut self, reading: Reading) -> Vec<(String, Change)> {
        self.gap = reading.took.saturating_mul(10).clamp(LEAST_GAP, MOST_GAP);
        let change = |(path, now): (String, Point)| {
            let before = self.points.insert(path.clone(), now.clone())?;
            match (before.state, now.state) {
                (before, now) if before == now => None,
                // It has expired. To ask would only mount it again.
                (State::Mounted(_), State::Automount) => None,
                (_, State::Absent) => Some((path, Change::Lost)),
                _ => Some((path, Change::Other)),
            }
        };
        reading.points.into_iter().filter_map(change).collect()
    }
}
