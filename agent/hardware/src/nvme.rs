//! NVMe drives, and their own account of their health.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use crate::pci::{self, PciAddress};
use crate::sysfs::Dir;

/// The SMART / Health Information log page.
pub type SmartPage = [u8; 512];

#[derive(Clone, Debug)]
pub struct NvmeDrive {
    /// Its controller, such as `nvme0`.
    pub name: String,
    pub pci_address: Option<PciAddress>,
    pub model: Option<String>,
    pub serial: Option<String>,
    /// Such as `live`, `resetting` or `dead`.
    pub state: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Smart {
    pub critical_warning: u8,
    /// Of the writes that the drive is rated for. It goes on beyond 100.
    pub percentage_used: u8,
    /// Over the drive's life.
    pub media_errors: u64,
}

impl From<&SmartPage> for Smart {
    fn from(page: &SmartPage) -> Self {
        let media_errors = page[160..168].try_into().map_or(0, u64::from_le_bytes);
        Self { critical_warning: page[0], percentage_used: page[5], media_errors }
    }
}

/// Those inside the host. A controller across a fabric is its server's to watch.
pub fn drives(root: &Dir) -> Vec<NvmeDrive> {
    let is_local = |dir: &Dir| dir.text("transport").is_none_or(|transport| transport == "pcie");
    let drive = |(number, dir): (u32, Dir)| NvmeDrive {
        name: format!("nvme{number}"),
        pci_address: pci::function_of(&dir).map(|(address, _)| address),
        model: dir.text("model"),
        serial: dir.text("serial"),
        state: dir.text("state"),
    };
    root.numbered("sys/class/nvme", "nvme").into_iter().filter(|(_, dir)| is_local(dir)).map(drive).collect()
}

/// `struct nvme_passthru_cmd` of the kernel's `nvme_ioctl.h`.
#[repr(C)]
#[derive(Default)]
pub struct AdminCommand {
    opcode: u8,
    flags: u8,
    reserved: u16,
    namespace: u32,
    dwords_2_to_3: [u32; 2],
    metadata: u64,
    data: u64,
    metadata_length: u32,
    data_length: u32,
    dwords_10_to_15: [u32; 6],
    timeout_ms: u32,
    result: u32,
}

/// Blocks for up to the kernel's own timeout. A shorter one would make it reset a drive that is merely slow.
#[allow(unsafe_code, reason = "only an ioctl gives this page, and hosts often lack nvme-cli and smartctl")]
pub fn smart_page(device: &Path) -> io::Result<SmartPage> {
    const GET_LOG_PAGE: u8 = 0x02;
    const SMART: u32 = 0x02;
    /// Reading the page must not clear an event that another program waits for.
    const RETAIN_EVENT: u32 = 1 << 15;
    nix::ioctl_readwrite!(admin_command, b'N', 0x41, AdminCommand);

    let (device, mut page) = (File::open(device)?, [0; 512]);
    let last_dword = 512 / 4 - 1;
    let mut command = AdminCommand {
        opcode: GET_LOG_PAGE,
        namespace: u32::MAX,
        data: page.as_mut_ptr().expose_provenance() as u64,
        data_length: 512,
        dwords_10_to_15: [last_dword << 16 | RETAIN_EVENT | SMART, 0, 0, 0, 0, 0],
        ..AdminCommand::default()
    };
    // SAFETY: the kernel writes only to `command`, and to `data_length` bytes of `page`. Both outlive the call.
    match unsafe { admin_command(device.as_raw_fd(), &raw mut command) }? {
        0 => Ok(page),
        status => Err(io::Error::other(format!("NVMe status {status:#x}"))),
    }
}
