//! The bundle: all that a pool's hosts need to know about the cluster, in one ConfigMap.
//!
//! Fields are only ever added, with defaults, so that hosts and controllers upgrade in any order.

mod gres;
mod needs;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde::{Deserialize, Serialize};
use sna_plan::burn_in::{PoolMedian, TestSettings};
use sna_plan::health::{Expect, Policy};
use sna_plan::repair::RepairSettings;

pub use self::gres::{GpuOptions, GresConf, GresLine};
pub use self::needs::HostNeeds;
use crate::names::Feature;
use crate::rollout::Rollout;

pub const FORMAT: u32 = 1;
pub const BUNDLE_KEY: &str = "bundle.json";
pub const SLURM_KEY: &str = "slurm.key";
pub const TOKEN_KEY: &str = "token";
const MAX_BYTES: usize = 256 * 1024;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Bundle {
    pub format: u32,
    /// The Slinky Controller object.
    pub controller: String,
    pub cluster_name: String,
    /// The NodeSet's name in Slurm, which is also the feature that makes a node part of it.
    pub set_name: String,
    /// Every Slurm NodeSet name in the cluster.
    pub set_names: Vec<String>,
    pub slurmctld: Endpoint,
    /// The addresses of an external cluster's other controllers, which have slurmctld's port.
    pub backup_slurmctlds: Vec<String>,
    /// slurmctld runs outside Kubernetes, so only the files that slurmd fetches tell its whole configuration.
    pub external: bool,
    pub slurmdbd: Option<Endpoint>,
    /// slurmctld's release, once it has answered.
    pub slurm_version: Option<String>,
    pub slurm_uid: u32,
    pub spool_dir: String,
    pub return_to_service: u8,
    /// For sidecars. A host reads this from the slurm.conf that slurmd has fetched.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub runs_epilog: bool,
    pub max_node_count: Option<u32>,
    pub gres: GresSupport,
    pub gres_conf: GresConf,
    pub gpus: GpuOptions,
    pub needs: HostNeeds,
    pub rest: Option<RestRoute>,
    pub node: NodeOptions,
    pub expect: Expect,
    pub health: Policy,
    pub tests: TestSettings,
    /// It is no setting, and so no part of `revision`.
    pub test_medians: Vec<PoolMedian>,
    /// For hosts that set no heartbeat of their own. It follows the size of the fleet, and is no part of `revision`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heartbeat_seconds: Option<u16>,
    pub repair: RepairSettings,
    pub standby_powers_off: bool,
    /// Absent from a controller that hands out no budget.
    pub rollout: Option<Rollout>,
    /// The ports that place a host; none means all.
    pub topology_interfaces: Vec<String>,
    /// Pods may run on a host in standby.
    pub lends: bool,
    /// The controller evicts a Node's pods for a reboot, which must wait for that.
    pub evicts: bool,
    /// Changes with the settings, so that a host can say which it has.
    pub revision: String,
    /// Changes whenever the pool's Secret does, since hosts may not watch that.
    pub secrets_fingerprint: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Endpoint {
    /// An IP address or a DNS name that hosts can use.
    pub address: String,
    pub port: u16,
    /// The names that slurm.conf uses for it, which may exist only inside Kubernetes.
    pub names: Vec<String>,
}

impl std::fmt::Display for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { address, port, .. } = self;
        if address.contains(':') { write!(f, "[{address}]:{port}") } else { write!(f, "{address}:{port}") }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RestRoute {
    /// Through the API server, to this Service's port.
    Proxy {
        service: String,
        port: String,
    },
    Direct {
        url: String,
        ca: String,
    },
}

/// How the cluster learns about a node's GPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum GresSupport {
    /// An external controller's files cannot be seen.
    #[default]
    Unknown,
    NoGresTypes,
    NoGresConf,
    /// gres.conf detects or lists the devices itself.
    Central,
    /// gres.conf includes this file, which each host fills.
    Include(String),
}

/// The NodeSet's extraConf with the HostPool laid over it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeOptions {
    pub features: Vec<Feature>,
    pub weight: Option<u32>,
    pub topology: Option<String>,
    pub reserved_cores: u32,
    #[serde(rename = "reservedMemoryMiB")]
    pub reserved_memory_mib: u64,
    /// An upper bound on RealMemory.
    #[serde(rename = "maxMemoryMiB")]
    pub max_memory_mib: Option<u64>,
    #[serde(rename = "tmpDiskMiB")]
    pub tmp_disk_mib: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    #[error("the pool's bundle lacks {0}; the controller rewrites it, so check that it runs")]
    Incomplete(&'static str),
    #[error("the pool's bundle is over {} KiB, which is all that this version reads: upgrade slurm-node-agent on this host", MAX_BYTES / 1024)]
    TooLarge,
    #[error(
        "the pool's bundle has format {0} and this version reads {FORMAT}: upgrade slurm-node-agent on this host"
    )]
    Format(u32),
    /// Guessing what the value means could drain or reboot a host against the pool's wish.
    #[error(
        "the pool's bundle has a value that this version does not know ({0}): upgrade slurm-node-agent on this host"
    )]
    Newer(String),
    #[error("the pool's bundle is malformed: {0}")]
    Malformed(String),
}

/// A DNS name or IP address, with nothing that means something in /etc/hosts or a command line.
pub fn is_host(text: &str) -> bool {
    text.parse::<std::net::IpAddr>().is_ok() || sna_plan::partition::is_plain(text)
}

impl Bundle {
    pub fn from_config_map(map: &ConfigMap) -> Result<Self, BundleError> {
        let text = map.data.as_ref().and_then(|data| data.get(BUNDLE_KEY));
        Self::parse(text.ok_or(BundleError::Incomplete(BUNDLE_KEY))?)
    }

    pub fn parse(text: &str) -> Result<Self, BundleError> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        if text.len() > MAX_BYTES {
            return Err(BundleError::TooLarge);
        }
        let malformed = |error: serde_json::Error| match sna_plan::one_line(&error.to_string(), 200) {
            cause if cause.starts_with("unknown variant") => {
                BundleError::Newer(cause.split(", expected").next().unwrap_or_default().to_owned())
            }
            cause => BundleError::Malformed(cause),
        };
        match serde_json::from_str::<Header>(text).map_err(malformed)?.format {
            FORMAT => serde_json::from_str::<Self>(text).map_err(malformed)?.validated(),
            other => Err(BundleError::Format(other)),
        }
    }

    /// Hosts write these values into system files as root, so they check them again.
    pub fn validated(self) -> Result<Self, BundleError> {
        let endpoints = [Some(&self.slurmctld), self.slurmdbd.as_ref()];
        let hosts = endpoints.into_iter().flatten().flat_map(|to| to.names.iter().chain([&to.address]));
        if let Some(host) = hosts.chain(&self.backup_slurmctlds).find(|host| !is_host(host)) {
            let host = sna_plan::one_line(host, 80);
            return Err(BundleError::Malformed(format!("{host:?} is not a host name")));
        }
        Feature::try_from(self.set_name.clone())
            .map_err(|error| BundleError::Malformed(error.to_string()))?;
        self.health.validate().map_err(BundleError::Malformed)?;
        if !self.spool_dir.starts_with('/') || self.spool_dir.contains("..") {
            return Err(BundleError::Malformed("SlurmdSpoolDir is not a plain absolute path".to_owned()));
        }
        Ok(self)
    }
}

/// The content of the pool's Secret.
#[derive(Clone, PartialEq, Eq)]
pub struct PoolSecrets {
    pub slurm_key: Vec<u8>,
    /// A Slurm JWT for slurmrestd.
    pub token: String,
}

impl PoolSecrets {
    pub fn from_secret(secret: &Secret) -> Result<Self, BundleError> {
        let value = |key: &'static str| {
            let bytes = secret.data.as_ref().and_then(|data| Some(data.get(key)?.0.clone()));
            bytes.filter(|bytes| !bytes.is_empty()).ok_or(BundleError::Incomplete(key))
        };
        let (slurm_key, token) = (value(SLURM_KEY)?, value(TOKEN_KEY)?);
        Ok(Self { slurm_key, token: String::from_utf8_lossy(&token).into_owned() })
    }

    /// The token is part of the hash, so that it cannot be used to guess a weak key.
    pub fn fingerprint(&self) -> String {
        crate::seal::fingerprint(&[&self.slurm_key, self.token.as_bytes()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELEASED: &str = r#"{"format":1,"controller":"slurm","clusterName":"slurm_slurm","setName":"cpu",
        "slurmctld":{"address":"10.0.0.2","port":6817,"names":["slurm-controller.slurm"]},"slurmUid":401,
        "spoolDir":"/var/spool/slurmd","gres":{"include":"/etc/slurm/gres.local"},
        "rest":{"proxy":{"service":"slurm-restapi","port":"slurmrestd"}},
        "node":{"features":["ib"],"reservedMemoryMiB":8},"addedLater":true}"#;

    #[test]
    fn format_1_opens() {
        let bundle = Bundle::parse(RELEASED).unwrap();
        assert_eq!(bundle.slurmctld.to_string(), "10.0.0.2:6817");
        assert_eq!(bundle.gres, GresSupport::Include("/etc/slurm/gres.local".into()));
        assert_eq!(bundle.node.reserved_memory_mib, 8);
    }

    #[test]
    fn unsafe_or_newer_bundles_are_refused() {
        for (from, to, message) in [
            ("\"format\":1", "\"format\":2", "upgrade"),
            ("slurm-controller.slurm", "x\\n1.2.3.4 y", "not a host name"),
            ("\"ib\"", "\"a b\"", "not a usable feature"),
            ("/var/spool/slurmd", "/var/../etc", "SlurmdSpoolDir"),
        ] {
            let error = Bundle::parse(&RELEASED.replace(from, to)).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
