//! The metrics that reconcilers count.

use std::time::Duration;

use prometheus::{Histogram, IntCounterVec};
use sna_metrics::Registry;

pub const PREFIX: &str = "slurm_node_agent_controller";

/// What is counted as it happens. The rest is read from the caches at each scrape.
pub struct ControllerMetrics {
    pub counted: Registry,
    joins: IntCounterVec,
    reconciles: IntCounterVec,
    reconcile_seconds: Histogram,
    slurm_read_seconds: Histogram,
}

impl ControllerMetrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new(PREFIX);
        let by_result = |name, help, results: [&str; 2]| {
            let counter = registry.counter(name, help, ["result"])?;
            // A series that begins at its first event would hide that event from `increase`.
            results.iter().for_each(|result| counter.with_label_values(&[result]).reset());
            prometheus::Result::Ok(counter)
        };
        let seconds = |name, help| registry.histogram(name, help);
        Ok(Self {
            joins: by_result(
                "joins_total",
                "Join requests that were granted or refused.",
                ["granted", "refused"],
            )?,
            reconciles: by_result(
                "reconciles_total",
                "Reconciles of members, ok or error.",
                ["ok", "error"],
            )?,
            reconcile_seconds: seconds("reconcile_seconds", "How long a member's reconcile takes.")?,
            slurm_read_seconds: seconds("slurm_read_seconds", "How long the bulk read of Slurm takes.")?,
            counted: registry,
        })
    }

    pub fn answered_join(&self, granted: bool) {
        self.joins.with_label_values(&[if granted { "granted" } else { "refused" }]).inc();
    }

    pub fn reconciled(&self, took: Duration, ok: bool) {
        self.reconciles.with_label_values(&[if ok { "ok" } else { "error" }]).inc();
        self.reconcile_seconds.observe(took.as_secs_f64());
    }

    pub fn slurm_read(&self, took: Duration) {
        self.slurm_read_seconds.observe(took.as_secs_f64());
    }
}
