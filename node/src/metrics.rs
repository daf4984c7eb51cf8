//! The agent's Prometheus metrics.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

type ByOutcome = Family<[(&'static str, &'static str); 1], Counter>;

/// What became of a datagram.
#[derive(Clone, Copy, Debug)]
pub enum DatagramOutcome {
    Answered,
    /// It was left unanswered, because its client may have stopped reading.
    Late,
    Undeliverable,
    Malformed,
    UnknownSender,
    /// The table of processes is full.
    Refused,
}

#[derive(Clone, Default)]
pub struct Metrics {
    pub sockets: Gauge,
    pub processes: Gauge,
    pub stored_bytes: Counter,
    pub kept_bytes: Gauge,
    pub upload_errors: Counter,
    datagrams: ByOutcome,
    traces: ByOutcome,
}

impl Metrics {
    /// Gives the metrics, and a registry that exports them.
    pub fn new() -> (Self, Registry) {
        let metrics = Self::default();
        let mut root = Registry::default();
        let registry = root.sub_registry_with_prefix("gputrace_agent");
        registry.register(
            "sockets",
            "Network namespaces in which polls are answered",
            metrics.sockets.clone(),
        );
        registry.register("processes", "Processes that polled in the last minute", metrics.processes.clone());
        registry.register("stored_bytes", "Compressed bytes of stored traces", metrics.stored_bytes.clone());
        registry.register(
            "kept_bytes",
            "Bytes of traces that are on the node now",
            metrics.kept_bytes.clone(),
        );
        registry.register("upload_errors", "Uploads that failed", metrics.upload_errors.clone());
        registry.register("datagrams", "Datagrams received, by outcome", metrics.datagrams.clone());
        registry.register("traces", "Traces of one process, by Stored or the reason", metrics.traces.clone());
        (metrics, root)
    }

    pub fn count_datagram(&self, outcome: DatagramOutcome) {
        let outcome = match outcome {
            DatagramOutcome::Answered => "answered",
            DatagramOutcome::Late => "late",
            DatagramOutcome::Undeliverable => "undeliverable",
            DatagramOutcome::Malformed => "malformed",
            DatagramOutcome::UnknownSender => "unknown_sender",
            DatagramOutcome::Refused => "refused",
        };
        self.datagrams.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn count_trace(&self, outcome: &'static str) {
        self.traces.get_or_create(&[("outcome", outcome)]).inc();
    }
}
