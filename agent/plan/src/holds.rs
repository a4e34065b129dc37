//! Holds, and the Slurm reason that they add up to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Begins the agent's notices to jobs, and the reason that a record is created with.
pub const REASON_PREFIX: &str = "slurm-node-agent: ";
/// Ends the reason for a set of holds, since `sinfo -R` shows only the first 20 characters.
const REASON_MARK: &str = " [slurm-node-agent]";
/// Begins the name of a HostMaintenance's hold. The object's name follows.
pub const MAINTENANCE_PREFIX: &str = "maintenance/";
/// The reason that every record is created with.
pub const BIRTH_REASON: &str = "slurm-node-agent: joining";
/// The controller's key in `spec.drain` for a cordoned Kubernetes Node.
pub const CORDON: &str = "cordon";
/// The hold of a node that waits for tests, or runs them.
pub(crate) const TESTING: &str = "testing";
/// The hold of a node whose checks are running.
pub(crate) const CHECKING: &str = "checking";
const MAX_REASON_CHARS: usize = 400;

/// One cause for keeping the node drained.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    /// Where the hold comes from.
    pub source: HoldSource,
    /// The requester, or the name of the check.
    pub name: String,
    /// Why the node is held.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HoldSource {
    Spec,
    Host,
    Health,
    #[serde(other)]
    Agent,
}

impl Hold {
    pub fn new(source: HoldSource, name: &str, reason: &str) -> Self {
        Self { source, name: one_line(name, 63), reason: one_line(reason, MAX_REASON_CHARS) }
    }

    pub fn is_for_tests(&self) -> bool {
        self.source == HoldSource::Agent && self.name == TESTING
    }

    pub fn is_for_checks(&self) -> bool {
        self.source == HoldSource::Agent && self.name == CHECKING
    }

    /// The HostMaintenance that it is for.
    pub fn maintenance(&self) -> Option<&str> {
        self.name.strip_prefix(MAINTENANCE_PREFIX).filter(|_| self.source == HoldSource::Spec)
    }

    /// As short as it can be before the cause.
    fn in_brief(&self) -> String {
        let of_script = self.reason.strip_prefix("script ").filter(|_| self.source == HoldSource::Health);
        of_script.map_or_else(|| self.to_string(), |said| said.replacen(" failed: ", ": ", 1))
    }

    /// The hold, with how a person lifts it from `node`.
    pub fn with_remedy(&self, node: &str) -> String {
        let requester = match self.name.as_str() {
            "admin" => String::new(),
            name => format!(" --requester {name}"),
        };
        match self.source {
            HoldSource::Spec if self.name == CORDON => format!("{self} (lift with `kubectl uncordon`)"),
            HoldSource::Spec if let Some(name) = self.maintenance() => {
                format!("{self} (end it early with `slurm-node-agent maintenance cancel {name}`)")
            }
            HoldSource::Spec => format!("{self} (lift with `slurm-node-agent resume {node}{requester}`)"),
            HoldSource::Host => {
                format!("{self} (lift with `slurm-node-agent resume {node}{requester} --on-host`)")
            }
            // A finding's reason ends with its next step.
            HoldSource::Health | HoldSource::Agent => self.to_string(),
        }
    }
}

impl std::fmt::Display for Hold {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let place = if self.source == HoldSource::Host { "@host" } else { "" };
        match self.reason.as_str() {
            "" => write!(f, "{}{place}", self.name),
            reason => write!(f, "{}{place}: {reason}", self.name),
        }
    }
}

/// The Slurm reason for a set of holds.
pub fn drain_reason(holds: &[Hold]) -> String {
    let holds: Vec<String> = holds.iter().map(Hold::in_brief).collect();
    one_line(&holds.join("; "), MAX_REASON_CHARS - REASON_MARK.len()) + REASON_MARK
}

/// Whether a node's reason is the agent's. Slurm appends its own remarks after a colon.
pub fn is_own_reason(reason: &str) -> bool {
    let appended = reason.rsplit_once(REASON_MARK).map(|(_, rest)| rest);
    reason.starts_with(REASON_PREFIX)
        || appended.is_some_and(|rest| rest.is_empty() || rest.starts_with(" : "))
}

/// Makes outside text safe for a reason, a log or a terminal: one line of at most `max_chars`.
pub fn one_line(text: &str, max_chars: usize) -> String {
    let is_gap = |c: char| {
        c.is_control() || c.is_whitespace() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let line = text.split(is_gap).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
    if line.chars().count() <= max_chars {
        return line;
    }
    line.chars().take(max_chars.saturating_sub(3)).chain("...".chars()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_comes_first_and_the_mark_survives() {
        let script = Hold::new(HoldSource::Health, "script", "script fans failed: pump dry");
        assert_eq!(drain_reason(&[script]), "fans: pump dry [slurm-node-agent]");
        let long = drain_reason(&vec![Hold::new(HoldSource::Spec, "admin", &"é".repeat(256)); 3]);
        for own in [&long, &format!("{long} : Not responding"), BIRTH_REASON, "slurm-node-agent: admin: fan"]
        {
            assert!(is_own_reason(own), "{own}");
        }
        for foreign in ["", "fan", &format!("{long}, RMA 12"), "see slurm-node-agent: status"] {
            assert!(!is_own_reason(foreign), "{foreign}");
        }
    }

    #[test]
    fn a_reason_names_every_hold() {
        let holds = [
            Hold::new(HoldSource::Spec, "admin", "replace DIMM"),
            Hold::new(HoldSource::Host, "admin", "fan \"3\" at 100% $HOME é"),
            Hold::new(HoldSource::Agent, "leaving", ""),
        ];
        assert_eq!(
            drain_reason(&holds),
            "admin: replace DIMM; admin@host: fan \"3\" at 100% $HOME é; leaving [slurm-node-agent]"
        );
    }

    #[test]
    fn outside_text_becomes_one_bounded_line() {
        assert_eq!(one_line(" a\r\n\x1b[2Jb\u{202e}c\0", 80), "a [2Jb c");
        assert_eq!(one_line(&"é".repeat(50), 10), "ééééééé...");
    }
}
