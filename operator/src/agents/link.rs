//! The connection to one node's agent, which is kept up, and the calls that go over it.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use backon::BackoffBuilder;
use futures::StreamExt;
use gputrace_api::AgentInfo;
use gputrace_protocol::Event;
use gputrace_protocol::calls::{self, Call};
use gputrace_protocol::storage::Fetch;
use gputrace_service::tls::Identity;
use gputrace_service::{Download, backoff};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::connection::Connection;
use super::gpu_nodes::GpuNodes;
use super::inbox::Inbox;
use super::outage::Outage;
use crate::metrics::{CallMetrics, CallOutcome};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RECONNECT_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_RECONNECT_PAUSE: Duration = Duration::from_millis(750);
/// Half of what an agent takes at once, which leaves room for a standby's calls.
const MAX_CALLS_IN_FLIGHT: usize = 32;
pub const TOO_SLOW: &str = "it did not answer in time";

/// An agent's answer, with the operator's times of the call.
#[derive(Clone, Debug)]
pub struct Reply<T> {
    pub sent: Timestamp,
    pub received: Timestamp,
    pub answer: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSize {
    /// A sidecar, which shares the link's connection.
    Small,
    /// A trace or a log. It gets a connection of its own, or a slow reader would hold up the orders.
    Large,
}

#[derive(Clone)]
enum State {
    Connecting,
    Up(Connection),
    Down(Outage),
    /// The node has no `GpuNode` with an agent in it.
    Absent(Outage),
}

impl State {
    /// The state after a connection has broken or could not be opened. The time in which a node had
    /// no agent does not count against its first one.
    fn after_failure(&self, agent: Option<&AgentInfo>, why: &str, now: Timestamp) -> Self {
        match (self, agent) {
            (Self::Down(outage) | Self::Absent(outage), None) => {
                Self::Absent(Outage::unreachable(outage.since, why))
            }
            (_, None) => Self::Absent(Outage::unreachable(now, why)),
            (Self::Down(outage), Some(_)) => Self::Down(Outage::unreachable(outage.since, why)),
            (_, Some(_)) => Self::Down(Outage::unreachable(now, why)),
        }
    }
}

pub struct Link {
    node: String,
    pub inbox: Mutex<Inbox>,
    state: watch::Sender<State>,
    gpu_node_changed: Notify,
    roster_changes: Arc<Notify>,
    calls_in_flight: Semaphore,
    /// Since when calls fail although the connection is up.
    failing_since: Mutex<Option<Timestamp>>,
    disruptions: AtomicU64,
    metrics: CallMetrics,
}

impl Link {
    pub fn new(node: &str, inbox: Inbox, roster_changes: Arc<Notify>, metrics: CallMetrics) -> Self {
        Self {
            node: node.to_owned(),
            inbox: Mutex::new(inbox),
            state: watch::Sender::new(State::Connecting),
            gpu_node_changed: Notify::new(),
            roster_changes,
            calls_in_flight: Semaphore::new(MAX_CALLS_IN_FLIGHT),
            failing_since: Mutex::default(),
            disruptions: AtomicU64::new(0),
            metrics,
        }
    }

    pub async fn call<C: Call>(&self, body: &C::Body) -> Result<Reply<C::Answer>, Outage> {
        let send = |connection: Connection| async move {
            let sent = Timestamp::now();
            let answer = connection.call::<C>(body).await?;
            Ok(Reply { sent, received: Timestamp::now(), answer })
        };
        self.measured(C::NAME, send).await
    }

    /// Opens a stored file. `None` means that the agent does not have it.
    pub async fn file(&self, fetch: &Fetch, size: FileSize) -> Result<Option<Download>, Outage> {
        let open = |shared: Connection| async move {
            let connection = if size == FileSize::Small { shared } else { shared.another().await? };
            connection.file(fetch).await
        };
        self.measured(calls::FILE, open).await
    }

    /// Sends one call within the link's limits, and counts and times it.
    async fn measured<T, F>(
        &self,
        name: &'static str,
        send: impl FnOnce(Connection) -> F,
    ) -> Result<T, Outage>
    where
        F: Future<Output = anyhow::Result<T>>,
    {
        let connection = self.connection().await;
        let began = Instant::now();
        let (outcome, result) = match connection {
            Err(outage) => (CallOutcome::Unreachable, Err(outage)),
            Ok(connection) => {
                let limited = async {
                    let _permit = self.calls_in_flight.acquire().await?;
                    send(connection).await
                };
                match timeout(CALL_TIMEOUT, limited).await {
                    Ok(Ok(answer)) => {
                        *self.failing_since.lock() = None;
                        (CallOutcome::Ok, Ok(answer))
                    }
                    Ok(Err(error)) => (CallOutcome::Failed, Err(self.note_failure(&format!("{error:#}")))),
                    Err(_) => (CallOutcome::Timeout, Err(self.note_failure(TOO_SLOW))),
                }
            }
        };
        self.metrics.count(name, outcome, began.elapsed());
        result
    }

    /// Notes that a call failed on an open connection, and gives the outage that it is part of.
    pub fn note_failure(&self, why: &str) -> Outage {
        self.disruptions.fetch_add(1, Ordering::Relaxed);
        Outage::unreachable(*self.failing_since.lock().get_or_insert_with(Timestamp::now), why)
    }

    /// Gives the connection, once the first try to open it is over.
    async fn connection(&self) -> Result<Connection, Outage> {
        let mut states = self.state.subscribe();
        let tried = states.wait_for(|state| !matches!(state, State::Connecting)).await;
        match tried.as_deref() {
            Ok(State::Up(connection)) => Ok(connection.clone()),
            Ok(State::Down(outage)) => Err(outage.clone()),
            Ok(State::Connecting | State::Absent(_)) | Err(_) => {
                Err(Outage::unreachable(Timestamp::now(), "it is still connecting"))
            }
        }
    }

    /// Why there is no connection, if a try to open one has failed.
    pub fn outage(&self) -> Option<Outage> {
        match &*self.state.borrow() {
            State::Down(outage) | State::Absent(outage) => Some(outage.clone()),
            State::Connecting | State::Up(_) => None,
        }
    }

    pub fn is_failing(&self) -> bool {
        self.outage().is_some() || self.failing_since.lock().is_some()
    }

    /// Counts the new connections and the failed calls, or gives `None` while there is no connection.
    /// While the count stays the same, the agent has missed nothing that was sent to it.
    pub fn disruptions(&self) -> Option<u64> {
        matches!(*self.state.borrow(), State::Up(_)).then(|| self.disruptions.load(Ordering::Relaxed))
    }

    pub fn note_gpu_node_changed(&self) {
        self.gpu_node_changed.notify_one();
    }

    /// Keeps the connection up, for as long as this future is polled.
    pub async fn keep_connected(self: Arc<Self>, nodes: GpuNodes, identity: Arc<Identity>) {
        let new_pauses = || backoff(FIRST_RECONNECT_PAUSE, LONGEST_RECONNECT_PAUSE).build();
        let mut pauses = new_pauses();
        loop {
            let Err(error) = self.listen(&nodes, &identity).await;
            let why = format!("{error:#}");
            tracing::debug!(node = self.node, error = why, "no connection to the agent");
            self.inbox.lock().disconnected();
            if self.outage().is_none() {
                pauses = new_pauses();
            }
            let agent = nodes.agent(&self.node);
            self.state
                .send_modify(|state| *state = state.after_failure(agent.as_ref(), &why, Timestamp::now()));
            tokio::select! {
                () = sleep(pauses.next().unwrap_or(LONGEST_RECONNECT_PAUSE)) => {}
                () = self.gpu_node_changed.notified() => {}
            }
        }
    }

    /// Connects, and reads the agent's events until the connection breaks or the agent is replaced.
    async fn listen(&self, nodes: &GpuNodes, identity: &Identity) -> anyhow::Result<Infallible> {
        let agent = nodes.agent(&self.node).context("its GpuNode is gone")?;
        // In a box, so that its 10 kB are freed once it is done.
        let open = Box::pin(async {
            let connection = Connection::open(&agent, identity).await?;
            anyhow::Ok((connection.events().await?, connection))
        });
        let (events, connection) = timeout(CONNECT_TIMEOUT, open).await.context(TOO_SLOW)??;
        self.disruptions.fetch_add(1, Ordering::Relaxed);
        self.state.send_replace(State::Up(connection));
        self.inbox.lock().connected();
        let mut events = std::pin::pin!(events);
        loop {
            tokio::select! {
                event = events.next() => {
                    let event = event.context("it closed the connection")??;
                    let is_roster = matches!(event, Event::Roster(_));
                    self.inbox.lock().hear(event);
                    if is_roster {
                        self.roster_changes.notify_one();
                    }
                }
                () = self.gpu_node_changed.notified() => if nodes.agent(&self.node).as_ref() != Some(&agent) {
                    bail!("it was replaced");
                },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_lasts_across_failed_tries_but_begins_anew_with_a_nodes_first_agent() {
        let (mut state, agent) = (State::Connecting, AgentInfo::default());
        let tries = [(0, None), (10, None), (30, Some(&agent)), (31, Some(&agent)), (40, None)];
        let beginnings = tries.map(|(second, agent)| {
            state = state.after_failure(agent, "refused", Timestamp::from_second(second).unwrap());
            let (State::Down(outage) | State::Absent(outage)) = &state else { panic!("no outage") };
            outage.since.as_second()
        });
        assert_eq!(beginnings, [0, 0, 30, 30, 30]);
    }
}
