//! Finds the network namespaces that have a libkineto client, and serves each while it lives.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputrace_kineto::HostPid;
use gputrace_kineto::wire::CLIENT_PREFIX;
use parking_lot::Mutex;

use crate::daemon::responder::{Responder, Served};
use crate::daemon::socket::Socket;
use crate::host::namespace::{NetworkId, within};
use crate::host::{process, selinux};
use crate::pods::Pods;

/// A client that found no daemon backs off for up to 5 s, and may then wait 5 s for its next poll.
const FIRST_POLL_TIMEOUT: Duration = Duration::from_secs(12);
const MAX_CLIENTS: usize = 4096;

pub struct Networks {
    namespaces: Mutex<HashMap<NetworkId, Namespace>>,
    responder: Responder,
    pods: Arc<Pods>,
}

struct Namespace {
    socket: Result<Served, Unserved>,
    /// When we first saw each client's socket.
    clients: HashMap<String, Instant>,
}

/// Why the polls of a namespace go unanswered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unserved {
    InUse,
    /// It has a dynolog, which must find the socket free when it starts or restarts.
    OwnDynolog,
    Denied(String),
}

/// A process's network namespace, for a survey.
#[derive(Clone, Debug, Default)]
pub struct Network {
    pub unserved: Option<Unserved>,
    /// A client in it has not yet had the time to poll.
    pub awaits_client: bool,
    /// Some process in it has loaded libkineto.
    pub has_clients: bool,
}

impl Networks {
    pub fn new(responder: Responder, pods: Arc<Pods>) -> Self {
        Self { namespaces: Mutex::default(), responder, pods }
    }

    /// Opens and closes sockets, and returns every process with its network.
    pub fn scan(&self) -> Vec<(HostPid, Network)> {
        let mut namespaces = self.namespaces.lock();
        let processes: Vec<_> =
            process::all_pids().into_iter().map(|pid| (pid, NetworkId::of(pid))).collect();
        // The lowest pid of each, which is the likeliest to outlive this scan.
        let members: HashMap<_, _> = processes
            .iter()
            .rev()
            .filter_map(|(pid, network)| Some((*network.as_ref().ok()?, *pid)))
            .collect();

        namespaces.retain(|id, _| members.contains_key(id));
        for (&id, &pid) in &members {
            let names = client_names(pid);
            let known = namespaces.remove(&id);
            let inside = processes.iter().filter(|(_, network)| network.as_ref().ok() == Some(&id));
            let (socket, mut seen) = match known {
                _ if !names.is_empty() && self.runs_dynolog(pid, inside.map(|(pid, _)| *pid)) => {
                    (Err(Unserved::OwnDynolog), HashMap::new())
                }
                Some(Namespace { socket: Ok(served), clients }) => (Ok(served), clients),
                _ if names.is_empty() => continue,
                _ => match self.serve(pid) {
                    Ok(served) => (Ok(served), HashMap::new()),
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    Err(error) => {
                        if known.is_none() {
                            tracing::warn!(%pid, %error, "cannot answer polls in this process's network namespace");
                        }
                        (Err(unserved(&error)), HashMap::new())
                    }
                },
            };
            let since = |name: String| seen.remove_entry(&name).unwrap_or_else(|| (name, Instant::now()));
            namespaces.insert(id, Namespace { socket, clients: names.into_iter().map(since).collect() });
        }
        let served = namespaces.values().filter(|namespace| namespace.socket.is_ok()).count();
        self.responder.metrics.sockets.set(served.try_into().unwrap_or(i64::MAX));

        let heard = self.responder.registry.heard_sockets();
        let is_awaited =
            |(name, seen): (&String, &Instant)| !heard.contains(name) && seen.elapsed() < FIRST_POLL_TIMEOUT;
        let describe = |Namespace { socket, clients }: &Namespace| Network {
            unserved: socket.as_ref().err().cloned(),
            awaits_client: socket.is_ok() && clients.iter().any(is_awaited),
            has_clients: !clients.is_empty(),
        };
        let networks: HashMap<_, _> =
            namespaces.iter().map(|(id, namespace)| (id, describe(namespace))).collect();
        let network = |found: io::Result<NetworkId>| match found {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Network { unserved: Some(Unserved::Denied(error.to_string())), ..Network::default() }
            }
            found => found.ok().and_then(|id| networks.get(&id).cloned()).unwrap_or_default(),
        };
        processes.into_iter().map(|(pid, found)| (pid, network(found))).collect()
    }

    fn serve(&self, pid: HostPid) -> io::Result<Served> {
        // The node's own network is shared by processes of many labels.
        let is_pods_own = self.pods.owner_of(pid).is_some_and(|owner| owner.pod().is_some());
        let bind = || Socket::bind(None);
        let socket =
            within(
                pid,
                "net",
                || if is_pods_own { selinux::with_socket_label_of(pid, bind) } else { bind() },
            )?;
        let served = self.responder.serve(socket)?;
        tracing::info!(%pid, "answering polls in this process's network namespace");
        Ok(served)
    }

    /// Whether a namespace has a dynolog of its own. `first` and `all` are its processes.
    fn runs_dynolog(&self, first: HostPid, mut all: impl Iterator<Item = HostPid>) -> bool {
        self.pods.owner_of(first).is_some_and(|owner| owner.pod().is_some_and(|pod| pod.has_dynolog))
            || all.any(|pid| process::is_named(pid, "dynolog"))
    }
}

fn unserved(error: &io::Error) -> Unserved {
    if error.kind() == io::ErrorKind::AddrInUse {
        Unserved::InUse
    } else {
        Unserved::Denied(error.to_string())
    }
}

/// The client sockets in a process's network namespace. The kernel prints each NUL as `@`.
fn client_names(pid: HostPid) -> Vec<String> {
    let name = |line: String| {
        let name = line.split_once(" @")?.1.trim_end_matches('@');
        name.starts_with(CLIENT_PREFIX).then(|| name.to_owned())
    };
    process::lines(pid, "net/unix").filter_map(name).take(MAX_CLIENTS).collect()
}
