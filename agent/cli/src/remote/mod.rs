//! What needs the host itself, asked through Kubernetes. `commands` asks, and `answers` runs on the host.

pub mod answers;
pub mod commands;
