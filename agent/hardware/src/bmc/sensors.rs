//! The BMC's list of sensors (its SDR repository), and their states.

use std::io;
use std::time::Instant;

use super::events::{BmcCondition, THRESHOLD, condition};
use super::{Bmc, FIRST, LAST, SENSOR, STORAGE, declined, malformed};

const RESERVE: u8 = 0x22;
const GET_RECORD: u8 = 0x23;
const GET_READING: u8 = 0x2d;
const RESERVATION_LOST: u8 = 0xc5;
const BMC_ADDRESS: u8 = 0x20;
/// Many BMCs cannot send a whole record at once.
const PIECE: usize = 16;
const HEADER: usize = 5;
const RECORD_LIMIT: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sensor {
    pub name: String,
    pub number: u8,
    pub sensor_type: u8,
    event_type: u8,
    lun: u8,
    /// The states or thresholds that its readings tell.
    mask: u16,
}

/// A slow BMC takes a minute to list its sensors, so the list is read over several turns.
#[derive(Clone, Debug, Default)]
pub struct SensorList {
    pub sensors: Vec<Sensor>,
    next: u16,
    records: usize,
}

impl SensorList {
    pub fn is_complete(&self) -> bool {
        self.next == LAST || self.records >= RECORD_LIMIT
    }

    pub fn read_on(&mut self, bmc: &mut dyn Bmc, deadline: Instant) -> io::Result<()> {
        if self.is_complete() {
            return Ok(());
        }
        let reservation = match bmc.ask(STORAGE, 0, RESERVE, &[])? {
            Ok(answer) => *answer.first_chunk().ok_or_else(|| malformed("Reserve SDR Repository"))?,
            // Reservations are optional.
            Err(_) => [0, 0],
        };
        while !self.is_complete() && Instant::now() < deadline {
            match record(bmc, reservation, self.next)? {
                Ok((record, next)) => {
                    self.sensors.extend(Sensor::parse(&record).filter(|new| !self.sensors.contains(new)));
                    (self.next, self.records) = (next, self.records + 1);
                }
                // Another program is reading the list.
                Err(RESERVATION_LOST) => break,
                // It has no sensors.
                Err(0xc1 | 0xcb) if self.next == FIRST => self.next = LAST,
                Err(code) => {
                    *self = Self::default();
                    return Err(declined("Get SDR", code));
                }
            }
        }
        Ok(())
    }
}

/// As much of the record as a sensor's takes, and the id of the next.
fn record(bmc: &mut dyn Bmc, [low, high]: [u8; 2], id: u16) -> io::Result<Result<(Vec<u8>, u16), u8>> {
    let ([id_low, id_high], mut record) = (id.to_le_bytes(), Vec::new());
    let (mut length, mut next) = (HEADER, LAST);
    while record.len() < length {
        let count = (length - record.len()).min(PIECE);
        let request = [low, high, id_low, id_high, record.len() as u8, count as u8];
        let answer = match bmc.ask(STORAGE, 0, GET_RECORD, &request)? {
            Ok(answer) => answer,
            Err(code) => return Ok(Err(code)),
        };
        let piece = answer.split_first_chunk().and_then(|(next, piece)| Some((*next, piece.get(..count)?)));
        let (following, piece) = piece.ok_or_else(|| malformed("Get SDR"))?;
        record.extend_from_slice(piece);
        next = u16::from_le_bytes(following);
        if let [_, _, _, 1 | 2, body] = record[..] {
            length = (HEADER + usize::from(body)).min(64);
        }
    }
    Ok(Ok((record, next)))
}

impl Sensor {
    /// From a full or a compact record. Another controller's sensors would take bridging.
    fn parse(record: &[u8]) -> Option<Self> {
        let fixed: &[u8; 20] = record.first_chunk()?;
        let (length, name) = record.get(if fixed[3] == 1 { 47.. } else { 31.. })?.split_first()?;
        let name = name.get(..usize::from(length & 0x1f)).unwrap_or(name);
        (fixed[5] == BMC_ADDRESS).then(|| Self {
            name: sna_plan::one_line(&String::from_utf8_lossy(name), 32),
            number: fixed[7],
            sensor_type: fixed[12],
            event_type: fixed[13],
            lun: fixed[6] & 0x03,
            mask: if fixed[13] == THRESHOLD {
                u16::from(fixed[15] >> 4 & 0x07 | fixed[17] >> 1 & 0x38 | fixed[18] & 0x3f)
            } else {
                u16::from_le_bytes([fixed[18], fixed[19]])
            },
        })
    }

    /// Processors and memory report events, whose states linger long after them.
    pub fn is_about_power_or_cooling(&self) -> bool {
        matches!(self.sensor_type, 0x01..=0x04 | 0x08..=0x0a)
    }

    /// What is wrong now, with the BMC's answer. A sensor whose part is absent has no reading.
    pub fn condition(&self, bmc: &mut dyn Bmc) -> io::Result<Option<(BmcCondition, Vec<u8>)>> {
        let Ok(answer) = bmc.ask(SENSOR, self.lun, GET_READING, &[self.number])? else { return Ok(None) };
        let [_, flags, low, ref high @ ..] = answer[..] else { return Ok(None) };
        let is_current = flags & 0x60 == 0x40;
        let states = u16::from_le_bytes([low, high.first().copied().unwrap_or(0)]) & self.mask;
        let offset = |bit: u8| match (self.event_type, bit) {
            // The lower and the upper thresholds, as the events of crossing them.
            (THRESHOLD, 0..=2) => 2 * bit,
            (THRESHOLD, _) => 2 * bit + 1,
            _ => bit,
        };
        let mut set = (0..15).filter(|bit| is_current && states >> bit & 1 == 1);
        Ok(set
            .find_map(|bit| condition(self.sensor_type, self.event_type, offset(bit)))
            .map(|found| (found, answer)))
    }
}
