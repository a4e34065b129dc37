//! Software RAID arrays, and whose a block device is.

use crate::sysfs::Dir;

/// The most devices that are looked at below one device.
const STACK_LIMIT: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RaidArray {
    pub name: String,
    /// It survives the loss of a drive.
    pub is_redundant: bool,
    pub members: Vec<String>,
    pub failed: Vec<String>,
    /// Such as `[U_]`, if it has lost a drive.
    pub degraded: Option<String>,
}

/// The active arrays of `/proc/mdstat`.
pub fn raid_arrays(root: &Dir) -> Vec<RaidArray> {
    let (text, mut arrays) = (root.text("proc/mdstat").unwrap_or_default(), Vec::new());
    let mut lines = text.lines().peekable();
    while let Some(line) = lines.next() {
        let Some((name, words)) = line.split_once(" : active ") else { continue };
        let members = || words.split(' ').filter_map(|word| word.split_once('['));
        let state = lines.peek().and_then(|next| next.split(' ').next_back());
        arrays.push(RaidArray {
            name: name.into(),
            is_redundant: words.split(' ').any(|word| word.starts_with("raid") && word != "raid0"),
            members: members().map(|(member, _)| member.into()).collect(),
            failed: members()
                .filter(|(_, flags)| flags.contains("(F)"))
                .map(|(member, _)| member.into())
                .collect(),
            degraded: state.filter(|state| state.starts_with('[') && state.contains('_')).map(str::to_owned),
        });
    }
    arrays
}

/// Whether RAID makes up for the loss of `drive`, which may be an NVMe controller.
pub fn is_redundant(arrays: &[RaidArray], drive: &str) -> bool {
    let is_on_it = |member: &String| sna_plan::health::is_on_drive(member, drive);
    let mut using = arrays.iter().filter(|array| array.members.iter().any(is_on_it)).peekable();
    using.peek().is_some() && using.all(|array| array.is_redundant)
}

/// A job's disk image, or removable media such as the BMC's, or something that is built on those alone.
pub fn is_foreign(root: &Dir, device: &str) -> bool {
    let mut left = vec![device.to_owned()];
    for _ in 0..STACK_LIMIT {
        let Some(name) = left.pop() else { return true };
        if ["loop", "nbd", "sr", "ublk"].iter().any(|kind| name.starts_with(kind)) {
            continue;
        }
        let Some(dir) = root.dir(&format!("sys/class/block/{name}")) else { return false };
        let below = dir.dir("slaves").map(|slaves| slaves.names()).unwrap_or_default();
        let is_usb = dir.path().iter().any(|part| part.as_encoded_bytes().starts_with(b"usb"));
        if below.is_empty() && !is_usb {
            return false;
        }
        left.extend(below);
    }
    false
}
