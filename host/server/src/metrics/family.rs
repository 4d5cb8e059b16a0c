//! A family of series that cannot grow without end.

use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::{MetricType, TypedMetric};

/// Every label of the series that takes what no longer fits.
const OVERFLOW: &str = "(other)";

const BUCKET_SECONDS: [f64; 14] = [
    0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0, 600.0,
];

/// A kind of series. Clones count together.
pub trait Series: EncodeMetric + TypedMetric + Clone {
    /// One that has counted nothing.
    fn empty() -> Self;
}

impl Series for Counter {
    fn empty() -> Self {
        Self::default()
    }
}

impl Series for Counter<f64> {
    fn empty() -> Self {
        Self::default()
    }
}

impl Series for Histogram {
    fn empty() -> Self {
        Self::new(BUCKET_SECONDS)
    }
}

/// The series of one name, by the values of their `N` labels.
pub struct Family<S, const N: usize> {
    name: &'static str,
    help: &'static str,
    labels: [&'static str; N],
    most: usize,
    series: Mutex<BTreeMap<[String; N], S>>,
}

impl<S: Series, const N: usize> Family<S, N> {
    /// It holds `most` series, and one more for all the rest.
    pub fn new(
        name: &'static str,
        labels: [&'static str; N],
        most: usize,
        help: &'static str,
    ) -> Self {
        Self {
            name,
            help,
            labels,
            most,
            series: Mutex::default(),
        }
    }

    /// The series with these values.
    pub fn with(&self, values: [&str; N]) -> S {
        let mut values = values.map(str::to_owned);
        let mut series = self.series.lock();
        if series.len() >= self.most && !series.contains_key(&values) {
            values = [OVERFLOW; N].map(str::to_owned);
        }
        series.entry(values).or_insert_with(S::empty).clone()
    }
}

/// A family of any kind, for writing out.
pub trait AnyFamily {
    /// Its name, its help and its type.
    fn describe(&self) -> (&'static str, &'static str, MetricType);

    /// Writes each series, with a `tenant` label first if one is given.
    fn encode(&self, tenant: Option<&str>, encoder: &mut MetricEncoder) -> fmt::Result;
}

impl<S: Series, const N: usize> AnyFamily for Family<S, N> {
    fn describe(&self) -> (&'static str, &'static str, MetricType) {
        (self.name, self.help, S::TYPE)
    }

    fn encode(&self, tenant: Option<&str>, encoder: &mut MetricEncoder) -> fmt::Result {
        for (values, series) in self.series.lock().iter() {
            let own = self
                .labels
                .into_iter()
                .zip(values.iter().map(String::as_str));
            let tenant = tenant.map(|name| ("tenant", name));
            let labels: Vec<_> = tenant.into_iter().chain(own).collect();
            series.encode(encoder.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn past_its_limit_a_family_counts_new_values_together() {
        let family = Family::<Counter, 1>::new("runs", ["plugin"], 2, "");
        for name in ["a", "b", "c", "d", "a"] {
            family.with([name]).inc();
        }
        assert_eq!(family.series.lock().len(), 3);
        assert_eq!(family.with(["a"]).get(), 2);
        assert_eq!(family.with([OVERFLOW]).get(), 2);
    }
}
