//! The ways to run other than `join` under systemd. `kubelet` has the pods under a real kubelet.

mod container;
mod pods;
mod unattended;
