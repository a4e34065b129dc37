//! Login hosts.
