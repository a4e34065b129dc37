//! Network adapters' firmware, cables and temperature. The rules for the kernel log find all of it.

use crate::check::HealthCheck;

#[derive(Default)]
pub struct NicCheck;

impl HealthCheck for NicCheck {}
