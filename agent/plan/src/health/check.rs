//! The checks, and what each does about a fault.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What to do about a fault.
// No variant has a doc comment, which would turn the schema into a `oneOf`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Drain,
    Report,
    // Not named `off`, which kubectl reads as a boolean.
    #[serde(alias = "off")]
    Ignore,
}

macro_rules! checks {
    ($($(#[$doc:meta])* $field:ident: $variant:ident = $default:ident,)*) => {
        /// The name of a check.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "lowercase")]
        pub enum Check {
            $($variant,)*
            /// Saved by a newer agent.
            #[default]
            #[serde(other)]
            Other,
        }

        impl Check {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($field),)*
                    Self::Other => "other",
                }
            }
        }

        /// The action of each check. Under `drain`, a check still only reports its lesser faults.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        pub struct Checks {
            $(
                $(#[$doc])*
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $field: Option<Action>,
            )*
        }

        impl Checks {
            pub(super) fn action(&self, check: Check) -> Action {
                match check {
                    $(Check::$variant => self.$field.unwrap_or(Action::$default),)*
                    Check::Other => Action::Drain,
                }
            }

            pub(super) fn overlay(&self, host: &Self) -> Self {
                Self { $($field: host.$field.or(self.$field),)* }
            }

            pub(super) fn is_empty(&self) -> bool {
                *self == Self::default()
            }
        }
    };
}

checks! {
    /// Fewer GPUs, cores or memory than expected, or a changed MIG layout. Default drain.
    hardware: Hardware = Drain,
    /// GPU drivers, device files, ECC and row remapping. Default drain.
    gpu: Gpu = Drain,
    /// NVIDIA GPU errors in the kernel log. Default drain.
    xid: Xid = Drain,
    /// NVSwitch errors in the kernel log. Default drain.
    sxid: Sxid = Drain,
    /// NVLink links and the fabric manager. Default drain.
    nvlink: Nvlink = Drain,
    /// GPUs slowed by heat or the power brake. Default drain.
    slowdown: Slowdown = Drain,
    /// Uncorrected memory errors and machine checks. Default drain.
    memory: Memory = Drain,
    /// Network adapter firmware failures. Default drain.
    nic: Nic = Drain,
    /// RDMA port state, rate and flapping. Default drain.
    rdma: Rdma = Drain,
    /// Ethernet link state and flapping. Default report.
    link: Link = Report,
    /// The paths in `mounts`. Default drain.
    mount: Mount = Drain,
    /// Free space on `disks`. Default drain.
    disk: Disk = Drain,
    /// The systemd units in `units`. Default drain.
    unit: Unit = Drain,
    /// The accounts in `users`. Default drain.
    user: User = Drain,
    /// Skew against the API server's clock. Default report, because that clock may be the wrong one.
    clock: Clock = Report,
    /// The scripts in the host's checks.d. Default drain.
    script: Script = Drain,
    /// A kernel log that can no longer be read. Default drain.
    log: Log = Drain,
}

impl Check {
    pub(super) fn is_about_hardware(self) -> bool {
        use Check::*;
        matches!(self, Hardware | Gpu | Xid | Sxid | Nvlink | Slowdown | Memory | Nic | Rdma | Log)
    }
}

impl std::fmt::Display for Check {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}
