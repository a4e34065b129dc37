//! The versions that a pool requires of its hosts.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::outliers::HostTraits;

/// As `slurm-node-agent members --versions` shows them. A `*` at the end stands for any text.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RequiredVersions {
    /// The operating system's PRETTY_NAME, such as "Ubuntu 24.04*".
    #[schemars(length(min = 1, max = 64))]
    pub os: Option<String>,
    /// The kernel's release.
    #[schemars(length(min = 1, max = 64))]
    pub kernel: Option<String>,
    /// The BIOS's version.
    #[schemars(length(min = 1, max = 64))]
    pub bios: Option<String>,
    /// The GPU driver's version.
    #[schemars(length(min = 1, max = 64))]
    pub gpu_driver: Option<String>,
    /// The GPUs' VBIOS version.
    #[schemars(length(min = 1, max = 64))]
    pub gpu_firmware: Option<String>,
    /// The RDMA adapters' firmware version.
    #[schemars(length(min = 1, max = 64))]
    pub rdma_firmware: Option<String>,
    /// The version of the installed slurmd.
    #[schemars(length(min = 1, max = 64))]
    pub slurmd: Option<String>,
}

fn matches(required: &str, version: &str) -> bool {
    !version.is_empty()
        && required.strip_suffix('*').map_or(required == version, |start| version.starts_with(start))
}

impl RequiredVersions {
    /// Such as "has kernel 6.8.0, where the pool requires 6.11*". A version that is unknown is not the required one.
    pub fn unmet(&self, has: &HostTraits, slurmd: &str) -> Option<String> {
        let all = [
            ("OS", &self.os, has.os.as_str()),
            ("kernel", &self.kernel, &has.kernel),
            ("BIOS", &self.bios, &has.bios),
            ("GPU driver", &self.gpu_driver, &has.gpu_driver),
            ("GPU firmware", &self.gpu_firmware, &has.gpu_firmware),
            ("RDMA firmware", &self.rdma_firmware, &has.rdma_firmware),
            ("slurmd", &self.slurmd, slurmd),
        ];
        all.into_iter().find_map(|(what, required, found)| {
            let required = crate::one_line(required.as_ref()?, HostTraits::MAX_CHARS);
            let is_met = found.split(HostTraits::SEPARATOR).all(|version| matches(&required, version));
            let found = if found.is_empty() { format!("no known {what}") } else { format!("{what} {found}") };
            (!is_met).then(|| format!("has {found}, where the pool requires {required}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_device_must_have_the_version() {
        let unmet = |required: &str, found: &str| {
            let required = RequiredVersions { gpu_firmware: Some(required.into()), ..Default::default() };
            required.unmet(&HostTraits { gpu_firmware: found.into(), ..Default::default() }, "")
        };
        assert_eq!([unmet("96.1", "96.1"), unmet("96.*", "96.1 and 96.2")], [None, None]);
        assert_eq!(unmet("96.1", "96.10").unwrap(), "has GPU firmware 96.10, where the pool requires 96.1");
        assert!(unmet("96.*", "96.1 and 97.0").is_some());
        assert!(unmet("*", "").unwrap().starts_with("has no known GPU firmware"));
    }
}
