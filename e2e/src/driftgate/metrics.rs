//! Reading Prometheus' text format.

/// One scrape.
#[derive(Debug)]
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// The sum of the series named `name` that carry all of `labels`; zero if there is none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let sample = |line: &str| {
            let (series, value) = line.rsplit_once(' ')?;
            let (series_name, pairs) = series.split_once('{').unwrap_or((series, ""));
            let pairs = format!(",{pairs}");
            let has = |(label, wanted): &(&str, &str)| pairs.contains(&format!(",{label}=\"{wanted}\""));
            value
                .parse::<f64>()
                .ok()
                .filter(|_| series_name == name && labels.iter().all(has))
        };
        self.text.lines().filter_map(sample).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[expect(clippy::float_cmp, reason = "small integers are exact")]
    fn sums_only_the_matching_series() {
        let text = "# TYPE calls counter\ncalls{phase=\"a\",code=\"1\"} 1\ncalls{phase=\"b\"} 2\ncalls_failed 4\n";
        let metrics = Metrics { text: text.into() };
        assert_eq!(metrics.sum("calls", &[]), 3.0);
        assert_eq!(metrics.sum("calls", &[("code", "1")]), 1.0);
        assert_eq!(metrics.sum("calls_failed", &[]), 4.0);
    }
}
