//! Prometheus metrics. `docs/metrics.md` lists them all.
//!
//! 1. Each feature asks [`Metrics`] for its own by name, beside the code that moves them.
//! 2. The first call registers a metric, and later calls get the same one.
//! 3. [`Metrics::encode`] writes them all for `/metrics`.
//!
//! The mistake to avoid is a label whose value comes from a request, since every new value is a series for ever.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use prometheus_client::registry::{Metric, Registry};

pub use prometheus_client::metrics::counter::Counter;
pub use prometheus_client::metrics::gauge::Gauge;
pub use prometheus_client::metrics::histogram::Histogram;

/// Label values are `'static`, so no request can add a series.
pub type Labelled<M, const N: usize> = prometheus_client::metrics::family::Family<[(&'static str, &'static str); N], M>;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone)]
pub struct Metrics(Arc<Mutex<Registered>>);

struct Registered {
    registry: Registry,
    by_name: HashMap<&'static str, Box<dyn Any + Send>>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Registered {
            registry: Registry::with_prefix("driftgate"),
            by_name: HashMap::new(),
        })))
    }
}

impl Metrics {
    /// The metric `driftgate_NAME`, with `_total` added for a counter. A loop that starts again gets the same one.
    pub fn metric<M: Metric + Clone + Default>(&self, name: &'static str, help: &str) -> M {
        self.register(name, help, M::default())
    }

    /// Like [`Self::metric`], for one that has no default, such as a histogram.
    pub fn register<M: Metric + Clone>(&self, name: &'static str, help: &str, metric: M) -> M {
        let mut registered = self.0.lock();
        if let Some(known) = registered.by_name.get(name).and_then(|known| known.downcast_ref::<M>()) {
            return known.clone();
        }
        registered.registry.register(name, help, metric.clone());
        registered.by_name.insert(name, Box::new(metric.clone()));
        metric
    }

    pub fn encode(&self) -> String {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.0.lock().registry);
        text
    }
}

/// A count or a size as a gauge's value.
pub fn gauge_value(value: usize) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asking_twice_gives_one_metric() {
        let metrics = Metrics::default();
        for _ in 0..2 {
            metrics
                .metric::<Labelled<Counter, 1>>("things", "Things")
                .get_or_create(&[("size", "big")])
                .inc();
        }
        let text = metrics.encode();
        let series: Vec<_> = text.lines().filter(|line| !line.starts_with('#')).collect();
        assert_eq!(series, [r#"driftgate_things_total{size="big"} 2"#]);
    }
}
