//! What a block device's error means for the host depends on whose device it is.

use std::path::Path;

use sna_hardware::block;
use sna_hardware::sysfs::Dir;
use sna_plan::health::{Check, Fault};

/// `None` for a job's own image, and minor for a drive that RAID makes up for.
pub fn weigh(root: &Path, fault: Fault) -> Option<Fault> {
    if fault.check != Check::Storage {
        return Some(fault);
    }
    let (root, device) = (Dir::root(root), fault.device_name());
    if block::is_foreign(&root, device) {
        return None;
    }
    let is_covered = fault.serious && block::is_redundant(&block::raid_arrays(&root), device);
    Some(if is_covered && fault.device.starts_with("drive ") { fault.minor() } else { fault })
}
