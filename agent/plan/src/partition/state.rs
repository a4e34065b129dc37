//! A partition's state.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether a partition accepts new jobs, and whether it starts queued ones.
// No variant has a doc comment, which would turn the schema into a `oneOf`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PartitionState {
    #[default]
    Up,
    Down,
    Drain,
    Inactive,
}

impl PartitionState {
    pub fn accepts(self) -> bool {
        matches!(self, Self::Up | Self::Down)
    }

    pub fn starts(self) -> bool {
        matches!(self, Self::Up | Self::Drain)
    }

    fn of(accepts: bool, starts: bool) -> Self {
        match (accepts, starts) {
            (true, true) => Self::Up,
            (true, false) => Self::Down,
            (false, true) => Self::Drain,
            (false, false) => Self::Inactive,
        }
    }

    /// Does what both do.
    pub fn and(self, other: Self) -> Self {
        Self::of(self.accepts() && other.accepts(), self.starts() && other.starts())
    }

    /// Does what either does.
    pub(super) fn or(self, other: Self) -> Self {
        Self::of(self.accepts() || other.accepts(), self.starts() || other.starts())
    }

    pub(super) fn opposite(self) -> Self {
        Self::of(!self.accepts(), !self.starts())
    }

    pub fn word(self) -> String {
        format!("{self:?}").to_ascii_uppercase()
    }
}
