//! Why a host's power cannot be switched.

use sna_api::member::BmcStatus;
use sna_plan::one_line;

/// Each is written as it is spelt here.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum BmcReason {
    Confirmed,
    NotConfigured,
    Unreachable,
    Untrusted,
    Unauthorized,
    WrongMachine,
    BadAnswer,
    NotSwitched,
}

impl BmcReason {
    pub fn status(self, message: impl AsRef<str>) -> BmcStatus {
        let message = one_line(message.as_ref(), 400);
        BmcStatus { usable: self == Self::Confirmed, reason: self.to_string(), message }
    }
}
