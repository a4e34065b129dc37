//! What a host remembers of its faults, and how it may be repaired.

mod history;
mod incident;
pub mod part;
mod power;
mod settings;

pub use history::{FaultTotal, History, Quarantine};
pub use incident::{HUNG, Incident, IncidentFault, RepairAttempt, RepairStep, TEST};
pub use power::{PowerCause, PowerOrder, PowerStage};
pub use settings::RepairSettings;
