//! The kernel's mount table, and its changes.

pub mod changes;
pub mod table;
