//! Whether the file systems in `disks` have free space and inodes, and are still writable.

use nix::sys::statvfs::{FsFlags, Statvfs, statvfs};
use sna_plan::health::{Check, Disk, Fault, Policy};

use crate::check::HealthCheck;
use crate::mounts::writability;
use crate::probe::{DEADLINE, Probe, ProbeEffect};
use crate::setup::ProbeContext;

#[derive(Default)]
pub struct DiskCheck;

impl HealthCheck for DiskCheck {
    fn probes(&self, _: &ProbeContext, policy: &Policy) -> Vec<Probe> {
        let disks = || policy.disks.iter().flatten();
        let probe = |Disk { path, .. }: &Disk| {
            // A path may be listed with several limits.
            let limits: Vec<_> = disks().filter(|disk| disk.path == *path).cloned().collect();
            let (path, asked) = (path.clone(), path.clone());
            // Not through `sysinfo`, which counts no inodes and finds a disk only by listing all of them. Its 0.40
            // list left out a tmpfs, and beside an unrelated dead FUSE mount had not returned after 15 s.
            let read = move || statvfs(asked.as_str());
            Probe::on_thread(format!("disk:{path}"), DEADLINE, read, move |answer, tracker| {
                let (fault, learnt) = match answer {
                    None => (Some(unmeasured(&path, "does not answer")), None),
                    Some(Err(error)) => (
                        Some(unmeasured(&path, &format!("cannot be measured: {}", error.desc())).definite()),
                        None,
                    ),
                    Some(Ok(stat)) => {
                        let (fault, learnt) = writability(
                            Check::Disk,
                            &path,
                            stat.flags().contains(FsFlags::ST_RDONLY),
                            tracker,
                        );
                        (fault.or_else(|| limits.iter().find_map(|disk| shortage(disk, &stat))), learnt)
                    }
                };
                learnt.into_iter().chain([ProbeEffect::Verdict(fault.into())]).collect()
            })
        };
        disks().map(probe).collect()
    }
}

fn unmeasured(path: &str, what: &str) -> Fault {
    Fault::new(Check::Disk, path, what, "check the file system")
}

fn shortage(disk: &Disk, stat: &Statvfs) -> Option<Fault> {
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
    let evidence = format!(
        "{free} of {} blocks and {} of {} inodes are free",
        stat.blocks(),
        stat.files_available(),
        stat.files()
    );
    Some(Fault::new(Check::Disk, &disk.path, &what, "delete files from it").definite().evidence(&evidence))
}
