//! Runs the monitor on trees, logs and scripts that the tests build.
#![cfg(test)]

mod gpus;
mod hardware;
mod host;
mod kernel_log;
mod mount_events;
mod network;
mod no_verdict;
mod scripts;
mod shared_data;
mod site;
