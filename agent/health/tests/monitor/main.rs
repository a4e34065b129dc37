//! Runs the monitor on trees, logs and scripts that the tests build.
#![cfg(test)]

mod amd;
mod bmc;
mod devices;
mod file_systems;
mod gpu_readings;
mod gpus;
mod hardware;
mod host;
mod kernel_log;
mod kernel_rules;
mod mount_events;
mod network;
mod no_verdict;
mod pcie;
mod processors;
mod scripts;
mod shared_data;
mod shared_data_health;
mod site;
mod storage;
