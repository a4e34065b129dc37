//! NVIDIA's management library.
//!
//! A call into a sick driver may never return, and a process that has loaded NVML blocks GPU resets.
//! So only a short-lived child calls [`read`], and the agent runs that child with [`query`].

mod child;
mod library;
mod report;
pub mod smi;

pub use self::child::{DEADLINE, query};
pub use self::library::read;
pub use self::report::*;
