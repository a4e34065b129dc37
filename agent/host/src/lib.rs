//! The host itself: its files, settings, saved state, users, network, systemd and slurmd.

pub mod burn_in;
pub mod changes;
pub mod checks;
pub mod child;
pub mod control;
pub mod desired;
pub mod effective;
pub mod etc_hosts;
pub mod files;
pub mod gpu_reset;
mod gres;
pub mod hardware;
pub mod hooks;
pub mod last_words;
pub mod logs;
pub mod machine;
pub mod mailbox;
pub mod needs;
pub mod network;
pub mod paths;
pub mod pool_config;
pub mod processes;
pub mod programs;
pub mod runner;
#[cfg(test)]
mod samples;
pub mod settings;
pub mod site_options;
pub mod site_unit;
pub mod slurmd_files;
pub mod state;
pub mod steps;
pub mod systemd;
pub mod unit_problems;
pub mod user;
pub mod windows;
