//! The system event log (SEL).

use std::io;
use std::time::Instant;

use sna_plan::health::SelPosition;

use super::events::{BmcCondition, condition};
use super::{Bmc, FIRST, LAST, STORAGE, declined, malformed};

const GET_INFO: u8 = 0x40;
const GET_ENTRY: u8 = 0x43;
const NOT_PRESENT: u8 = 0xcb;
/// For one reading. The next goes on from there.
const ENTRY_LIMIT: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SelEntry(pub [u8; 16]);

impl SelEntry {
    pub fn position(&self) -> SelPosition {
        let [low, high, _, a, b, c, d, ..] = self.0;
        SelPosition { id: u16::from_le_bytes([low, high]), time: u32::from_le_bytes([a, b, c, d]) }
    }

    pub fn sensor_type(&self) -> u8 {
        self.0[10]
    }

    pub fn sensor_number(&self) -> u8 {
        self.0[11]
    }

    /// `None` also for a vendor's own kind of entry, and for the end of a condition.
    pub fn condition(&self) -> Option<BmcCondition> {
        let (is_standard, is_assertion) = (self.0[2] == 0x02, self.0[12] & 0x80 == 0);
        condition(self.sensor_type(), self.0[12], self.0[13] & 0x0f).filter(|_| is_standard && is_assertion)
    }
}

/// The entry, and the id of the next. `None` if there is no such entry.
fn entry(bmc: &mut dyn Bmc, id: u16) -> io::Result<Option<(SelEntry, u16)>> {
    let [low, high] = id.to_le_bytes();
    match bmc.ask(STORAGE, 0, GET_ENTRY, &[0, 0, low, high, 0, 0xff])? {
        Ok(answer) => {
            let split =
                answer.split_first_chunk().and_then(|(next, rest)| Some((*rest.first_chunk()?, *next)));
            let (bytes, next) = split.ok_or_else(|| malformed("Get SEL Entry"))?;
            Ok(Some((SelEntry(bytes), u16::from_le_bytes(next))))
        }
        // The others are how some BMCs say that an id is out of range.
        Err(NOT_PRESENT | 0xc9 | 0xcc) => Ok(None),
        Err(code) => Err(declined("Get SEL Entry", code)),
    }
}

/// The entries after `since`, and the position of the last. Without `since`, the whole log is history.
pub fn new_entries(
    bmc: &mut dyn Bmc,
    since: Option<SelPosition>,
    deadline: Instant,
) -> io::Result<(Vec<SelEntry>, SelPosition)> {
    let last = entry(bmc, LAST)?.map(|(last, _)| last.position());
    let (Some(since), Some(last)) = (since, last) else {
        return Ok((Vec::new(), last.or(since).unwrap_or_default()));
    };
    if since == last {
        return Ok((Vec::new(), last));
    }
    // If the entry has gone, the log was cleared or has wrapped, and all of it is new.
    let known = entry(bmc, since.id)?.filter(|(known, _)| known.position() == since);
    let (mut next, mut entries) = (known.map_or(FIRST, |(_, next)| next), Vec::new());
    while next != LAST && entries.len() < ENTRY_LIMIT && Instant::now() < deadline {
        let Some((found, following)) = entry(bmc, next)? else { break };
        entries.push(found);
        next = following;
    }
    let position = entries.last().map_or(since, SelEntry::position);
    Ok((entries, position))
}

/// Whether the log has dropped an event for lack of room.
pub fn is_log_full(bmc: &mut dyn Bmc) -> io::Result<bool> {
    let info = bmc.ask(STORAGE, 0, GET_INFO, &[])?.map_err(|code| declined("Get SEL Info", code))?;
    Ok(info.get(13).ok_or_else(|| malformed("Get SEL Info"))? & 0x80 != 0)
}
