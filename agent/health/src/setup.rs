//! What the daemon gives the checks when it starts them.

use std::io;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use sna_hardware::bmc::{Bmc, IpmiDevice};
use sna_hardware::nvme::{self, SmartPage};
use sna_hardware::pci::PciAddress;
use sna_plan::health::{Expect, FailedLaunches, FaultTracker, Policy, SelPosition};
use tokio::sync::watch;

use crate::scripts::ScriptDir;

pub type CommandFactory = Arc<dyn Fn() -> Command + Send + Sync>;

pub struct MonitorSetup {
    /// Where `/sys`, `/proc` and `/dev` are. The paths of mounts and disks are not under it.
    pub root: PathBuf,
    /// False for a copy of a machine that leaves out `/dev`, where a missing device file says nothing.
    pub has_device_files: bool,
    /// `/dev/kmsg`, a FIFO or a plain file.
    pub kernel_log: PathBuf,
    pub checks_dir: PathBuf,
    /// The user id that must own the scripts and their directory, if root does not.
    pub script_owner: u32,
    pub boot_id: String,
    /// The Slurm node's name.
    pub node: String,
    /// Makes the command that prints the JSON of [`sna_hardware::nvml::read`].
    pub nvml: Option<CommandFactory>,
    /// GPUs that jobs do not get, and whose faults do not count.
    pub left_out_gpus: Vec<PciAddress>,
    pub units: Arc<dyn Units>,
    pub devices: Arc<dyn Devices>,
    pub saved: FaultTracker,
    pub policy: Policy,
    pub expect: Expect,
}

/// What probes can reach of the host.
pub struct ProbeContext {
    /// Where `/sys`, `/proc` and `/dev` are.
    pub root: PathBuf,
    pub has_device_files: bool,
    pub scripts: ScriptDir,
    pub nvml: Option<CommandFactory>,
    pub left_out_gpus: Vec<PciAddress>,
    /// Makes the command that calls [`crate::supervise`].
    pub supervisor: CommandFactory,
    pub units: Arc<dyn Units>,
    /// Seconds between this host's clock and the API server's.
    pub clock_skew: watch::Receiver<Option<i64>>,
    pub failed_launches: watch::Receiver<Option<FailedLaunches>>,
    pub devices: Arc<dyn Devices>,
    /// How far the BMC's event log had been read when the monitor started.
    pub bmc_log: Option<SelPosition>,
}

/// The devices that have to be asked rather than read. A call may block.
pub trait Devices: Send + Sync {
    fn smart_page(&self, drive: &str) -> io::Result<SmartPage>;

    fn bmc(&self) -> io::Result<Box<dyn Bmc>>;
}

/// The device files under this root.
pub struct DeviceFiles(pub PathBuf);

impl DeviceFiles {
    /// Opening anything else could block.
    fn character_device(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.0.join("dev").join(name);
        path.symlink_metadata()?
            .file_type()
            .is_char_device()
            .then_some(path)
            .ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Devices for DeviceFiles {
    fn smart_page(&self, drive: &str) -> io::Result<SmartPage> {
        nvme::smart_page(&self.character_device(drive)?)
    }

    fn bmc(&self) -> io::Result<Box<dyn Bmc>> {
        Ok(Box::new(IpmiDevice::open(&self.character_device("ipmi0")?)?))
    }
}

/// What the checks ask of systemd. Names are full ones, and a future or stream may be dropped at any time.
pub trait Units: Send + Sync {
    fn state(&self, name: &str) -> BoxFuture<'static, UnitState>;

    /// Yields whenever the unit's state may have changed, and once it is being followed.
    fn changes(&self, name: &str) -> BoxStream<'static, ()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnitState {
    /// Also while it reloads, or has a job queued.
    Active,
    /// Also a unit that does not exist.
    NotActive,
    /// Not active, on a host that is shutting down.
    ShuttingDown,
    /// systemd cannot be asked.
    Unknown,
}
