//! How Slurm's JSON writes a number.

use serde::Deserialize;
use sna_plan::partition::Value;

/// Slurm's number that may be unset or infinite.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Number {
    set: bool,
    infinite: bool,
    number: i64,
}

impl Number {
    /// The value, unless it is unset, infinite or zero.
    pub fn get(self) -> Option<u64> {
        u64::try_from(self.number).ok().filter(|number| self.set && !self.infinite && *number > 0)
    }

    pub(crate) fn value(self) -> Value {
        match u64::try_from(self.number) {
            _ if self.infinite => Value::Unlimited,
            Ok(number) if self.set => Value::Count(number),
            _ => Value::Unset,
        }
    }
}
