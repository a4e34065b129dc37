//! The kernel log.
//!
//! Jobs choose their own process names, which the kernel prints. So a message is known only by how it
//! starts, and a job's text reaches nothing but a fault's evidence.

mod drives;
mod frame;
pub(crate) mod reader;

use sna_plan::health::{Check, Fault, KernelRule};

pub use self::frame::{KmsgRecord, message};
use crate::check::HealthCheck;
use crate::checks;

/// The rest of a longer line is dropped. The kernel's own records are shorter.
const LINE_LIMIT: usize = 8192;
/// The kernel starts these messages with a process's name, and some go on with the name of its program file.
const AFTER_A_NAME: [&str; 8] = [
    "]: segfault at ",
    "]: unhandled ",
    "]: bad frame in ",
    "] bad frame in ",
    " invoked oom-killer",
    ": page allocation failure",
    "): drop_caches",
    ") used greatest stack depth",
];

/// Finds faults in a log that arrives in pieces of any size.
pub struct Parser {
    line: Vec<u8>,
    /// The whole length of the unfinished line.
    unfinished: u64,
    checks: Vec<(Check, Box<dyn HealthCheck>)>,
    /// The site's own.
    pub rules: Vec<KernelRule>,
}

impl Default for Parser {
    fn default() -> Self {
        Self { line: Vec::new(), unfinished: 0, checks: checks::all(), rules: Vec::new() }
    }
}

impl Parser {
    /// Calls `found` with each fault, and its record if the log is in the format of `/dev/kmsg`.
    pub fn feed(&mut self, bytes: &[u8], mut found: impl FnMut(Fault, Option<KmsgRecord>)) {
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            self.line.extend_from_slice(piece.get(..LINE_LIMIT - self.line.len()).unwrap_or(piece));
            self.unfinished += piece.len() as u64;
            if !piece.ends_with(b"\n") {
                return;
            }
            let (line, _) = encoding_rs::UTF_8.decode_with_bom_removal(&self.line);
            if let Some((record, text)) = frame::message(&line) {
                let coded = self.checks.iter_mut().find_map(|(_, check)| check.kernel_fault(text));
                let ruled = || KernelRule::apply(&self.rules, text).filter(|_| !starts_with_a_name(text));
                coded.or_else(ruled).into_iter().for_each(|fault| found(fault.evidence(text), record));
            }
            self.line.clear();
            self.unfinished = 0;
        }
    }
}

/// A name has at most 15 bytes, and a process id 7 digits.
pub fn starts_with_a_name(text: &str) -> bool {
    AFTER_A_NAME.iter().any(|words| text.find(words).is_some_and(|at| at <= 15 + " (".len() + 7))
}
