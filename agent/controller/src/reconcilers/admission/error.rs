//! Why a JoinRequest is not granted.

use sna_api::client::KubeError;

pub enum JoinError {
    /// The cause and the fix, for the person at the host.
    Refused(String),
    Failed(anyhow::Error),
}

impl From<KubeError> for JoinError {
    fn from(error: KubeError) -> Self {
        Self::Failed(error.into())
    }
}

pub fn refuse<T>(message: impl Into<String>) -> Result<T, JoinError> {
    Err(JoinError::Refused(message.into()))
}
