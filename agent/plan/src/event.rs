//! Something that people should hear of. It goes to the log and becomes a Kubernetes Event.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub warning: bool,
    pub reason: &'static str,
    pub text: String,
    /// It is worth no write to Kubernetes.
    pub is_only_logged: bool,
    /// How long its write is held back. It keeps the time at which it happened.
    pub delay: Duration,
}

impl Event {
    pub fn normal(reason: &'static str, text: impl Into<String>) -> Self {
        Self { warning: false, reason, text: text.into(), is_only_logged: false, delay: Duration::ZERO }
    }

    pub fn warning(reason: &'static str, text: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, text) }
    }

    pub fn only_logged(self) -> Self {
        Self { is_only_logged: true, ..self }
    }
}
