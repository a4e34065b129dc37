//! The tests that the agent knows how to run and read.

use strum::IntoEnumIterator;

use crate::health::Check;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumIter, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum BuiltInTest {
    Dcgm,
    DcgmLong,
    Nccl,
    GpuBurn,
    Nvbandwidth,
    Rvs,
    IbWriteBw,
    StressNg,
    StressNgMemory,
    Fio,
    FioDrives,
}

/// What a host must have for a test to mean anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TestedHardware {
    Any,
    NvidiaGpus,
    AmdGpus,
    Rdma,
}

use BuiltInTest::*;

impl BuiltInTest {
    /// Those that take a few minutes at most. A request that names no test runs them.
    pub const QUICK: [Self; 7] = [Dcgm, Nccl, Rvs, IbWriteBw, StressNg, StressNgMemory, FioDrives];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::iter()
    }

    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn program(self) -> &'static str {
        match self {
            Dcgm | DcgmLong => "dcgmi",
            Nccl => "all_reduce_perf",
            GpuBurn => "gpu_burn",
            Nvbandwidth => "nvbandwidth",
            Rvs => "rvs",
            IbWriteBw => "ib_write_bw",
            StressNg | StressNgMemory => "stress-ng",
            Fio | FioDrives => "fio",
        }
    }

    pub fn needs(self) -> TestedHardware {
        match self {
            Dcgm | DcgmLong | Nccl | GpuBurn | Nvbandwidth => TestedHardware::NvidiaGpus,
            Rvs => TestedHardware::AmdGpus,
            IbWriteBw => TestedHardware::Rdma,
            StressNg | StressNgMemory | Fio | FioDrives => TestedHardware::Any,
        }
    }

    /// A score of the test of this name, with its unit.
    pub fn show_score(name: &str, score: u64) -> String {
        format!("{score} {}", name.parse().map_or("", Self::unit)).trim_end().to_owned()
    }

    /// More is better.
    fn unit(self) -> &'static str {
        match self {
            Dcgm | DcgmLong | StressNgMemory => "",
            Nccl | Nvbandwidth | IbWriteBw | Fio | FioDrives => "MB/s",
            GpuBurn | Rvs => "Gflop/s",
            StressNg => "ops/s",
        }
    }

    /// How long it loads the host, unless the pool says. DCGM, NCCL and nvbandwidth take what they take.
    pub(super) fn seconds(self) -> u32 {
        match self {
            DcgmLong => 3600,
            Dcgm => 600,
            GpuBurn => 300,
            Nccl | Nvbandwidth | Rvs | StressNg | StressNgMemory => 60,
            IbWriteBw | Fio | FioDrives => 10,
        }
    }

    /// The quick tests of the part that a check has found faulty. A host runs those that fit its hardware.
    pub fn after(check: Check, device: &str) -> &'static [Self] {
        match check {
            Check::Nvlink | Check::Sxid => &[Dcgm, Nccl],
            _ if device.starts_with("GPU") => &[Dcgm, Rvs],
            Check::Gpu | Check::Xid | Check::Slowdown | Check::Amd => &[Dcgm, Rvs],
            Check::Memory => &[StressNgMemory],
            Check::Hardware if device == "memory" => &[StressNgMemory],
            Check::Storage => &[FioDrives],
            Check::Rdma | Check::Nic => &[IbWriteBw],
            Check::Hardware | Check::Cpu | Check::Kernel | Check::Bmc => &[StressNg],
            _ => &[],
        }
    }
}
