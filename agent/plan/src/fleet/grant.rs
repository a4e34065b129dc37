//! Planned work, and the permission to do it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A reason to take a host out of service. The order is the priority.
// No variant has a doc comment, which would turn the schema into a `oneOf`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Work {
    // No agent asks for it, but stored pools and members may hold it.
    SiteCheck,
    Record,
    Reboot,
    Restart,
    #[serde(other)]
    #[schemars(skip)]
    Other,
}

impl Work {
    pub fn waits_for_jobs(self) -> bool {
        matches!(self, Self::Record | Self::Reboot)
    }
}

/// Leave for one host to be out of service.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Grant {
    /// Never used twice, so that no step is.
    #[schemars(length(max = 32))]
    pub id: String,
    /// What the host may do: Record, Reboot or Restart.
    #[schemars(length(max = 8))]
    pub work: Vec<Work>,
}
