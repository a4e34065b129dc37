//! Whose jobs to try, and where.

use std::collections::BTreeSet;

pub struct JobOptions {
    pub user: String,
    /// With none, one host is chosen.
    pub nodes: BTreeSet<String>,
    pub partition: Option<String>,
    pub account: Option<String>,
}
