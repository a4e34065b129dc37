//! The host itself: its files, users, network and systemd.

pub mod changes;
pub mod etc_hosts;
pub mod hardware;
pub mod hooks;
pub mod installed;
pub mod machine;
pub mod network;
pub mod programs;
pub mod runner;
pub mod slurmd_files;
pub mod steps;
pub mod systemd;
pub mod user;
pub mod windows;
