//! Hosts as sites really have them.

mod needs;
mod routes;
mod unit;
