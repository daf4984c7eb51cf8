//! The links to all agents, and the bounded calls to one agent or to many.

use std::borrow::Borrow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputrace_protocol::Roster;
use gputrace_protocol::calls::Call;
use gputrace_protocol::pace::Pace;
use gputrace_protocol::storage::Fetch;
use gputrace_service::tls::Identity;
use gputrace_service::{Download, spawn_or_exit};
use jiff::Timestamp;
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::fan_out::{AT_ONCE, fan_out};
use super::gpu_nodes::GpuNodes;
use super::inbox::{Inbox, KnownRequests};
use super::link::{FileSize, Link, Reply, TOO_SLOW};
use super::outage::Outage;
use crate::metrics::CallMetrics;

/// A link that nobody has used for this long is closed.
const IDLE_LINK_LIFETIME: Duration = Duration::from_mins(2);

/// Each node's reply to one call, or why it gave none.
pub type Replies<T> = BTreeMap<String, Result<Reply<T>, Outage>>;

pub struct Agents {
    nodes: GpuNodes,
    identity: Arc<Identity>,
    /// The leader has one to every node, and a standby to those that its callers lately asked of.
    links: Arc<Mutex<HashMap<String, OpenLink>>>,
    pub requests: KnownRequests,
    roster_changes: Arc<Notify>,
    metrics: CallMetrics,
}

struct OpenLink {
    link: Arc<Link>,
    connecting: AbortHandle,
    last_used: Instant,
}

impl Drop for OpenLink {
    fn drop(&mut self) {
        self.connecting.abort();
    }
}

impl Agents {
    /// How many agents one [`Self::call_each`] calls at once.
    pub const CALLED_AT_ONCE: usize = AT_ONCE;
    /// The usual limit for a [`Self::call_each`]. It outlasts the opening of a link and one call.
    pub const FAN_OUT_TIMEOUT: Duration = Duration::from_secs(20);

    /// Returns once every `GpuNode` is known.
    pub async fn start(
        client: &Client,
        identity: Arc<Identity>,
        metrics: CallMetrics,
    ) -> anyhow::Result<Self> {
        let links = Arc::new(Mutex::new(HashMap::<String, OpenLink>::new()));
        let watched = Arc::clone(&links);
        let roster_changes = Arc::new(Notify::new());
        let node_changes = Arc::clone(&roster_changes);
        let changed = move |node: &str| {
            node_changes.notify_one();
            if let Some(open) = watched.lock().get(node) {
                open.link.note_gpu_node_changed();
            }
        };
        Ok(Self {
            nodes: GpuNodes::watch(client, changed).await?,
            identity,
            links,
            requests: KnownRequests::default(),
            roster_changes,
            metrics,
        })
    }

    pub fn nodes(&self) -> &GpuNodes {
        &self.nodes
    }

    /// Calls a node's agent, unless its `GpuNode` says that it cannot do what the call needs.
    pub async fn call<C: Call>(&self, node: &str, body: &C::Body) -> Result<Reply<C::Answer>, Outage> {
        let agent = self.nodes.agent(node).ok_or_else(|| Outage::no_agent(Timestamp::now()))?;
        if let Some(needed) = C::needs(body).filter(|needed| !agent.can(*needed)) {
            return Err(Outage::lacks(Timestamp::now(), needed));
        }
        self.link(node).call::<C>(body).await
    }

    /// Sends each node its body. The nodes that have not answered when `limit` is over get an error.
    pub async fn call_each<C: Call>(
        &self,
        bodies: Vec<(String, C::Body)>,
        limit: Duration,
    ) -> Replies<C::Answer> {
        self.call_many::<C, _>(bodies, limit).await
    }

    /// Sends every node the same body. The limit works as for [`Self::call_each`].
    pub async fn call_all<C: Call>(
        &self,
        nodes: impl IntoIterator<Item = String>,
        body: C::Body,
        limit: Duration,
    ) -> Replies<C::Answer> {
        let body = Arc::new(body);
        let bodies = nodes.into_iter().map(|node| (node, Arc::clone(&body))).collect();
        self.call_many::<C, _>(bodies, limit).await
    }

    async fn call_many<C: Call, B: Borrow<C::Body>>(
        &self,
        bodies: Vec<(String, B)>,
        limit: Duration,
    ) -> Replies<C::Answer> {
        let (mut silent, mut tasks, mut replies) = (Vec::new(), Vec::new(), Replies::new());
        for (node, body) in bodies {
            silent.push(node.clone());
            // Boxed, so that a call which waits for its turn takes no room yet.
            tasks.push(async move { (Box::pin(self.call::<C>(&node, body.borrow())).await, node) });
        }
        fan_out(tasks, limit, |(reply, node)| drop(replies.insert(node, reply))).await;
        for node in silent {
            replies.entry(node).or_insert_with_key(|node| Err(self.link(node).note_failure(TOO_SLOW)));
        }
        replies
    }

    /// Opens a stored file on a node. `None` means that its agent does not have the file.
    pub async fn file(&self, node: &str, fetch: &Fetch, size: FileSize) -> Result<Option<Download>, Outage> {
        self.link(node).file(fetch, size).await
    }

    /// A node's PyTorch processes, or `None` while there is no connection to its agent.
    pub fn roster(&self, node: &str) -> Option<Arc<Roster>> {
        self.link(node).inbox.lock().roster()
    }

    /// The pace of each of a node's pods, or `None` if its agent has not just told it.
    pub fn paces(&self, node: &str) -> Option<Arc<[Pace]>> {
        self.link(node).inbox.lock().paces()
    }

    /// Waits until a roster or a `GpuNode` has changed since the last wait. Only one task may wait.
    pub async fn rosters_changed(&self) {
        self.roster_changes.notified().await;
    }

    /// A count that changes whenever a node's agent may have missed a call, or `None` while there is no connection.
    pub fn disruptions(&self, node: &str) -> Option<u64> {
        self.link(node).disruptions()
    }

    /// Whether there is no connection to a node's agent, or its last call failed.
    pub fn is_failing(&self, node: &str) -> bool {
        self.link(node).is_failing()
    }

    /// Drops the entries of a request that the agents have streamed, but for those of the nodes that it listens to.
    pub fn forget_entries(&self, uid: &str) {
        self.links.lock().values().for_each(|open| open.link.inbox.lock().forget_unless_subscribed(uid));
    }

    /// Gives the link to a node, and opens it if need be.
    pub(super) fn link(&self, node: &str) -> Arc<Link> {
        let mut links = self.links.lock();
        let open = links.entry(node.to_owned()).or_insert_with(|| {
            let inbox = Inbox::new(self.requests.clone());
            let link =
                Arc::new(Link::new(node, inbox, Arc::clone(&self.roster_changes), self.metrics.clone()));
            let connect = Arc::clone(&link).keep_connected(self.nodes.clone(), Arc::clone(&self.identity));
            OpenLink {
                link,
                connecting: spawn_or_exit("the link to an agent", connect),
                last_used: Instant::now(),
            }
        });
        open.last_used = Instant::now();
        Arc::clone(&open.link)
    }

    pub async fn close_idle_links(self: Arc<Self>) {
        loop {
            sleep(IDLE_LINK_LIFETIME).await;
            self.links.lock().retain(|_, open| {
                open.last_used.elapsed() < IDLE_LINK_LIFETIME || open.link.inbox.lock().has_subscribers()
            });
        }
    }
}
