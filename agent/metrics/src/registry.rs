//! Metrics under one prefix.

use prometheus::core::Collector;
use prometheus::{Histogram, HistogramOpts, IntCounterVec, IntGaugeVec, Opts, Result, TextEncoder};

#[derive(Clone)]
pub struct Registry {
    prefix: &'static str,
    registry: prometheus::Registry,
}

impl Registry {
    pub fn new(prefix: &'static str) -> Self {
        Self { prefix, registry: prometheus::Registry::new() }
    }

    fn options(&self, name: &str, help: &str) -> Opts {
        Opts::new(name, help).namespace(self.prefix)
    }

    fn add<M: Collector + Clone + 'static>(&self, metric: M) -> Result<M> {
        self.registry.register(Box::new(metric.clone())).map(|()| metric)
    }

    pub fn gauge<const N: usize>(&self, name: &str, help: &str, labels: [&str; N]) -> Result<IntGaugeVec> {
        self.add(IntGaugeVec::new(self.options(name, help), &labels)?)
    }

    /// A gauge without labels.
    pub fn value(&self, name: &str, help: &str, value: i64) -> Result<()> {
        self.gauge(name, help, []).map(|gauge| gauge.with_label_values::<&str>(&[]).set(value))
    }

    pub fn build_info(&self, version: &str) -> Result<()> {
        self.gauge("build_info", "Always 1.", ["version"])
            .map(|gauge| gauge.with_label_values(&[version]).set(1))
    }

    pub fn counter<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
    ) -> Result<IntCounterVec> {
        self.add(IntCounterVec::new(self.options(name, help), &labels)?)
    }

    /// For seconds, from 5 ms to 10 s.
    pub fn histogram(&self, name: &str, help: &str) -> Result<Histogram> {
        self.add(Histogram::with_opts(HistogramOpts::from(self.options(name, help)))?)
    }

    pub fn text(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    /// A Markdown row for each metric: its name without the prefix, its labels and its help.
    pub fn reference(&self) -> String {
        let row = |family: prometheus::proto::MetricFamily| {
            let first = family.get_metric().iter().take(1);
            let labels: Vec<_> =
                first.flat_map(|metric| metric.get_label()).map(|label| label.name()).collect();
            let name = family.name().strip_prefix(self.prefix).unwrap_or_default().trim_start_matches('_');
            format!("| `{name}` | {} | {} |\n", labels.join(", "), family.help())
        };
        self.registry.gather().into_iter().map(row).collect()
    }
}
