//! Who this machine is.

use anyhow::{Context, anyhow};
use sna_api::names::NodeName;
use sysinfo::{MemoryRefreshKind, Product, RefreshKind, System};

use crate::files;

/// Many boards ship with this one.
const PLACEHOLDER_UUID: &str = "03000200-0400-0500-0006-000700080009";

fn read_line(path: &str) -> Option<String> {
    let text = files::read_text(path, 4096).ok()??;
    Some(text.trim().to_ascii_lowercase()).filter(|line| !line.is_empty())
}

pub fn board_uuid() -> Option<String> {
    let real = |uuid: &String| uuid != PLACEHOLDER_UUID && uuid.chars().any(|c| !"0f-".contains(c));
    Product::uuid().ok().map(|uuid| uuid.to_ascii_lowercase()).filter(real)
}

/// A hash of the DMI UUID, which survives a reinstall, or else of the machine id.
pub fn fingerprint() -> String {
    let id = board_uuid().or_else(|| read_line("/etc/machine-id"));
    id.map(|id| sna_api::seal::machine_fingerprint(&id)).unwrap_or_default()
}

pub fn boot_id() -> String {
    read_line("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

pub fn short_hostname() -> anyhow::Result<String> {
    let name = System::host_name().context("cannot read the host's name")?;
    Ok(name.split('.').next().unwrap_or_default().to_owned())
}

pub fn node_name(hostname: &str) -> anyhow::Result<NodeName> {
    let name = hostname.to_ascii_lowercase().parse();
    name.map_err(|error| {
        anyhow!("the host's name {error}. Give one with `join --name`, or as node.name in config.toml")
    })
}

/// The most that jobs can have: what slurmd will report, or less under a container's limit.
pub fn physical_memory_mib() -> u64 {
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let system = System::new_with_specifics(ram).ok();
    let bounds = system.iter().flat_map(|system| {
        [Some(system.total_memory()), system.cgroup_limits().map(|limits| limits.total_memory)]
    });
    // sysinfo gives 0 for what it could not read.
    bounds.flatten().filter(|bytes| *bytes > 0).min().unwrap_or(u64::MAX) >> 20
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_get_some_memory_and_no_more_than_slurmd_sees() {
        let seen_by_slurmd = nix::sys::sysinfo::sysinfo().unwrap().ram_total() >> 20;
        assert!((1..=seen_by_slurmd).contains(&physical_memory_mib()));
    }

    #[test]
    fn a_derived_name_is_lower_cased_or_names_its_override() {
        assert_eq!(node_name("GPU01").unwrap().as_str(), "gpu01");
        assert!(node_name("gpu_01").unwrap_err().to_string().contains("join --name"));
    }
}
