//! The settings: `HostPool.spec.health`, and the `[health]` table of a host.

use std::time::Duration;

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};

use super::{Check, CheckAction, CheckActions, Fault, KernelRule};
use crate::one_line;

/// How hosts find and treat faults.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    /// Resume a host that Slurm set DOWN for silence or a reboot, once its checks pass. Default true.
    #[serde(alias = "resume_after_outage")]
    pub resume_after_outage: Option<bool>,
    /// The action of each check: drain, report or ignore.
    #[serde(default, skip_serializing_if = "CheckActions::is_empty")]
    pub checks: CheckActions,
    /// Exceptions to the default handling of NVIDIA Xid codes.
    #[schemars(length(max = 64))]
    pub xids: Option<Vec<CodeRule>>,
    /// Exceptions to the default handling of NVSwitch SXid codes.
    #[schemars(length(max = 64))]
    pub sxids: Option<Vec<CodeRule>>,
    /// Rules for the kernel log: new ones, and changes to those that are built in.
    #[serde(alias = "kernel_rules")]
    #[schemars(length(max = 64))]
    pub kernel_rules: Option<Vec<KernelRule>>,
    /// Devices whose findings are discarded, as findings name them, such as mlx5_2, nvme3 or 0000:3b:00.0.
    #[serde(alias = "ignore_devices")]
    #[schemars(length(max = 32), inner(length(min = 1, max = 255), pattern(r"^[^\x00-\x1f\x7f]*$")))]
    pub ignore_devices: Option<Vec<String>>,
    /// Mount points that must be mounted and answer. The shared file systems in fstab need not be listed.
    #[schemars(length(max = 32), inner(length(max = 255), pattern(r"^/[^\x00-\x1f\x7f]*$")))]
    pub mounts: Option<Vec<String>>,
    /// File systems that must have free space.
    #[schemars(length(max = 32))]
    pub disks: Option<Vec<Disk>>,
    /// systemd units that must be active. A name without a type is a service.
    #[schemars(length(max = 32), inner(length(max = 255), pattern(r"^[A-Za-z0-9_][A-Za-z0-9:_.@\\-]*$")))]
    pub units: Option<Vec<String>>,
    /// User names that must resolve.
    #[schemars(length(max = 32), inner(length(max = 255), pattern(r"^[A-Za-z0-9_][A-Za-z0-9_.@$\\-]*$")))]
    pub users: Option<Vec<String>>,
    /// How far the host's clock may be from the API server's. Default 60.
    #[serde(alias = "max_clock_skew_seconds")]
    #[schemars(range(min = 5, max = 86_400))]
    pub max_clock_skew_seconds: Option<u32>,
    /// Time between polled checks. Default 60.
    #[serde(alias = "interval_seconds")]
    #[schemars(range(min = 1, max = 86_400))]
    pub interval_seconds: Option<u32>,
    /// How long a passing fault must last before it counts, and be gone before it ends. Default 30.
    #[serde(alias = "damping_seconds")]
    #[schemars(range(max = 3600))]
    pub damping_seconds: Option<u32>,
    /// How long NVIDIA's driver may take to answer before it counts as hung. Default 45.
    #[serde(alias = "gpu_timeout_seconds")]
    #[schemars(range(min = 1, max = 600))]
    pub gpu_timeout_seconds: Option<u32>,
    /// Time between runs of each script. Default 300.
    #[serde(alias = "script_interval_seconds")]
    #[schemars(range(min = 1, max = 86_400))]
    pub script_interval_seconds: Option<u32>,
    /// How long a script may run. Default 30.
    #[serde(alias = "script_timeout_seconds")]
    #[schemars(range(min = 1, max = 3600))]
    pub script_timeout_seconds: Option<u32>,
    /// File names of the scripts that run only while the node has no job.
    #[serde(alias = "idle_scripts")]
    #[schemars(length(max = 32), inner(length(max = 64), pattern(r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$")))]
    pub idle_scripts: Option<Vec<String>>,
}

/// The handling of one error code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CodeRule {
    /// The number in the kernel's message.
    #[schemars(range(max = 999_999))]
    pub code: u32,
    /// drain, report or ignore.
    pub action: CheckAction,
}

/// A file system and the space that it must have free.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Disk {
    /// Any path on the file system.
    #[schemars(length(max = 255), pattern(r"^/[^\x00-\x1f\x7f]*$"))]
    pub path: String,
    /// The least free space.
    #[serde(default, rename = "minFreeMiB", alias = "min_free_mib", skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1_000_000_000))]
    pub min_free_mib: Option<u64>,
    /// The least free share of space and of inodes. Default 5, or 0 if minFreeMiB is set.
    #[serde(default, alias = "min_free_percent", skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 99))]
    pub min_free_percent: Option<u32>,
}

/// A [`Policy`] from a host's file, where an unknown key is a mistake rather than a newer setting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct HostPolicy(pub Policy);

impl<'de> Deserialize<'de> for HostPolicy {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut unknown = None;
        let policy = serde_ignored::deserialize(deserializer, |key| {
            // A question mark stands for each `Option` on the way.
            unknown.get_or_insert_with(|| key.to_string().replace(".?", ""));
        })?;
        match unknown {
            Some(key) => Err(D::Error::custom(format!("unknown health setting `{}`", one_line(&key, 80)))),
            None => Ok(Self(policy)),
        }
    }
}

impl Policy {
    /// The host's settings win. Its lists replace the pool's, but actions merge by check, code and rule.
    pub fn overlay(&self, host: &Policy) -> Policy {
        let same_code = |one: &CodeRule, other: &CodeRule| one.code == other.code;
        Policy {
            resume_after_outage: host.resume_after_outage.or(self.resume_after_outage),
            checks: self.checks.overlay(&host.checks),
            xids: merge(&self.xids, &host.xids, same_code),
            sxids: merge(&self.sxids, &host.sxids, same_code),
            kernel_rules: merge(&self.kernel_rules, &host.kernel_rules, |one, other| one.name == other.name),
            ignore_devices: host.ignore_devices.clone().or_else(|| self.ignore_devices.clone()),
            mounts: host.mounts.clone().or_else(|| self.mounts.clone()),
            disks: host.disks.clone().or_else(|| self.disks.clone()),
            units: host.units.clone().or_else(|| self.units.clone()),
            users: host.users.clone().or_else(|| self.users.clone()),
            max_clock_skew_seconds: host.max_clock_skew_seconds.or(self.max_clock_skew_seconds),
            interval_seconds: host.interval_seconds.or(self.interval_seconds),
            damping_seconds: host.damping_seconds.or(self.damping_seconds),
            gpu_timeout_seconds: host.gpu_timeout_seconds.or(self.gpu_timeout_seconds),
            script_interval_seconds: host.script_interval_seconds.or(self.script_interval_seconds),
            script_timeout_seconds: host.script_timeout_seconds.or(self.script_timeout_seconds),
            idle_scripts: host.idle_scripts.clone().or_else(|| self.idle_scripts.clone()),
        }
    }

    pub fn resumes_after_outage(&self) -> bool {
        self.resume_after_outage.unwrap_or(true)
    }

    pub fn action(&self, check: Check) -> CheckAction {
        self.checks.action(check)
    }

    pub fn max_clock_skew(&self) -> Duration {
        seconds(self.max_clock_skew_seconds, 60, 5)
    }

    pub fn interval(&self) -> Duration {
        seconds(self.interval_seconds, 60, 1)
    }

    pub fn damping(&self) -> Duration {
        seconds(self.damping_seconds, 30, 0)
    }

    /// `None` leaves it to discovery's own default.
    pub fn gpu_timeout(&self) -> Option<Duration> {
        self.gpu_timeout_seconds.map(|given| seconds(Some(given), 0, 1))
    }

    pub fn script_interval(&self) -> Duration {
        seconds(self.script_interval_seconds, 300, 1)
    }

    pub fn script_timeout(&self) -> Duration {
        seconds(self.script_timeout_seconds, 30, 1)
    }

    pub(super) fn rule(&self, fault: &Fault) -> Option<CheckAction> {
        let rules = match fault.check {
            Check::Xid => &self.xids,
            Check::Sxid => &self.sxids,
            _ => {
                let mut rules = self.kernel_rules.iter().flatten();
                return rules.find(|rule| rule.name == fault.rule).map(|rule| rule.action);
            }
        };
        rules.iter().flatten().find(|rule| Some(rule.code) == fault.code).map(|rule| rule.action)
    }

    pub fn ignores_device(&self, fault: &Fault) -> bool {
        self.ignore_devices.iter().flatten().any(|name| fault.is_about(name))
    }

    pub(super) fn verdict(&self, fault: &Fault) -> CheckAction {
        match (self.action(fault.check), self.rule(fault)) {
            (CheckAction::Ignore, _) | (_, Some(CheckAction::Ignore)) => CheckAction::Ignore,
            _ if self.ignores_device(fault) => CheckAction::Ignore,
            _ if !fault.serious => CheckAction::Report,
            (action, rule) => rule.unwrap_or(action),
        }
    }
}

fn merge<T: Clone>(
    pool: &Option<Vec<T>>,
    host: &Option<Vec<T>>,
    same: impl Fn(&T, &T) -> bool,
) -> Option<Vec<T>> {
    let Some(host) = host else { return pool.clone() };
    let kept = pool.iter().flatten().filter(|rule| !host.iter().any(|own| same(own, rule)));
    Some(kept.chain(host).cloned().collect())
}

/// Clamped, so that a policy that was never validated cannot make a busy loop.
fn seconds(value: Option<u32>, default: u32, min: u32) -> Duration {
    Duration::from_secs(value.unwrap_or(default).clamp(min, 86_400).into())
}
