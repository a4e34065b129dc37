//! The baseboard management controller, through the kernel's IPMI device.
//!
//! Not through `ipmi-rs`: its 0.6 panics on some malformed records, which would end the agent, and has no
//! licence file for the packages to carry.

mod device;
mod events;
mod log;
mod sensors;

use std::io;

pub use self::device::IpmiDevice;
pub use self::events::{BmcCondition, sensor_kind};
pub use self::log::{SelEntry, is_log_full, new_entries};
pub use self::sensors::{Sensor, SensorList};

const SENSOR: u8 = 0x04;
const STORAGE: u8 = 0x0a;
/// As a record's id, these stand for the first and the last record.
const FIRST: u16 = 0;
const LAST: u16 = 0xffff;

/// The data of an answer, or the completion code with which the BMC declined.
pub type IpmiAnswer = Result<Vec<u8>, u8>;

pub trait Bmc {
    fn ask(&mut self, function: u8, lun: u8, command: u8, data: &[u8]) -> io::Result<IpmiAnswer>;
}

fn declined(what: &str, code: u8) -> io::Error {
    io::Error::other(format!("{what} failed with completion code {code:#04x}"))
}

fn malformed(what: &str) -> io::Error {
    io::Error::other(format!("the answer to {what} is malformed"))
}
