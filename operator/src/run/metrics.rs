//! The Prometheus metrics of each run.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputrace_api::progress::ProgressState;
use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use strum::IntoEnumIterator;

use super::figures::Figures;

/// A run's series stay for this long after its end, so that its last counts are scraped.
const KEEP_FOR: Duration = Duration::from_mins(15);

/// By namespace and run, each with the time of its last change.
type ByRun = HashMap<(String, String), (Figures, Instant)>;

#[derive(Clone, Debug, Default)]
pub struct RunMetrics(Arc<Mutex<ByRun>>);

impl RunMetrics {
    pub fn update(&self, namespace: &str, run: &str, change: impl FnOnce(&mut Figures)) {
        let mut runs = self.0.lock();
        let key = (namespace.to_owned(), run.to_owned());
        if !runs.contains_key(&key) {
            runs.retain(|_, (_, changed)| changed.elapsed() < KEEP_FOR);
        }
        let (figures, changed) = runs.entry(key).or_insert_with(|| (Figures::default(), Instant::now()));
        change(figures);
        *changed = Instant::now();
    }
}

/// One series of a run: its label beside the run's own, and its value.
type Series = (Option<(&'static str, String)>, f64);
type Family = (&'static str, &'static str, MetricType, fn(&Figures) -> Vec<Series>);

fn plain(value: Option<f64>) -> Vec<Series> {
    value.map(|value| (None, value)).into_iter().collect()
}

fn count(count: u64) -> f64 {
    u32::try_from(count).unwrap_or(u32::MAX).into()
}

const FAMILIES: [Family; 8] = [
    ("step_seconds", "The median step of the last 30 s", MetricType::Gauge, |run| plain(run.step_seconds)),
    ("baseline_step_seconds", "The usual step of this attempt", MetricType::Gauge, |run| {
        plain(run.baseline_seconds)
    }),
    ("silent_seconds", "The time since the last collective", MetricType::Gauge, |run| {
        plain(run.silent_seconds)
    }),
    (
        "cpu_throttled_ratio",
        "The share of the scheduler's periods in which a CPU limit stopped the most throttled worker",
        MetricType::Gauge,
        |run| plain(run.throttled_share),
    ),
    ("state", "1 for the state that the run is in", MetricType::Gauge, |run| {
        let series =
            |state: ProgressState| (Some(("state", state.to_string())), f64::from(state == run.state));
        ProgressState::iter().map(series).collect()
    }),
    ("stalls", "How often it has stalled", MetricType::Counter, |run| plain(Some(count(run.stalls)))),
    ("regressions", "Scheduled captures that were slower than the one before", MetricType::Counter, |run| {
        plain(Some(count(run.regressions)))
    }),
    (
        "verdicts",
        "Finished requests with a verdict, by the kind of its first finding",
        MetricType::Counter,
        |run| {
            run.verdicts.iter().map(|(kind, &times)| (Some(("kind", kind.clone())), count(times))).collect()
        },
    ),
];

impl Collector for RunMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut runs = self.0.lock();
        runs.retain(|_, (_, changed)| changed.elapsed() < KEEP_FOR);
        for (name, help, kind, series) in FAMILIES {
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for ((namespace, run), (figures, _)) in runs.iter() {
                for (label, value) in series(figures) {
                    let mut labels = vec![("namespace", namespace.clone()), ("run", run.clone())];
                    labels.extend(label);
                    let encoder = family.encode_family(&labels)?;
                    match kind {
                        MetricType::Counter => ConstCounter::new(value).encode(encoder)?,
                        _ => ConstGauge::new(value).encode(encoder)?,
                    }
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::Command;

    use prometheus_client::registry::Registry;
    use serde_json::{Value, json};

    use super::*;

    const ALERTS: &str = include_str!("../../../charts/gputrace/files/alerts.yaml");
    const DASHBOARD: &str = include_str!("../../../examples/grafana/runs.json");

    #[test]
    fn alerts_and_panels_name_only_what_is_exported_and_pass_promtool() {
        let (metrics, mut registry, mut text) =
            (RunMetrics::default(), Registry::with_prefix("gputrace_run"), String::new());
        metrics.update("team", "llama", |run| {
            [run.step_seconds, run.baseline_seconds, run.silent_seconds, run.throttled_share] =
                [Some(0.5); 4];
            run.verdicts.insert("Hang".into(), 1);
        });
        registry.register_collector(Box::new(metrics));
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        let words = [ALERTS, DASHBOARD]
            .into_iter()
            .flat_map(|file| file.split(|letter: char| !letter.is_alphanumeric() && letter != '_'));
        for name in words.filter(|word| word.starts_with("gputrace_")) {
            assert!(text.contains(&format!(r#"{name}{{namespace="team",run="llama""#)), "{name} in {text}");
        }

        let Some(promtool) = std::env::var_os("GPUTRACE_TEST_PROMTOOL") else {
            let notice = b"skipped: a check with promtool, because GPUTRACE_TEST_PROMTOOL is not set\n";
            return std::io::stderr().write_all(notice).unwrap();
        };
        let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
        let targets = dashboard["panels"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|panel| panel["targets"].as_array().unwrap());
        let rules: Vec<_> = targets
            .zip(0..)
            .map(|(target, at)| json!({"record": format!("query:{at}"), "expr": target["expr"]}))
            .collect();
        let file = tempfile::NamedTempFile::new().unwrap();
        serde_json::to_writer(&file, &json!({"groups": [{"name": "panels", "rules": rules}]})).unwrap();
        for (command, path) in [("check", file.path().to_str().unwrap()), ("test", "../tests/alerts.yaml")] {
            let said = Command::new(&promtool).args([command, "rules", path]).output().unwrap();
            assert!(said.status.success(), "{said:?}");
        }
    }
}
