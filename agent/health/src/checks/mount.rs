//! Whether the paths in `mounts` are mounted and answer.
//!
//! Each path's own probe asks its file system, and can hang. The table's probe runs after every mount
//! event and asks no file system: it only finds the paths whose mount has come or gone.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::StreamExt;
use nix::errno::Errno;
use nix::sys::statvfs::statvfs;
use sna_plan::health::{Check, Fault, Policy};

use crate::check::HealthCheck;
use crate::mounts::{self, MountState};
use crate::probe::{DEADLINE, Probe, ProbeEffect};
use crate::setup::ProbeContext;

const TABLE: &str = "mounts";
/// The bounds of the time between two readings of the table, in a storm of mounts.
const LEAST_GAP: Duration = Duration::from_millis(10);
const MOST_GAP: Duration = Duration::from_millis(500);

/// Where a path leads, and what the table says of that place.
#[derive(Clone, Debug, PartialEq, Eq)]
struct MountPoint {
    real: PathBuf,
    state: MountState,
}

#[derive(Default)]
struct KnownMounts {
    /// What was last seen of each path in the settings.
    points: BTreeMap<String, Option<MountPoint>>,
    /// The least time between two readings of the table, which gives a storm about a tenth of a core.
    gap: Duration,
}

#[derive(Clone, Default)]
pub struct MountCheck(Arc<Mutex<KnownMounts>>);

impl HealthCheck for MountCheck {
    fn probes(&self, context: &ProbeContext, policy: &Policy) -> Vec<Probe> {
        let paths = || policy.mounts.iter().flatten();
        let points = &mut self.known().points;
        *points = paths().map(|path| (path.clone(), points.get(path).cloned().flatten())).collect();
        // Without a path there is no table probe, so that other mounts wake nothing.
        let table = paths().next().map(|_| self.table_probe(context.root.clone()));
        paths().map(|path| self.path_probe(context.root.clone(), path.clone())).chain(table).collect()
    }
}

impl MountCheck {
    fn known(&self) -> MutexGuard<'_, KnownMounts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn path_probe(&self, root: PathBuf, path: String) -> Probe {
        let (check, asked) = (self.clone(), path.clone());
        let read = move || ask(&root, &asked);
        Probe::on_thread(source(&path), DEADLINE, read, move |answer, _| {
            let (fault, point) = answer.unwrap_or_else(|| (Some(fault(&path, "does not answer")), None));
            let mut effects = vec![ProbeEffect::Verdict(fault.into())];
            if point.is_some() && check.known().points.insert(path, point.clone()) != Some(point) {
                // Either may have read the table first.
                effects.push(ProbeEffect::Restart(TABLE.into()));
            }
            effects
        })
    }

    /// An unreadable table is left to each path's own probe.
    fn table_probe(&self, root: PathBuf) -> Probe {
        let [reader, comparer, follower] = [self.clone(), self.clone(), self.clone()];
        let read = move || {
            let real = |(path, point): (&String, &Option<MountPoint>)| {
                (path.clone(), point.as_ref().map_or(path.into(), |point| point.real.clone()))
            };
            let (paths, reals): (Vec<_>, Vec<_>) = reader.known().points.iter().map(real).unzip();
            let start = Instant::now();
            let states = mounts::read(&root, &reals).unwrap_or_default();
            let points = reals.into_iter().zip(states).map(|(real, state)| MountPoint { real, state });
            (paths.into_iter().zip(points).collect(), start.elapsed())
        };
        let changes = move || {
            let check = follower.clone();
            mounts::changes().map(move |()| check.known().gap)
        };
        Probe::on_thread(TABLE, DEADLINE, read, move |table, _| comparer.compare(table.unwrap_or_default()))
            .woken_by(changes)
    }

    fn compare(&self, (points, took): (Vec<(String, MountPoint)>, Duration)) -> Vec<ProbeEffect> {
        let (mut known, mut effects) = (self.known(), Vec::new());
        known.gap = took.saturating_mul(10).clamp(LEAST_GAP, MOST_GAP);
        for (path, now) in points {
            let Some(before) = known.points.get_mut(&path).and_then(|point| point.replace(now.clone()))
            else {
                continue;
            };
            match (before.state, now.state) {
                (before, now) if before == now => continue,
                // It has expired. To ask would only mount it again.
                (MountState::Mounted(_), MountState::Automount) => continue,
                (_, MountState::Absent) => {
                    effects.push(ProbeEffect::VerdictOf(source(&path), Some(not_mounted(&path)).into()))
                }
                // Only asking the file system can tell.
                _ => {}
            }
            effects.push(ProbeEffect::RestartOnNewThread(source(&path)));
        }
        effects
    }
}

fn source(path: &str) -> String {
    format!("mount:{path}")
}

fn fault(path: &str, what: &str) -> Fault {
    Fault::new(Check::Mount, path, what, "check the mount and its server")
}

fn not_mounted(path: &str) -> Fault {
    fault(path, "is not mounted").definite()
}

/// Blocks for as long as the file system does.
fn ask(root: &Path, path: &str) -> (Option<Fault>, Option<MountPoint>) {
    // Unlike stat, this wakes the automounter and is not answered from a cache.
    let answer = statvfs(path);
    let real = fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let state = match mounts::read(root, std::slice::from_ref(&real)) {
        Ok(mut states) => states.pop().unwrap_or(MountState::Absent),
        Err(error) => {
            let what = format!("cannot be looked up in mountinfo: {error}");
            return (Some(fault(path, &what).definite()), None);
        }
    };
    let unreachable = |error: Errno| fault(path, &format!("cannot be reached: {}", error.desc()));
    let found = match answer {
        // With root squashed, the refusal is the server's answer.
        Ok(_) | Err(Errno::EACCES | Errno::EPERM) if matches!(state, MountState::Mounted(_)) => None,
        Ok(_) | Err(Errno::EACCES | Errno::EPERM | Errno::ENOENT) => Some(not_mounted(path)),
        // How a soft mount says that its server is slow.
        Err(error @ (Errno::ETIMEDOUT | Errno::EIO | Errno::EAGAIN | Errno::EINTR)) => {
            Some(unreachable(error))
        }
        Err(error) => Some(unreachable(error).definite()),
    };
    (found, Some(MountPoint { real, state }))
}
