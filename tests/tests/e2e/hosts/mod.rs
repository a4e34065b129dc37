//! Hosts as sites really have them.
