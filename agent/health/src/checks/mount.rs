//! Whether the paths in `mounts` and the shared file systems in fstab are mounted, answer and are still writable.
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
use sna_plan::health::{Check, Fault, FaultTracker, Policy};

use crate::check::HealthCheck;
use crate::discovery::ACCEPT;
use crate::fstab::{self, FstabEntry, MountNeed};
use crate::mounts::{self, MountState, writability};
use crate::probe::{DEADLINE, Probe, ProbeEffect};
use crate::setup::ProbeContext;

const TABLE: &str = "mounts";
const PREFIX: &str = "mount:";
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
    /// `None` until it has been read.
    fstab: Option<BTreeMap<String, FstabEntry>>,
    /// The paths that are watched.
    needs: BTreeMap<String, MountNeed>,
    /// What was last seen of each.
    points: BTreeMap<String, Option<MountPoint>>,
    /// The least time between two readings of the table, which gives a storm about a tenth of a core.
    gap: Duration,
}

#[derive(Clone, Default)]
pub struct MountCheck(Arc<Mutex<KnownMounts>>);

impl HealthCheck for MountCheck {
    fn probes(&self, context: &ProbeContext, policy: &Policy) -> Vec<Probe> {
        let known = &mut *self.known();
        let required = || policy.mounts.iter().flatten();
        let is_wanted = |path: &String| {
            !required().any(|listed| Path::new(listed) == Path::new(path))
                && !policy.ignores_device(&fault(path, ""))
        };
        known.needs = known.fstab.iter().flatten().map(|(path, entry)| (path.clone(), entry.need)).collect();
        known.needs.retain(|path, _| is_wanted(path));
        known.needs.extend(required().map(|path| (path.clone(), MountNeed::Required)));
        known.points = known
            .needs
            .keys()
            .map(|path| (path.clone(), known.points.get(path).cloned().flatten()))
            .collect();
        let root = || context.root.clone();
        // Without a path there is no table probe, so that other mounts wake nothing.
        let table = known.needs.keys().next().map(|_| self.table_probe(root()));
        let paths = known.needs.iter().map(|(path, need)| self.path_probe(root(), path.clone(), *need));
        paths.chain(table).chain([self.fstab_probe(root())]).collect()
    }

    /// Until fstab has been read.
    fn keeps_verdict(&self, source: &str) -> bool {
        source.starts_with(PREFIX) && self.known().fstab.is_none()
    }
}

impl MountCheck {
    fn known(&self) -> MutexGuard<'_, KnownMounts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn fstab_probe(&self, root: PathBuf) -> Probe {
        let check = self.clone();
        Probe::on_thread(
            "fstab",
            DEADLINE,
            move || fstab::shared_mounts(&root),
            move |listed, _| {
                let is_new =
                    listed.is_some() && std::mem::replace(&mut check.known().fstab, listed.clone()) != listed;
                let hung = listed.is_none().then(|| fault("/etc/fstab", "does not answer"));
                [ProbeEffect::Verdict(hung.into())]
                    .into_iter()
                    .chain(is_new.then_some(ProbeEffect::ListProbes))
                    .collect()
            },
        )
    }

    fn path_probe(&self, root: PathBuf, path: String, need: MountNeed) -> Probe {
        let (check, asked) = (self.clone(), path.clone());
        let read = move || ask(&root, &asked, need);
        Probe::on_thread(source(&path), DEADLINE, read, move |answer, tracker| {
            let (fault, point) = answer.unwrap_or_else(|| (Some(fault(&path, "does not answer")), None));
            let is_so_listed = |(listed, entry): (&String, &FstabEntry)| {
                entry.is_read_only && Path::new(listed) == Path::new(&path)
            };
            let is_read_only = check.known().fstab.iter().flatten().any(is_so_listed);
            let mut effects = judge(
                &path,
                FstabEntry { need, is_read_only },
                fault,
                point.as_ref().map(|point| &point.state),
                tracker,
            );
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
                (_, MountState::Absent) if known.needs.get(&path) == Some(&MountNeed::Required) => {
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
    format!("{PREFIX}{path}")
}

fn fault(path: &str, what: &str) -> Fault {
    Fault::new(Check::Mount, path, what, "check the mount and its server")
}

fn not_mounted(path: &str) -> Fault {
    fault(path, "is not mounted").definite()
}

/// Weighs what was `found` by what the path has been before.
fn judge(
    path: &str,
    FstabEntry { need, is_read_only: is_meant_read_only }: FstabEntry,
    found: Option<Fault>,
    state: Option<&MountState>,
    tracker: &FaultTracker,
) -> Vec<ProbeEffect> {
    let (key, mut effects) = (format!("mounting {path}"), Vec::new());
    let fault = match (state, need) {
        (Some(MountState::Mounted(mount)), _) => {
            let (read_only, learnt) = writability(Check::Mount, path, mount.is_read_only, tracker);
            effects.extend(learnt.into_iter().chain([ProbeEffect::Worked(key)]));
            found.or(read_only.filter(|_| !is_meant_read_only))
        }
        (Some(_), MountNeed::Optional) => None,
        (Some(_), MountNeed::Expected) => {
            let step = format!("mount it, or take it out of /etc/fstab; {ACCEPT}");
            Some(
                Fault::new(Check::Mount, path, "is not mounted", &step)
                    .definite()
                    .serious_if(tracker.has_worked(&key)),
            )
        }
        _ => found,
    };
    effects.push(ProbeEffect::Verdict(fault.into()));
    effects
}

/// Blocks for as long as the file system does.
fn ask(root: &Path, path: &str, need: MountNeed) -> (Option<Fault>, Option<MountPoint>) {
    if need == MountNeed::Optional
        && let Ok([state @ (MountState::Automount | MountState::Absent)]) =
            mounts::read(root, &[path.into()]).as_deref()
    {
        return (None, Some(MountPoint { real: path.into(), state: state.clone() }));
    }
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
        // Ceph refuses everything to a client that it has evicted.
        Err(error @ Errno::EACCES) if matches!(&state, MountState::Mounted(mount) if mount.kind == "ceph") => {
            Some(unreachable(error))
        }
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
