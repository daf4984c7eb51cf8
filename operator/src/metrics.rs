//! The operator's Prometheus metrics.

use std::time::Duration;

use gputrace_api::Phase;
use gputrace_protocol::Reason;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Metrics {
    pub leader: Gauge,
    pub requests: RequestMetrics,
    pub agent_calls: CallMetrics,
}

#[derive(Clone)]
pub struct RequestMetrics {
    pub status_writes: Counter,
    pub reconcile_errors: Counter,
    finished: Family<Labels<2>, Counter>,
    seconds: Histogram,
}

#[derive(Clone)]
pub struct CallMetrics {
    calls: Family<Labels<2>, Counter>,
    seconds: Family<Labels<1>, Histogram>,
}

/// How a call to an agent ended.
#[derive(Clone, Copy, Debug, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum CallOutcome {
    Ok,
    /// The agent refused it, or the connection broke.
    Failed,
    Timeout,
    /// There was no connection to send it on.
    Unreachable,
}

impl Metrics {
    pub fn new() -> (Self, Registry) {
        let leader = Gauge::default();
        let requests = RequestMetrics {
            status_writes: Counter::default(),
            reconcile_errors: Counter::default(),
            finished: Family::default(),
            seconds: Histogram::new(exponential_buckets(1.0, 2.0, 10)),
        };
        let agent_calls = CallMetrics {
            calls: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 8))),
        };
        let mut all = Registry::with_prefix("gputrace");
        let registry = all.sub_registry_with_prefix("operator");
        registry.register("leader", "1 on the replica that handles requests", leader.clone());
        registry.register("status_writes", "Writes of a request's status", requests.status_writes.clone());
        registry.register(
            "reconcile_errors",
            "Failed calls to the API server",
            requests.reconcile_errors.clone(),
        );
        registry.register("requests", "Finished requests, by phase and reason", requests.finished.clone());
        registry.register(
            "request_seconds",
            "From a request's creation to its end",
            requests.seconds.clone(),
        );
        registry.register("agent_calls", "Calls to agents, by call and outcome", agent_calls.calls.clone());
        registry.register(
            "agent_call_seconds",
            "The time that calls to agents took",
            agent_calls.seconds.clone(),
        );
        (Self { leader, requests, agent_calls }, all)
    }
}

impl RequestMetrics {
    pub fn count_finished(&self, phase: Phase, reason: Option<Reason>, took: Duration) {
        self.finished
            .get_or_create(&[("phase", phase.into()), ("reason", reason.map_or("", Into::into))])
            .inc();
        self.seconds.observe(took.as_secs_f64());
    }
}

impl CallMetrics {
    pub fn count(&self, call: &'static str, outcome: CallOutcome, took: Duration) {
        self.calls.get_or_create(&[("call", call), ("outcome", outcome.into())]).inc();
        self.seconds.get_or_create(&[("call", call)]).observe(took.as_secs_f64());
    }
}
