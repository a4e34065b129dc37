//! The kernel log.
//!
//! Jobs choose their own process names, which the kernel prints. So a message is known only by how it
//! starts, and no text of a job's reaches a fault.

mod frame;
mod messages;
pub(crate) mod reader;
mod xid;

use sna_plan::health::Fault;

use self::messages::Messages;
pub(crate) use self::messages::{memory_controller_fault, off_the_bus};

/// The rest of a longer line is dropped. The kernel's own records are shorter.
const LINE_LIMIT: usize = 8192;

/// Finds faults in a log that arrives in pieces of any size.
#[derive(Debug, Default)]
pub struct Parser {
    line: Vec<u8>,
    /// The whole length of the unfinished line.
    unfinished: u64,
    messages: Messages,
}

impl Parser {
    /// Calls `found` with each fault, and the sequence number of its record if it has one.
    pub fn feed(&mut self, bytes: &[u8], mut found: impl FnMut(Fault, Option<u64>)) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece.get(..LINE_LIMIT - self.line.len()).unwrap_or(piece));
            self.unfinished += piece.len() as u64;
            if !piece.ends_with(b"\n") {
                return;
            }
            let line = String::from_utf8_lossy(&self.line);
            if let Some((sequence, text)) = frame::message(&line)
                && let Some(fault) = self.messages.fault(text)
            {
                found(fault, sequence);
            }
            self.line.clear();
            self.unfinished = 0;
        }
    }
}
