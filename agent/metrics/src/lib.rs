//! What the agent and the controller serve over HTTP: `/healthz`, `/readyz` and `/metrics`.

mod listen;
mod registry;
mod server;

pub use listen::{Listen, ListenError};
pub use registry::Registry;
pub use server::{ProbeResponse, Route, serve};
