//! The baseboard management controller, through the kernel's IPMI device.
//!
//! `ipmi-rs` carries the messages. Its record parsers are not used: in 0.6 they panic on some malformed
//! records, which would end the agent, and only a few fields are needed here.

mod events;
mod log;
mod sensors;

use std::io;
use std::path::Path;
use std::time::Duration;

use ipmi_rs::connection::{IpmiConnection, LogicalUnit, Message, Request, RequestTargetAddress};

pub use self::events::{BmcCondition, sensor_kind};
pub use self::log::{SelEntry, is_log_full, new_entries};
pub use self::sensors::{Sensor, SensorList};

const ANSWER_DEADLINE: Duration = Duration::from_secs(5);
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

pub fn open(device: &Path) -> io::Result<Box<dyn Bmc>> {
    Ok(Box::new(ipmi_rs::File::new(device, ANSWER_DEADLINE)?))
}

impl Bmc for ipmi_rs::File {
    fn ask(&mut self, function: u8, lun: u8, command: u8, data: &[u8]) -> io::Result<IpmiAnswer> {
        let target = RequestTargetAddress::Bmc(LogicalUnit::from_low_bits(lun));
        let response =
            self.send_recv(&mut Request::new(Message::new_raw(function, command, data.to_vec()), target))?;
        match response.cc() {
            0 => Ok(Ok(response.data().to_vec())),
            // The kernel answers so for a BMC that does not.
            0xc3 => Err(io::ErrorKind::TimedOut.into()),
            code => Ok(Err(code)),
        }
    }
}

fn declined(what: &str, code: u8) -> io::Error {
    io::Error::other(format!("{what} failed with completion code {code:#04x}"))
}

fn malformed(what: &str) -> io::Error {
    io::Error::other(format!("the answer to {what} is malformed"))
}
