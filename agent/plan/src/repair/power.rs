//! The controller's order to switch a host's power.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::UtcTime;

// No variant of these two has a doc comment, which would turn the schema into a `oneOf`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PowerCause {
    Hung,
    Standby,
    #[default]
    #[serde(other)]
    Repair,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum PowerStage {
    // Nothing has been sent to the BMC, so the order can still be withdrawn.
    Ordered,
    Stopping,
    Off,
    Started,
    #[default]
    #[serde(other)]
    Starting,
}

/// The controller is switching the host off and on through its BMC.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PowerOrder {
    /// Hung, Repair or Standby.
    pub cause: PowerCause,
    /// The boot that it ends. The host takes no job in that boot while the order stands.
    #[schemars(length(max = 12))]
    pub boot: String,
    /// Ordered, Stopping, Off, Starting or Started.
    pub stage: PowerStage,
    /// When that stage began.
    pub since: UtcTime,
}

impl PowerOrder {
    /// As much of a boot's id as tells it from the next.
    pub fn short_boot(boot_id: &str) -> String {
        boot_id.chars().filter(char::is_ascii_alphanumeric).take(12).collect()
    }

    pub fn ends(&self, boot_id: &str) -> bool {
        self.boot == Self::short_boot(boot_id)
    }
}
