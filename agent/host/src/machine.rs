//! Who this machine is.

use std::path::Path;

use anyhow::{Context, anyhow};
use sna_api::names::NodeName;

use crate::files;

/// Many boards ship with this one.
const PLACEHOLDER_UUID: &str = "03000200-0400-0500-0006-000700080009";

fn read_line(path: &str) -> Option<String> {
    let text = files::read_text(Path::new(path), 4096).ok()??;
    Some(text.trim().to_ascii_lowercase()).filter(|line| !line.is_empty())
}

pub fn board_uuid() -> Option<String> {
    let real = |uuid: &String| uuid != PLACEHOLDER_UUID && uuid.chars().any(|c| !"0f-".contains(c));
    read_line("/sys/class/dmi/id/product_uuid").filter(real)
}

/// A hash of the DMI UUID, which survives a reinstall, or else of the machine id.
pub fn fingerprint() -> String {
    let id = board_uuid().or_else(|| read_line("/etc/machine-id"));
    id.map(|id| sna_api::seal::fingerprint(&[b"slurm-node-agent machine", id.as_bytes()])).unwrap_or_default()
}

pub fn boot_id() -> String {
    read_line("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

pub fn short_hostname() -> anyhow::Result<String> {
    let name = nix::unistd::gethostname().context("cannot read the host's name")?;
    Ok(name.to_string_lossy().split('.').next().unwrap_or_default().to_owned())
}

pub fn node_name(hostname: &str) -> anyhow::Result<NodeName> {
    let name = hostname.to_ascii_lowercase().parse();
    name.map_err(|error| {
        anyhow!("the host's name {error}. Give one with `join --name`, or as node.name in config.toml")
    })
}

/// The most that jobs can have: what slurmd will report, or less under a container's limit.
pub fn physical_memory_mib() -> u64 {
    let limits = ["/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"].map(read_line);
    within_limits(nix::sys::sysinfo::sysinfo().map_or(u64::MAX, |info| info.ram_total()), &limits) >> 20
}

fn within_limits(bytes: u64, limits: &[Option<String>]) -> u64 {
    limits.iter().flatten().filter_map(|limit| limit.parse().ok()).fold(bytes, u64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_real_limit_lowers_the_memory() {
        let under = |limit: &str| within_limits(512 << 30, &[None, Some(limit.to_owned())]) >> 30;
        assert_eq!(["max", "9223372036854771712", "17179869184"].map(under), [512, 512, 16]);
    }

    #[test]
    fn a_derived_name_is_lower_cased_or_names_its_override() {
        assert_eq!(node_name("GPU01").unwrap().as_str(), "gpu01");
        assert!(node_name("gpu_01").unwrap_err().to_string().contains("join --name"));
    }
}
