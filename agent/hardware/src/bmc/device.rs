//! `/dev/ipmi0`. The structures are those of the kernel's `linux/ipmi.h`.

use std::ffi::{c_int, c_long, c_uint};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use nix::poll::{PollFd, PollFlags, poll};

use super::{Bmc, IpmiAnswer};

/// A little beyond the kernel's own.
const ANSWER_DEADLINE_MS: u16 = 6000;
/// The completion code with which the kernel answers for a BMC that does not.
const TIMED_OUT: u8 = 0xc3;

#[repr(C)]
struct SystemInterface {
    kind: c_int,
    channel: i16,
    lun: u8,
}

#[repr(C)]
struct IpmiMessage {
    function: u8,
    command: u8,
    length: u16,
    data: *mut u8,
}

#[repr(C)]
struct IpmiEnvelope {
    address: *mut SystemInterface,
    address_length: c_uint,
    id: c_long,
    message: IpmiMessage,
}

#[repr(C)]
struct IpmiReceipt {
    kind: c_int,
    envelope: IpmiEnvelope,
}

/// Each open file gets only the answers to its own requests. Drop it after an error, as an answer may still come.
pub struct IpmiDevice(File);

impl IpmiDevice {
    pub fn open(path: &Path) -> io::Result<Self> {
        File::open(path).map(Self)
    }
}

#[allow(unsafe_code, reason = "the device has no other interface than these two ioctls")]
impl Bmc for IpmiDevice {
    fn ask(&mut self, function: u8, lun: u8, command: u8, data: &[u8]) -> io::Result<IpmiAnswer> {
        nix::ioctl_readwrite!(receive, b'i', 11, IpmiReceipt);
        nix::ioctl_read!(send, b'i', 13, IpmiEnvelope);

        let mut address = SystemInterface { kind: 0x0c, channel: 0x0f, lun };
        let (mut request, mut answer) = (data.to_vec(), [0; 272]);
        let mut envelope = |data: &mut [u8]| IpmiEnvelope {
            address: &raw mut address,
            address_length: size_of::<SystemInterface>() as c_uint,
            id: 0,
            message: IpmiMessage { function, command, length: data.len() as u16, data: data.as_mut_ptr() },
        };
        // SAFETY: the kernel reads `address` and `request` up to the lengths given, and keeps no pointer.
        unsafe { send(self.0.as_raw_fd(), &mut envelope(&mut request)) }?;
        if poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], ANSWER_DEADLINE_MS)? == 0 {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let mut receipt = IpmiReceipt { kind: 0, envelope: envelope(&mut answer) };
        // SAFETY: the kernel writes to `receipt`, and to `address` and `answer` up to the lengths given.
        unsafe { receive(self.0.as_raw_fd(), &raw mut receipt) }?;
        match answer.get(..receipt.envelope.message.length.into()) {
            Some([0, data @ ..]) => Ok(Ok(data.to_vec())),
            Some([TIMED_OUT, ..] | []) | None => Err(io::ErrorKind::TimedOut.into()),
            Some([code, ..]) => Ok(Err(*code)),
        }
    }
}
