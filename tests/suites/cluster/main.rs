//! The chart on real kubelets, tracing real PyTorch pods.
//!
//! The tests in `alone`, `faults`, `settings` and `long` disturb a whole cluster, so each of these groups
//! runs one test at a time. The others share a cluster with the chart's default values. Those in `vm`
//! run only in a virtual machine.

mod alone;
mod failures;
mod faults;
mod first_try;
mod headroom;
mod helper_pods;
mod jobs;
mod long;
mod plugin;
mod pods;
mod roles;
mod runs;
mod servers;
mod settings;
mod stored;
mod triggers;
mod turns;
mod vm;
mod why;

use gputrace_tests::merged;
use serde_json::{Value, json};

/// A spec for one pod, with more fields.
fn pod(name: &str, more: Value) -> Value {
    merged(json!({"target": {"pod": name}}), more)
}

/// A spec for every test pod of the namespace, with more fields.
fn all(more: Value) -> Value {
    merged(json!({"target": {"selector": {"matchLabels": {"test": "trainer"}}}}), more)
}
