//! The kernel's mount table, and its changes. Reading it touches no file system, so a dead server cannot
//! block it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeWriter, Read};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::task::Poll;
use std::thread;

use futures::{Stream, stream};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use sna_plan::health::{Check, Fault, FaultTracker};
use tokio::sync::mpsc;

use crate::discovery::ACCEPT;
use crate::probe::ProbeEffect;

const OWN: &str = "/proc/self/mountinfo";
/// Hosts that run many containers have tens of thousands of mounts.
const LIMIT: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MountState {
    Mounted(Mount),
    /// Not mounted, but the automounter would be asked.
    Automount,
    Absent,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mount {
    /// Its id and device, which tell one mount from the next.
    identity: String,
    /// The type of its file system.
    pub kind: String,
    pub is_read_only: bool,
}

/// A fault if the file system has turned read-only, and otherwise what to remember of it.
pub(crate) fn writability(
    check: Check,
    path: &str,
    is_read_only: bool,
    tracker: &FaultTracker,
) -> (Option<Fault>, Option<ProbeEffect>) {
    let key = format!("writing to {path}");
    if !is_read_only {
        return (None, Some(ProbeEffect::Worked(key)));
    }
    let step = format!("see `dmesg` for the cause, and mount it read-write; {ACCEPT}");
    (
        tracker.has_worked(&key).then(|| Fault::new(check, path, "has turned read-only", &step).definite()),
        None,
    )
}

/// As the table and fstab write a path.
pub fn unescape(path: &str) -> String {
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\134", "\\")
}

/// The state of each of `points`, which hold no symbolic link.
pub fn read(root: &Path, points: &[PathBuf]) -> io::Result<Vec<MountState>> {
    let table = File::open(root.join("proc/self/mountinfo")).or_else(|_| File::open(OWN))?;
    // The deepest mount at or above each point decides.
    let mut found = vec![(0, MountState::Absent); points.len()];
    for line in BufReader::new(table.take(LIMIT)).split(b'\n') {
        let line = line?;
        let line = String::from_utf8_lossy(&line);
        let mut fields = line.split(' ');
        let (Some(id), Some(device), Some(at)) = (fields.next(), fields.nth(1), fields.nth(1)) else {
            continue;
        };
        let at = PathBuf::from(unescape(at));
        let (options, mut file_system) = (fields.next(), fields.skip_while(|field| *field != "-"));
        let (kind, its_options) = (file_system.nth(1).unwrap_or_default(), file_system.nth(1));
        for (point, best) in points.iter().zip(&mut found).filter(|(point, _)| point.starts_with(&at)) {
            let depth = at.as_os_str().len();
            if kind == "autofs" {
                if depth >= best.0 && !matches!(best.1, MountState::Mounted(_)) {
                    *best = (depth, MountState::Automount);
                }
            } else if *point == at {
                let mut options = options.iter().chain(&its_options).flat_map(|options| options.split(','));
                let is_read_only = options.any(|option| matches!(option, "ro" | "emergency_ro"));
                let mount = Mount { identity: format!("{id} {device}"), kind: kind.into(), is_read_only };
                *best = (depth, MountState::Mounted(mount));
            } else if depth > best.0 {
                *best = (depth, MountState::Absent);
            }
        }
    }
    Ok(found.into_iter().map(|(_, state)| state).collect())
}

/// Yields when anything is mounted or unmounted. Silent without `/proc`, which leaves mounts to polling.
pub fn changes() -> impl Stream<Item = ()> {
    let mut thread = start().ok();
    stream::poll_fn(move |context| {
        thread.as_mut().map_or(Poll::Ready(None), |(_, changes)| changes.poll_recv(context))
    })
}

/// The thread ends when the pipe is dropped. Tokio has no safe way to wait for `POLLPRI` on a file.
fn start() -> io::Result<(PipeWriter, mpsc::Receiver<()>)> {
    let (table, (stop, keep), (sender, receiver)) = (File::open(OWN)?, io::pipe()?, mpsc::channel(1));
    thread::Builder::new().name("health-mounts".into()).spawn(move || {
        let mut fds =
            [PollFd::new(table.as_fd(), PollFlags::POLLPRI), PollFd::new(stop.as_fd(), PollFlags::POLLIN)];
        while matches!(poll(&mut fds, PollTimeout::NONE), Ok(_) | Err(Errno::EINTR))
            && sender.blocking_send(()).is_ok()
        {}
    })?;
    Ok((keep, receiver))
}
