//! A simulated agent's routes.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, stream};
use gputrace_gpu::Health;
use gputrace_protocol::calls::{self, Call};
use gputrace_protocol::storage::{Fetch, INFO, MANIFEST, MANIFEST_STATUS, StoredFolder};
use gputrace_protocol::{Event, GpuShare, Live, LiveWorker, ManifestFile, RequestName, Worker};
use warp::filters::BoxedFilter;
use warp::http::StatusCode;
use warp::reply::{self, Response};
use warp::{Filter, Reply};

use super::agent::{Agent, Fault};

pub(super) fn routes(agent: Arc<Agent>) -> BoxedFilter<(Response,)> {
    let streaming = Arc::clone(&agent);
    let events = warp::get().and(warp::path(calls::EVENTS)).map(move || event_stream(&streaming));
    let call = warp::post().and(warp::path::param()).and(warp::body::bytes()).then(
        move |name: String, body: Bytes| {
            let agent = Arc::clone(&agent);
            async move {
                let fault = *agent.fault.subscribe().wait_for(|&fault| fault != Fault::Frozen).await.unwrap();
                if fault == Fault::Gone || fault == Fault::DiskFull && name == calls::KeepManifestFile::NAME {
                    StatusCode::SERVICE_UNAVAILABLE.into_response()
                } else {
                    answer(&agent, &name, &body)
                }
            }
        },
    );
    warp::path(calls::VERSION).and(events.or(call).unify()).boxed()
}

fn typed<C: Call>(body: &[u8], handle: impl FnOnce(C::Body) -> C::Answer) -> Response {
    reply::json(&handle(serde_json::from_slice(body).unwrap())).into_response()
}

fn answer(agent: &Arc<Agent>, name: &str, body: &[u8]) -> Response {
    match name {
        calls::TakeSurvey::NAME | calls::TakeInspectionSurvey::NAME => {
            typed::<calls::TakeSurvey>(body, |_| agent.survey())
        }
        calls::PlaceOrder::NAME | calls::PlaceInspectionOrder::NAME => {
            typed::<calls::PlaceOrder>(body, |order| agent.admit(order))
        }
        calls::Withdraw::NAME => typed::<calls::Withdraw>(body, |withdrawal| {
            Some(agent.state.lock().captures.get(&withdrawal.request.uid)?.1.clone())
        }),
        calls::OutlineTraces::NAME => typed::<calls::OutlineTraces>(body, |selection| {
            let mut digests: Vec<_> = selection.files.iter().map(|file| agent.digested(file)).collect();
            gputrace_analysis::outline_node(&mut digests);
            digests
        }),
        calls::OutlineInspections::NAME => reply::json(&agent.inspection_outline).into_response(),
        calls::Discard::NAME => typed::<calls::Discard>(body, |selection| agent.discard(&selection)),
        calls::KeepManifestFile::NAME => {
            typed::<calls::KeepManifestFile>(body, |ManifestFile { request, name, info, bytes }| {
                let sidecar =
                    (request.file(MANIFEST).beside(INFO).to_string(), serde_json::to_vec(&info).unwrap());
                agent.state.lock().manifest_files.extend([(request.file(&name).to_string(), bytes), sidecar]);
            })
        }
        calls::FindFolders::NAME => typed::<calls::FindFolders>(body, |name| folders(agent, &name)),
        calls::AssignLogs::NAME => typed::<calls::AssignLogs>(body, |assignments| {
            agent.state.lock().log = assignments.into_iter().next().map(|assignment| assignment.log);
            agent.announce(Event::Roster(agent.roster()));
        }),
        calls::ReadLive::NAME => typed::<calls::ReadLive>(body, |_| Live {
            workers: agent.workers().map(|worker| live(agent, worker)).collect(),
            ..Live::default()
        }),
        calls::FILE => {
            let Fetch { key, .. } = serde_json::from_slice(body).unwrap();
            agent.read(&key).map_or_else(|| StatusCode::NOT_FOUND.into_response(), Reply::into_response)
        }
        // Its open orders, its folders, its stored requests and its history of steps.
        _ => reply::json(&[(); 0]).into_response(),
    }
}

fn live(agent: &Agent, worker: Worker) -> LiveWorker {
    let utilization_percent =
        Some(if agent.is_culprit(&worker) { 9 } else { 85 + worker.pid.cast_unsigned() * 7 % 15 });
    let uuid = format!("GPU-{:036}", worker.pid);
    let gpu = GpuShare {
        uuid,
        utilization_percent,
        own_memory_bytes: Some(60 << 30),
        health: Health::Healthy,
        ..GpuShare::default()
    };
    LiveWorker {
        worker,
        cpu_percent: Some(100),
        memory_bytes: Some(9 << 30),
        gpu_shares: vec![gpu],
        ..LiveWorker::default()
    }
}

fn folders(agent: &Agent, wanted: &RequestName) -> Vec<StoredFolder> {
    let state = agent.state.lock();
    let of_that_name = state.captures.values().filter(|(order, _)| order.request.name == wanted.name);
    let folders = of_that_name.map(|(order, entry)| StoredFolder {
        folder: order.request.folder(),
        traces: entry
            .traces
            .iter()
            .filter(|trace| trace.is_kept())
            .map(|trace| trace.file_name().into())
            .collect(),
        has_manifest: state.manifest_files.contains_key(&order.request.file(MANIFEST_STATUS).to_string()),
        namespace_uid: order.namespace_uid.clone(),
        ..StoredFolder::default()
    });
    folders.collect()
}

/// Every entry and the roster, and then each change.
fn event_stream(agent: &Agent) -> Response {
    let changes = stream::unfold(agent.events.subscribe(), async |mut events| {
        Some((events.recv().await.ok()?, events))
    });
    let mut known = vec![Event::Roster(agent.roster())];
    let state = agent.state.lock();
    known.extend(
        state
            .captures
            .values()
            .map(|(order, entry)| Event::Entry { request: order.request.clone(), entry: entry.clone() }),
    );
    let line = |event| Ok::<_, Infallible>(serde_json::to_string(&event).unwrap() + "\n");
    reply::stream(stream::iter(known).chain(changes).map(line)).into_response()
}
