//! The daemon on a host, in a container and in a pod.
//!
//! Its loop, in `serve`, decides nothing and waits for nothing slow. `sources` keep the newest of every input and
//! wake the loop, and `updates` take each change in. `observe` lays the inputs side by side for
//! [`sna_plan::node::step`]. `execute` starts the step's `actions`, each as a future of its own, whose end wakes
//! the loop in turn. `saver` writes the state on a thread, and `kube_sync` follows Kubernetes.
//!
//! A login host has no node, and so a small loop of its own, in `login`.

mod actions;
mod answers;
mod container;
mod daemon;
mod execute;
mod heap;
mod kube_sync;
mod leave;
mod login;
mod observe;
pub mod pod;
mod publish;
mod retry;
pub mod run;
mod saver;
mod serve;
mod signals;
mod sources;
mod status_server;
mod unwatched;
mod updates;

pub use container::SUPERVISED_FLAG;
pub use heap::use_one_arena;
pub use signals::stop_signal;
pub use status_server::reference as metrics_reference;
