//! A simulated agent's running parts: its routes, its event stream, and its writes of its own entries.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use gputrace_api::GpuTraceRequest;
use gputrace_protocol::calls::{
    self, AssignLogs, Call, FindFolders, ListFolders, ListOpenOrders, ListProcesses, OutlineTraces,
    PlaceOrder, ReadLive, TakeInspectionSurvey, TakeSurvey, Withdraw,
};
use gputrace_protocol::pace::Pace;
use gputrace_protocol::storage::Fetch;
use gputrace_protocol::{
    Assignment, Event, Live, NodeEntry, Problem, ProcessInfo, ProcessList, ProcessListRequest, Purpose,
    Reason, RequestRef, RosterPod, Survey,
};
use jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::{Notify, broadcast};
use warp::filters::BoxedFilter;
use warp::http::StatusCode;
use warp::reply::{self, Response};
use warp::{Filter, Reply};

use super::delays::{Delays, Point};
use super::node::{Node, Release};

/// How long a process stays in each state of a trace.
const STEP: Duration = Duration::from_millis(250);
const PACE_INTERVAL: Duration = Duration::from_secs(1);

/// What a test and a running agent share.
pub struct Shared {
    pub node: Mutex<Node>,
    /// Notified whenever a call or a test may have changed the node.
    pub node_changed: Notify,
    pub delays: Delays,
    pub events: broadcast::Sender<Event>,
    /// The name and the body of each call so far.
    pub calls: Mutex<Vec<(String, Value)>>,
    /// What the operator or the API server did that a real agent would not have got past.
    pub complaints: Mutex<Vec<String>>,
}

impl Shared {
    pub fn new(node: Node) -> Self {
        Self {
            node: Mutex::new(node),
            node_changed: Notify::new(),
            delays: Delays::default(),
            events: broadcast::Sender::new(256),
            calls: Mutex::default(),
            complaints: Mutex::default(),
        }
    }

    fn answer(&self, name: &str, body: Value) -> Response {
        match name {
            TakeSurvey::NAME => self.typed::<TakeSurvey>(body, |node, question| node.survey(&question)),
            TakeInspectionSurvey::NAME => self.typed::<TakeInspectionSurvey>(body, |node, question| {
                let failure = Reason::InspectionDisabled.because("A simulated agent inspects nothing");
                let problems = vec![Problem { pod: String::new(), failure, passing: false }];
                Survey { candidates: Vec::new(), problems, ..node.survey(&question) }
            }),
            PlaceOrder::NAME => self.typed::<PlaceOrder>(body, Node::admit),
            Withdraw::NAME => self.typed::<Withdraw>(body, |node, withdrawal| node.withdraw(&withdrawal)),
            ListProcesses::NAME => self.typed::<ListProcesses>(body, list_processes),
            FindFolders::NAME => self.typed::<FindFolders>(body, |node, name| node.disk.find(&name)),
            ReadLive::NAME => self.typed::<ReadLive>(body, |_, _| Live::default()),
            AssignLogs::NAME => self.typed::<AssignLogs>(body, assign_logs),
            ListOpenOrders::NAME => self.typed::<ListOpenOrders>(body, |node, ()| node.open_orders()),
            ListFolders::NAME => self.typed::<ListFolders>(body, |node, ()| node.disk.list()),
            OutlineTraces::NAME => {
                self.typed::<OutlineTraces>(body, |node, traces| node.disk.outline(&traces))
            }
            calls::FILE => self.file(&serde_json::from_value(body).unwrap()),
            _ => self.refuse(format!("it was sent the unknown call {name}")),
        }
    }

    fn typed<C: Call>(&self, body: Value, handle: impl FnOnce(&mut Node, C::Body) -> C::Answer) -> Response {
        let (body, mut node) = (serde_json::from_value(body).unwrap(), self.node.lock());
        match C::needs(&body).filter(|&needed| !node.release.can(needed)) {
            Some(needed) => self.refuse(format!("it was sent {}, and does not list {needed}", C::NAME)),
            None => reply::json(&handle(&mut node, body)).into_response(),
        }
    }

    fn refuse(&self, complaint: String) -> Response {
        self.complaints.lock().push(complaint);
        StatusCode::NOT_FOUND.into_response()
    }

    fn file(&self, Fetch { key, offset }: &Fetch) -> Response {
        let node = self.node.lock();
        if node.disk.is_unreadable {
            let code = if node.release == Release::First {
                StatusCode::NOT_FOUND
            } else {
                StatusCode::INTERNAL_SERVER_ERROR
            };
            return reply::with_status("cannot read the file", code).into_response();
        }
        node.disk.read(key).map_or_else(
            || StatusCode::NOT_FOUND.into_response(),
            |bytes| {
                bytes.get(usize::try_from(*offset).unwrap()..).unwrap_or_default().to_vec().into_response()
            },
        )
    }

    /// Every batched entry and the roster, and then each change.
    fn event_stream(&self) -> Response {
        let node = self.node.lock();
        let batched = node.captures.values().filter(|capture| capture.order.purpose == Purpose::BatchedTrace);
        let known: Vec<_> = batched
            .map(|capture| Event::Entry {
                request: capture.order.request.clone(),
                entry: capture.entry.clone(),
            })
            .chain([Event::Roster(node.roster.clone())])
            .collect();
        let changes = stream::unfold(self.events.subscribe(), async |mut events| {
            Some((events.recv().await.ok()?, events))
        });
        let line = |event| Ok::<_, Infallible>(format!("{}\n", json!(event)));
        reply::stream(stream::iter(known).chain(changes).map(line)).into_response()
    }

    /// An operator that is not listening gets the same when it connects.
    pub fn announce(&self, event: Event) {
        let _ = self.events.send(event);
    }
}

fn list_processes(node: &mut Node, request: ProcessListRequest) -> ProcessList {
    let processes = node.survey(&request.question).candidates.into_iter().map(|found| ProcessInfo {
        pod: found.pod,
        container: found.container,
        pid: found.pid,
        rank: found.rank,
        role: "worker".into(),
        busy: found.held_by.is_some(),
        request: found.held_by.map(|request| request.name),
        ..ProcessInfo::default()
    });
    ProcessList { processes: processes.collect(), ..ProcessList::default() }
}

fn assign_logs(node: &mut Node, assignments: Vec<Assignment>) {
    for Assignment { pod_uid, log } in assignments {
        node.roster.pods.entry(pod_uid).and_modify(|pod| pod.log = Some(log));
    }
}

pub fn routes(shared: Arc<Shared>) -> BoxedFilter<(Response,)> {
    let streaming = Arc::clone(&shared);
    let events = warp::get().and(warp::path(calls::EVENTS)).map(move || streaming.event_stream());
    let call = warp::post().and(warp::path::param()).and(warp::body::json()).then(
        move |name: String, body: Value| {
            let shared = Arc::clone(&shared);
            shared.calls.lock().push((name.clone(), body.clone()));
            // As on a real agent, the work goes on when the caller gives up.
            let work = tokio::spawn(async move {
                shared.delays.pass(&name, Point::Arrival).await;
                let answer = shared.answer(&name, body);
                shared.node_changed.notify_one();
                shared.delays.pass(&name, Point::Answer).await;
                answer
            });
            async { work.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response()) }
        },
    );
    warp::path(calls::VERSION).and(events.or(call).unify()).boxed()
}

/// Moves the traces on, and reports each change: in the status for a direct order, and else as an event.
pub async fn run_traces(shared: Arc<Shared>, client: Client) {
    let mut reported = HashMap::<String, NodeEntry>::new();
    let (mut roster, mut open_orders) = (shared.node.lock().roster.clone(), 0);
    loop {
        tokio::time::sleep(STEP).await;
        let changed: Vec<_> = {
            let mut node = shared.node.lock();
            node.advance(Timestamp::now());
            if node.roster != roster {
                roster = node.roster.clone();
                shared.announce(Event::Roster(roster.clone()));
            }
            if let Some(pace) = &node.pace {
                let of_pod = |pod: &RosterPod| Pace {
                    namespace: pod.namespace.clone(),
                    pod: pod.name.clone(),
                    ..pace.clone()
                };
                shared.announce(Event::Paces { pods: node.roster.pods.values().map(of_pod).collect() });
            }
            if std::mem::replace(&mut open_orders, node.open_orders().len()) > open_orders {
                shared.announce(Event::Processes);
            }
            let changed =
                node.captures.iter().filter(|(uid, capture)| reported.get(*uid) != Some(&capture.entry));
            changed.map(|(_, capture)| (capture.order.clone(), capture.entry.clone())).collect()
        };
        if changed.is_empty() && open_orders == 0 {
            let pause =
                if shared.node.lock().pace.is_some() { PACE_INTERVAL } else { Duration::from_hours(1) };
            let _ = tokio::time::timeout(pause, shared.node_changed.notified()).await;
        }
        for (order, entry) in changed {
            if order.purpose == Purpose::BatchedTrace {
                shared.announce(Event::Entry { request: order.request.clone(), entry: entry.clone() });
            } else if shared.node.lock().is_cut_off_from_api_server {
                continue;
            } else if let Err(error) = write_entry(&client, &order.request, &entry).await {
                if matches!(&error, kube::Error::Api(status) if status.code == 403 || status.code == 422) {
                    shared.complaints.lock().push(format!("its entry was refused: {error}"));
                }
                continue;
            }
            reported.insert(order.request.uid, entry);
        }
    }
}

/// Succeeds too when the request is gone.
async fn write_entry(client: &Client, request: &RequestRef, entry: &NodeEntry) -> kube::Result<()> {
    let api = Api::<GpuTraceRequest>::namespaced(client.clone(), &request.namespace);
    let patch = Patch::Apply(json!({
        "apiVersion": "gputrace.dev/v1alpha1", "kind": "GpuTraceRequest",
        "metadata": {"name": request.name, "uid": request.uid}, "status": {"nodes": [entry]},
    }));
    let params = PatchParams::apply(&format!("gputrace-agent/{}", entry.name)).force();
    let Err(error) = api.patch_status(&request.name, &params, &patch).await else { return Ok(()) };
    match api.get_status(&request.name).await {
        Ok(current) if current.metadata.uid.as_ref() != Some(&request.uid) => Ok(()),
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        _ => Err(error),
    }
}
