//! How a Slurm call fails.

#[derive(Clone, Debug, thiserror::Error)]
pub enum SlurmError {
    /// This route leads nowhere; another may work.
    #[error("{0}")]
    NoRoute(String),
    /// Slurm rejected the JWT or slurm.key.
    #[error("Slurm rejected the credential: {0}")]
    Unauthenticated(String),
    #[error("slurmctld does not answer: {0}")]
    ControllerDown(String),
    #[error("Slurm has no such node")]
    NoSuchNode,
    #[error("Slurm has no such reservation")]
    NoSuchReservation,
    #[error("Slurm has a reservation of that name")]
    ReservationExists,
    /// This route cannot do it; another may.
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("Slurm refused: {0}")]
    Refused(String),
    #[error("Slurm's reply cannot be read: {0}")]
    Malformed(String),
}
