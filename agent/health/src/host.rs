//! Disks, users and the clock. The first two can block.

use nix::{sys::statvfs::statvfs, unistd::User};
use sna_plan::health::{Check, Disk, Fault, Policy};

pub fn disk_fault(path: &str, what: &str) -> Fault {
    Fault::new(Check::Disk, path, what, "check the file system")
}

pub fn disk(disk: &Disk) -> Option<Fault> {
    let stat = match statvfs(disk.path.as_str()) {
        Ok(stat) => stat,
        Err(error) => {
            return Some(disk_fault(&disk.path, &format!("cannot be measured: {}", error.desc())).definite());
        }
    };
    let mib = disk.min_free_mib.unwrap_or(0);
    let percent = disk.min_free_percent.unwrap_or(if disk.min_free_mib.is_some() { 0 } else { 5 });
    // A file system that counts no inodes says 0 of 0, which passes.
    let short = |free: u128, all: u128| free * 100 < all * u128::from(percent);
    let free = u128::from(stat.blocks_available());
    let what = if (free * u128::from(stat.fragment_size())) >> 20 < u128::from(mib) {
        format!("has less than {mib} MiB free")
    } else if short(free, stat.blocks().into()) {
        format!("has less than {percent}% of its space free")
    } else if short(stat.files_available().into(), stat.files().into()) {
        format!("has less than {percent}% of its inodes free")
    } else {
        return None;
    };
    Some(Fault::new(Check::Disk, &disk.path, &what, "delete files from it").definite())
}

pub fn user_fault(name: &str, what: &str) -> Fault {
    Fault::new(Check::User, &format!("user {name}"), what, "check the name service, such as sssd or LDAP")
}

pub fn user(name: &str) -> Option<Fault> {
    (!matches!(User::from_name(name), Ok(Some(_)))).then(|| user_fault(name, "does not resolve"))
}

pub fn clock(skew: i64, policy: &Policy) -> Option<Fault> {
    let limit = policy.max_clock_skew().as_secs();
    let what = format!("is more than {limit} s from the API server's");
    (skew.unsigned_abs() > limit)
        .then(|| Fault::new(Check::Clock, "the clock", &what, "check time synchronisation on both"))
}
