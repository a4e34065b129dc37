//! NVMe drives and a BMC that answer as the specifications say.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, RwLock};

use sna_hardware::bmc::{Bmc, IpmiAnswer};
use sna_hardware::nvme::SmartPage;
use sna_health::Devices;

#[derive(Clone, Default)]
pub struct StandInDevices {
    state: Arc<Mutex<DeviceState>>,
    /// While it is locked for writing, every device hangs.
    pub gate: Arc<RwLock<()>>,
}

#[derive(Default)]
pub struct DeviceState {
    pub smart: BTreeMap<String, SmartPage>,
    pub has_bmc: bool,
    pub log: Vec<[u8; 16]>,
    pub has_overflowed: bool,
    /// Each one's record and reading. Its number is its place.
    pub sensors: Vec<(Vec<u8>, u16)>,
    clock: u8,
}

impl DeviceState {
    pub fn set_smart(&mut self, drive: &str, warning: u8, used: u8, media_errors: u8) {
        let mut page = [0; 512];
        (page[0], page[5], page[160]) = (warning, used, media_errors);
        self.smart.insert(drive.into(), page);
    }

    pub fn add_event(&mut self, sensor_type: u8, sensor: u8, event_type: u8, offset: u8) {
        self.clock += 1;
        let id = self.log.len() as u8 + 1;
        self.log.push([
            id,
            0,
            2,
            self.clock,
            0,
            0,
            0,
            0x20,
            0,
            4,
            sensor_type,
            sensor,
            event_type,
            offset,
            0xff,
            0xff,
        ]);
    }

    /// A full record for a threshold, and a compact one for the others.
    pub fn add_sensor(&mut self, name: &str, sensor_type: u8, event_type: u8, states: u16) {
        let (kind, length) = if event_type == 1 { (1, 47) } else { (2, 31) };
        let mut record = vec![0; length];
        (record[3], record[5], record[7]) = (kind, 0x20, self.sensors.len() as u8);
        (record[12], record[13], record[18], record[19]) = (sensor_type, event_type, 0xff, 0x7f);
        record.push(0xc0 | name.len() as u8);
        record.extend(name.bytes());
        record[4] = record.len() as u8 - 5;
        self.sensors.push((record, states));
    }
}

impl StandInDevices {
    pub fn state(&self) -> MutexGuard<'_, DeviceState> {
        self.state.lock().unwrap()
    }
}

impl Devices for StandInDevices {
    fn smart_page(&self, drive: &str) -> io::Result<SmartPage> {
        drop(self.gate.read());
        self.state().smart.get(drive).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn bmc(&self) -> io::Result<Box<dyn Bmc>> {
        drop(self.gate.read());
        if self.state().has_bmc { Ok(Box::new(self.clone())) } else { Err(io::ErrorKind::NotFound.into()) }
    }
}

impl Bmc for StandInDevices {
    fn ask(&mut self, function: u8, _: u8, command: u8, data: &[u8]) -> io::Result<IpmiAnswer> {
        let state = self.state();
        let with_next = |next: usize, is_last: bool, bytes: &[u8]| {
            [&if is_last { [0xff; 2] } else { (next as u16).to_le_bytes() }, bytes].concat()
        };
        let answer = match (function, command, data) {
            (0x0a, 0x40, []) => Some([&[0; 13][..], &[u8::from(state.has_overflowed) << 7]].concat()),
            (0x0a, 0x43, [_, _, id, high, 0, 0xff]) => {
                let id = if *high == 0xff { state.log.len() } else { usize::from(*id) }.max(1);
                state.log.get(id - 1).map(|entry| with_next(id + 1, id == state.log.len(), entry))
            }
            (0x0a, 0x22, []) => Some(vec![7, 0]),
            (0x0a, 0x23, [7, 0, id, 0, offset, count @ ..=16]) => {
                let [id, offset, count] = [*id, *offset, *count].map(usize::from);
                let piece = state.sensors.get(id).map(|(record, _)| &record[offset..offset + count]);
                piece.map(|piece| with_next(id + 1, id + 1 == state.sensors.len(), piece))
            }
            (0x04, 0x2d, [number]) => state
                .sensors
                .get(usize::from(*number))
                .map(|(_, states)| [[0, 0xc0], states.to_le_bytes()].concat()),
            _ => panic!("the BMC was sent {function:#x} {command:#x} {data:x?}"),
        };
        Ok(answer.ok_or(0xcb))
    }
}
