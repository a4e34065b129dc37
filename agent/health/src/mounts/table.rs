//! The kernel's mount table. Reading it touches no file system, so a dead server cannot block it.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

pub const OWN: &str = "/proc/self/mountinfo";
/// Hosts that run many containers have tens of thousands of mounts.
const LIMIT: u64 = 32 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MountState {
    /// With its id and device, which tell one mount from the next.
    Mounted(String),
    /// Not mounted, but the automounter would be asked.
    Automount,
    Absent,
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
        let at = PathBuf::from(at.replace("\\040", " ").replace("\\134", "\\"));
        for (point, best) in points.iter().zip(&mut found).filter(|(point, _)| point.starts_with(&at)) {
            let depth = at.as_os_str().len();
            if line.split_once(" - ").is_some_and(|(_, source)| source.starts_with("autofs ")) {
                if depth >= best.0 && !matches!(best.1, MountState::Mounted(_)) {
                    *best = (depth, MountState::Automount);
                }
            } else if *point == at {
                *best = (depth, MountState::Mounted(format!("{id} {device}")));
            } else if depth > best.0 {
                *best = (depth, MountState::Absent);
            }
        }
    }
    Ok(found.into_iter().map(|(_, state)| state).collect())
}
