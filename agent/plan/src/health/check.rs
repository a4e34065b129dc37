//! The list of the checks, and what each does about a fault.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Hands the list of the health checks to the macro `$declare`. This crate makes the settings and their
/// schema from it, and `sna-health` its modules, so a check is added here and nowhere else.
///
/// A line gives the check's variant of [`Check`](crate::health::Check); its file in `agent/health/src/checks`,
/// which is also its name, and the type there; its default action; its subject; and its description in the
/// HostPool's schema. Findings are shown in this order.
#[macro_export]
macro_rules! health_checks {
    ($declare:ident) => {
        $declare! {
            (Hardware, hardware::HardwareCheck, Drain, Hardware, "Fewer GPUs, cores or memory than expected, or a changed MIG layout. Default drain."),
            (Gpu, gpu::GpuCheck, Drain, Hardware, "GPU drivers, device files, ECC, row remapping and the driver's recovery action. Default drain."),
            (Xid, xid::XidCheck, Drain, Hardware, "NVIDIA GPU errors in the kernel log. Default drain."),
            (Sxid, sxid::SxidCheck, Drain, Hardware, "NVSwitch errors in the kernel log. Default drain."),
            (Nvlink, nvlink::NvlinkCheck, Drain, Hardware, "NVLink links and their error rates, the fabric manager and IMEX. Default drain."),
            (Amd, amd::AmdCheck, Drain, Hardware, "AMD GPUs: RAS errors, bad pages, XGMI links, resets and heat. Default drain."),
            (Slowdown, slowdown::SlowdownCheck, Drain, Hardware, "GPUs slowed by heat or the power brake. Default drain."),
            (Memory, memory::MemoryCheck, Drain, Hardware, "Memory errors and machine checks. Default drain."),
            (Cpu, cpu::CpuCheck, Drain, Hardware, "CPUs slowed by heat. Default drain."),
            (Pcie, pcie::PcieCheck, Drain, Hardware, "PCIe errors, and the width and speed of links. Default drain."),
            (Storage, storage::StorageCheck, Drain, Hardware, "NVMe drives, I/O errors, local file systems and software RAID. Default drain."),
            (Bmc, bmc::BmcCheck, Drain, Hardware, "The BMC's event log, power supplies, fans and temperatures. Default drain."),
            (Kernel, kernel::KernelCheck, Drain, Hardware, "Lockups, stuck processes, the host's OOM kills and the site's kernelRules. Default drain."),
            (Nic, nic::NicCheck, Drain, Hardware, "Network adapter firmware, cables and temperature. Default drain."),
            (Rdma, rdma::RdmaCheck, Drain, Hardware, "RDMA port state, rate, flapping and error rates. Default drain."),
            (Link, link::LinkCheck, Report, Software, "Ethernet link state and flapping. Default report."),
            (Mount, mount::MountCheck, Drain, Software, "The paths in `mounts`, and the shared file systems in fstab. Default drain."),
            (Disk, disk::DiskCheck, Drain, Software, "Free space on `disks`. Default drain."),
            (Leftover, leftover::LeftoverCheck, Drain, Software, "Processes or memory on a GPU that no job owns. Default drain."),
            (Launch, launch::LaunchCheck, Drain, Software, "Jobs that fail at launch on this host, and run elsewhere. Default drain."),
            (Unit, unit::UnitCheck, Drain, Software, "The systemd units in `units`. Default drain."),
            (User, user::UserCheck, Drain, Software, "The accounts in `users`. Default drain."),
            (Clock, clock::ClockCheck, Report, Software, "Skew against the API server's clock. Default report, because that clock may be the wrong one."),
            (Script, script::ScriptCheck, Drain, Software, "The scripts in the host's checks.d. Default drain."),
            (Log, log::LogCheck, Drain, Hardware, "A kernel log that can no longer be read. Default drain."),
        }
    };
}

/// A reboot ends latched faults only if no check of the hardware drains afterwards.
#[derive(PartialEq)]
enum CheckSubject {
    Hardware,
    Software,
}

/// What to do about a fault.
// No variant has a doc comment, which would turn the schema into a `oneOf`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum CheckAction {
    Drain,
    Report,
    // Not named `off`, which kubectl reads as a boolean.
    Ignore,
}

macro_rules! declare {
    ($(($variant:ident, $field:ident::$type:ident, $default:ident, $subject:ident, $doc:literal),)*) => {
        /// The name of a check.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[derive(strum::Display, strum::IntoStaticStr)]
        #[serde(rename_all = "snake_case")]
        #[strum(serialize_all = "snake_case")]
        pub enum Check {
            $($variant,)*
            /// A check that this release does not know.
            #[default]
            #[serde(other)]
            Other,
        }

        impl Check {
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            pub fn name(self) -> &'static str {
                self.into()
            }

            pub fn is_about_hardware(self) -> bool {
                [$((Self::$variant, CheckSubject::$subject)),*].contains(&(self, CheckSubject::Hardware))
            }
        }

        /// The action of each check. Under `drain`, a check still only reports its lesser faults.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        pub struct CheckActions {
            $(
                #[doc = $doc]
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $field: Option<CheckAction>,
            )*
        }

        impl CheckActions {
            pub(super) fn action(&self, check: Check) -> CheckAction {
                match check {
                    $(Check::$variant => self.$field.unwrap_or(CheckAction::$default),)*
                    Check::Other => CheckAction::Drain,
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

health_checks!(declare);
