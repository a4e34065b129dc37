//! The shared file systems in `/etc/fstab`.

use std::collections::BTreeMap;
use std::path::Path;

use sna_hardware::sysfs::Dir;

use crate::mounts::unescape;

const SHARED: [&str; 9] = ["nfs", "nfs4", "lustre", "gpfs", "beegfs", "ceph", "fuse.ceph", "wekafs", "panfs"];
const SIZE_LIMIT: u64 = 1 << 20;
const MOUNT_LIMIT: usize = 128;

/// What it means if a path is not mounted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MountNeed {
    /// It is in the settings.
    Required,
    /// A fault once it has been seen mounted. Many an fstab names a server that is long gone.
    Expected,
    /// Nothing. It is mounted by hand or on demand.
    Optional,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FstabEntry {
    pub need: MountNeed,
    pub is_read_only: bool,
}

pub fn shared_mounts(root: &Path) -> BTreeMap<String, FstabEntry> {
    let text = Dir::root(root).text_up_to("etc/fstab", SIZE_LIMIT).unwrap_or_default();
    let entry = |line: &str| {
        let mut fields = line.trim_start_matches('\u{feff}').split_whitespace();
        let (source, path, kind) = (fields.next()?, fields.next()?, fields.next()?);
        let has = |name| {
            fields.clone().next().is_some_and(|options| options.split(',').any(|option| option == name))
        };
        // GPFS mounts its own entries, which all say noauto.
        let is_optional = has("x-systemd.automount") || has("noauto") && kind != "gpfs";
        let need = if is_optional { MountNeed::Optional } else { MountNeed::Expected };
        let is_usable = !source.starts_with('#') && path.starts_with('/') && path.len() <= 255;
        (is_usable && SHARED.contains(&kind))
            .then(|| (unescape(path), FstabEntry { need, is_read_only: has("ro") }))
    };
    text.lines().filter_map(entry).take(MOUNT_LIMIT).collect()
}
