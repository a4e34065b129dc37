//! Decisions about a whole pool: which hosts may be disrupted now, and which stand by.

mod budget;
mod standby;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::budget::{Allotment, Allowance, Gate, allot};
pub use self::standby::{Shift, shift};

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

/// One member, as these decisions see it.
#[derive(Clone, Debug, Default)]
pub struct Host {
    pub name: String,
    pub wants: Vec<Work>,
    /// What its grant allows, if it has one.
    pub granted: Option<Vec<Work>>,
    /// Slurm shows it open and answering.
    pub open: bool,
    /// Slurm shows it without jobs.
    pub idle: bool,
    /// Something other than standby or a rollout keeps it from taking jobs.
    pub unfit: bool,
    /// Its agent is there to act on an order.
    pub listens: bool,
    /// `None` for a host that cannot stand by.
    pub standby: Option<bool>,
}

impl Host {
    pub fn stands_by(&self) -> bool {
        self.standby == Some(true)
    }

    pub fn is_in_rollout(&self) -> bool {
        self.granted.is_some()
    }

    /// It should serve, and does not or soon will not.
    pub fn is_unavailable(&self) -> bool {
        self.granted.is_some() || !self.open && !self.stands_by()
    }
}
