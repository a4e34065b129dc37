//! The job steps that live on this host, whatever Slurm says of them.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use sna_api::Bundle;
use sna_api::names::NodeName;

use crate::{files, machine};

/// The folder in the spool where slurmd keeps the configuration that it has fetched.
pub const CONF_CACHE: &str = "conf-cache";

pub fn spool_dir(bundle: &Bundle, node: &NodeName) -> PathBuf {
    let host = machine::short_hostname().unwrap_or_default();
    bundle.spool_dir.replace("%n", node.as_str()).replace("%h", &host).into()
}

/// The ids of jobs with a step here, for this node or for any. Open sockets are listed, since a
/// crash leaves their files.
pub fn jobs(node: Option<&str>, slurm_uids: &[u32], spool: Option<&Path>) -> anyhow::Result<BTreeSet<u32>> {
    Ok(jobs_in(&sockets()?, node, |path| is_systems_socket(path, slurm_uids, spool)))
}

/// Any user can bind a socket under a path that is made to look like a step's, and the kernel lists it
/// so. But the file must be there, at the end of folders and links that no user controls.
fn is_systems_socket(path: &Path, slurm_uids: &[u32], spool: Option<&Path>) -> bool {
    let is_systems = |meta: Metadata| meta.uid() < 1000 || slurm_uids.contains(&meta.uid());
    // From the root down, so that nothing of a user's is ever entered.
    let mut folders: Vec<&Path> = path.ancestors().skip(1).collect();
    folders.reverse();
    (path.parent() == spool || folders.iter().all(|folder| folder.symlink_metadata().is_ok_and(is_systems)))
        && path.symlink_metadata().is_ok_and(|meta| meta.file_type().is_socket() && is_systems(meta))
}

/// For a sidecar, which shares slurmd's sockets but not its folders.
pub fn jobs_in_pod(bundle: &Bundle, node: &NodeName) -> anyhow::Result<BTreeSet<u32>> {
    let spool = spool_dir(bundle, node);
    Ok(jobs_in(&sockets()?, Some(node.as_str()), |path| path.parent() == Some(&spool)))
}

fn sockets() -> anyhow::Result<String> {
    let table = files::read("/proc/net/unix", 256 << 20)?.context("/proc/net/unix is missing")?;
    Ok(String::from_utf8_lossy(&table).into_owned())
}

/// Each step listens on `<spool>/<node>_<job>.<step>`.
fn jobs_in(table: &str, node: Option<&str>, trusted: impl Fn(&Path) -> bool) -> BTreeSet<u32> {
    let job = |line: &str| {
        let path = line.split_whitespace().nth(7).filter(|path| path.starts_with('/'))?;
        let (owner, id) = path.rsplit_once('/')?.1.rsplit_once('_')?;
        let (job, step) = id.split_once('.')?;
        let job = job.parse().ok()?;
        let is_step = step.split('.').all(|part| part.parse::<u32>().is_ok());
        (is_step && node.is_none_or(|node| node == owner) && trusted(Path::new(path))).then_some(job)
    };
    table.lines().filter_map(job).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_step_sockets_in_a_trusted_folder_count() {
        let paths = [
            "/spool/n1_7.4294967291",
            "/spool/n1_8.0.1",
            "/spool/n_10_9.0",
            "/spool/n1_x.0",
            "@/n1_5.0",
            "/tmp/n1_6.0",
            "",
        ];
        let table: String =
            paths.iter().map(|path| format!("0000: 02 00 00010000 0001 01 123 {path}\n")).collect();
        assert_eq!(jobs_in(&table, Some("n1"), |path| path.starts_with("/spool")), [7, 8].into());
        assert_eq!(jobs_in(&table, None, |path| path.starts_with("/spool")), [7, 8, 9].into());
    }
}
