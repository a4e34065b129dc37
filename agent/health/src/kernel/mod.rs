//! The kernel log.
//!
//! Jobs choose their own process names, which the kernel prints. So a message is known only by how it
//! starts, and no text of a job's reaches a fault.

mod frame;
pub(crate) mod reader;

use sna_plan::health::{Check, Fault};

use crate::check::HealthCheck;
use crate::checks;

/// The rest of a longer line is dropped. The kernel's own records are shorter.
const LINE_LIMIT: usize = 8192;

/// Finds faults in a log that arrives in pieces of any size.
pub struct Parser {
    line: Vec<u8>,
    /// The whole length of the unfinished line.
    unfinished: u64,
    checks: Vec<(Check, Box<dyn HealthCheck>)>,
}

impl Default for Parser {
    fn default() -> Self {
        Self { line: Vec::new(), unfinished: 0, checks: checks::all() }
    }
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
            let (line, _) = encoding_rs::UTF_8.decode_with_bom_removal(&self.line);
            if let Some((sequence, text)) = frame::message(&line) {
                let faults = self.checks.iter_mut().filter_map(|(_, check)| check.kernel_fault(text));
                faults.for_each(|fault| found(fault, sequence));
            }
            self.line.clear();
            self.unfinished = 0;
        }
    }
}
