//! What a command on the host can ask the agent for.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HostCommand {
    Drain { requester: String, reason: String },
    Resume { requester: String },
    Leave(Leave),
    CancelLeave,
    AcceptHardware,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Leave {
    /// Wait for jobs and reservations.
    Graceful,
    /// Kill what runs, and finish even if Slurm cannot be reached.
    Force,
    /// Undo a failed join. A record that was there before it stays.
    BackOut { keep_record: bool },
}
