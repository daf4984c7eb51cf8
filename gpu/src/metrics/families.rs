//! Series, gathered by the names of their metrics.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

/// prometheus-client escapes the values.
pub type Labels = Vec<(&'static str, String)>;

pub fn with(labels: &Labels, more: impl IntoIterator<Item = (&'static str, String)>) -> Labels {
    labels.iter().cloned().chain(more).collect()
}

#[allow(clippy::cast_precision_loss, reason = "Prometheus keeps every value as a float")]
pub fn float(value: impl Into<u64>) -> f64 {
    value.into() as f64
}

pub fn scaled(value: Option<impl Into<u64>>, divisor: f64) -> Option<f64> {
    value.map(|value| float(value) / divisor)
}

struct Family {
    help: &'static str,
    kind: MetricType,
    /// A map, so that no series can be there twice.
    series: BTreeMap<Labels, f64>,
}

/// The format wants all the series of a name together, and we find them GPU by GPU.
#[derive(Default)]
pub struct Families(BTreeMap<&'static str, Family>);

impl Families {
    pub fn add(&mut self, kind: MetricType, labels: &Labels, (name, help, value): Row) {
        if let Some(value) = value {
            let family = self.0.entry(name).or_insert(Family { help, kind, series: BTreeMap::new() });
            family.series.insert(labels.clone(), value);
        }
    }

    pub fn gauges(&mut self, labels: &Labels, rows: impl IntoIterator<Item = Row>) {
        rows.into_iter().for_each(|row| self.add(MetricType::Gauge, labels, row));
    }

    pub fn encode(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        for (name, family) in &self.0 {
            let mut encoder = encoder.encode_descriptor(name, family.help, None, family.kind)?;
            for (labels, value) in &family.series {
                let mut encoder = encoder.encode_family(labels)?;
                match family.kind {
                    MetricType::Counter => encoder.encode_counter::<NoLabelSet, _, f64>(value, None)?,
                    _ => encoder.encode_gauge(value)?,
                }
            }
        }
        Ok(())
    }
}

/// A name, its help, and the value.
pub type Row = (&'static str, &'static str, Option<f64>);
