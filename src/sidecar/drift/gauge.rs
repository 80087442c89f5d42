//! The gauge of open drift, by project.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use prometheus_client::metrics::family::Family;

use crate::ledger::DriftCount;
use crate::metrics::{Gauge, Metrics};

/// Tenants name projects, so only those with the most drift get a series of their own.
const MAX_PROJECTS: usize = 100;
/// No project can have this name.
const OTHERS: &str = "(others)";

/// Only the leader has the series, so they go when it is dropped.
pub(super) struct OpenDriftGauge(Family<[(&'static str, String); 1], Gauge>);

impl OpenDriftGauge {
    pub fn new(metrics: &Metrics) -> Self {
        Self(metrics.metric("open_drift", "Open drift in this cluster, by project"))
    }

    pub fn set(&self, counts: &[DriftCount]) {
        let series = by_project(counts);
        self.0.clear();
        for (project, open) in series {
            self.0.get_or_create(&[("project", project)]).set(open);
        }
    }
}

impl Drop for OpenDriftGauge {
    fn drop(&mut self) {
        self.0.clear();
    }
}

fn by_project(counts: &[DriftCount]) -> BTreeMap<String, i64> {
    let mut sums = BTreeMap::<&str, i64>::new();
    for count in counts.iter().filter(|count| count.open > 0) {
        *sums.entry(&count.project).or_default() += count.open;
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, open)| Reverse(*open));
    let mut series = BTreeMap::new();
    for (rank, (project, open)) in sums.into_iter().enumerate() {
        // The encoder escapes nothing, and `spec.project` may hold any text.
        let is_a_name = project
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte));
        let label = if rank < MAX_PROJECTS && is_a_name {
            project
        } else {
            OTHERS
        };
        *series.entry(label.to_owned()).or_default() += open;
    }
    series
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::argocd::AppId;

    #[test]
    fn the_series_are_bounded_and_add_up() {
        let count = |project: String, open| DriftCount {
            app: AppId::new("argocd", "shop"),
            manager: None,
            project,
            open,
            version: 1,
        };
        let mut counts: Vec<_> = (1..=150).map(|number| count(format!("p{number}"), number)).collect();
        counts.push(count("a\"b".into(), 1000));
        let series = by_project(&counts);
        assert_eq!((series.len(), series["p150"]), (MAX_PROJECTS, 150));
        assert_eq!(
            series.values().sum::<i64>(),
            counts.iter().map(|count| count.open).sum::<i64>()
        );
    }
}
