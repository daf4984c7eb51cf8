//! The operator's way in: the calls of [`gputrace_protocol::calls`], over mutual TLS.

use std::convert::Infallible;
use std::sync::Arc;

use futures::{StreamExt, stream};
use gputrace_node::capture::service::Captures;
use gputrace_node::pods::Pods;
use gputrace_node::telemetry::gpus::Gpus;
use gputrace_protocol::calls::{self, Call, MAX_BODY};
use gputrace_protocol::{Event, FileSelection, NamespaceName, NodeEntry, Order};
use tokio::sync::{Semaphore, broadcast};
use tokio::task::block_in_place;
use warp::filters::BoxedFilter;
use warp::http::StatusCode;
use warp::reply::{self, Response};
use warp::{Filter, Reply};

use crate::entry::node_entry;
use crate::files::Files;
use crate::large_requests::{keep_manifest_file, outline_inspections, outline_traces};
use crate::runs::live::{Meters, live};
use crate::runs::paces::Paces;
use crate::runs::roster::WorkerIndex;
use crate::surveyor::Surveyor;

/// Calls at work. Each has a thread.
const MAX_CALLS: usize = 64;

type Route = BoxedFilter<(Response,)>;

/// The parts that the calls reach.
pub struct Server {
    pub node: String,
    pub surveyor: Surveyor,
    pub captures: Arc<Captures>,
    pub files: Files,
    pub workers: Arc<WorkerIndex>,
    pub meters: Arc<Meters>,
    pub paces: Arc<Paces>,
    pub pods: Arc<Pods>,
    pub gpus: Gpus,
    pub events: broadcast::Sender<Event>,
}

/// Makes the route of each call.
struct Router {
    server: Arc<Server>,
    permits: Arc<Semaphore>,
}

pub fn routes(server: Server) -> Route {
    let router = Router { server: Arc::new(server), permits: Arc::new(Semaphore::new(MAX_CALLS)) };
    let calls = [
        router.call::<calls::TakeSurvey>(|server, question| Ok(server.surveyor.survey(&question))),
        router.call::<calls::ListProcesses>(|server, request| Ok(server.surveyor.list(&request))),
        router.call::<calls::PlaceOrder>(Server::accept),
        router.call::<calls::TakeInspectionSurvey>(|server, question| {
            Ok(server.surveyor.survey_for_inspection(&question))
        }),
        router.call::<calls::PlaceInspectionOrder>(Server::accept),
        router.call::<calls::Withdraw>(|server, withdrawal| {
            Ok(server.captures.withdraw(&withdrawal).map(|report| node_entry(&server.node, report)))
        }),
        router.call::<calls::ListOpenOrders>(|server, ()| Ok(server.captures.open_requests())),
        router.call::<calls::FindFolders>(|server, name| Ok(server.files.store.catalog.find(&name))),
        router.call::<calls::ListFolders>(|server, ()| Ok(server.files.store.catalog.folders())),
        router.call::<calls::ReadLive>(|server, NamespaceName(namespace)| {
            let sample = server.gpus.watcher.sample().unwrap_or_default();
            Ok(live(
                &namespace,
                &server.workers.roster(),
                &server.meters,
                &server.paces,
                &sample,
                &server.pods,
            ))
        }),
        router.call::<calls::ListStored>(|server, NamespaceName(namespace)| {
            Ok(server.files.store.catalog.requests(&namespace))
        }),
        router.call::<calls::ReadSteps>(|server, NamespaceName(namespace)| {
            Ok(server.paces.histories(&namespace, &server.workers.roster()))
        }),
        router.call::<calls::AssignLogs>(|server, assignments| {
            server.workers.assign(&assignments);
            Ok(())
        }),
        router.call::<calls::OutlineTraces>(|server, traces| outline_traces(&server.files.store, &traces)),
        router.call::<calls::OutlineInspections>(|server, files| {
            outline_inspections(&server.files.store, &files)
        }),
        router.call::<calls::Discard>(|server, FileSelection { request, files }| {
            Ok(server.captures.discard(&request.uid, &files).map(|report| node_entry(&server.node, report)))
        }),
        router.call::<calls::KeepManifestFile>(|server, file| keep_manifest_file(&server.files.store, file)),
        router.file(),
    ];
    calls.into_iter().fold(router.events(), |all, route| all.or(route).unify().boxed())
}

fn path(name: &'static str) -> BoxedFilter<()> {
    warp::path(calls::VERSION).and(warp::path(name)).and(warp::path::end()).boxed()
}

fn posted(name: &'static str) -> BoxedFilter<()> {
    path(name).and(warp::post()).and(warp::body::content_length_limit(MAX_BODY as u64)).boxed()
}

impl Router {
    /// The route of a call, whose handler may block. A body that cannot be read, as with an
    /// unknown kind of capture, gets 400 with the cause.
    fn call<C: Call>(&self, handler: fn(&Server, C::Body) -> anyhow::Result<C::Answer>) -> Route {
        let (server, permits) = (Arc::clone(&self.server), Arc::clone(&self.permits));
        let answer = move |body: C::Body| {
            let (server, permit) = (Arc::clone(&server), Arc::clone(&permits).try_acquire_owned());
            async move {
                let refuse = |status, text: String| reply::with_status(text, status).into_response();
                let Ok(permit) = permit else {
                    return refuse(
                        StatusCode::SERVICE_UNAVAILABLE,
                        format!("{MAX_CALLS} calls are at work already"),
                    );
                };
                let work = move || {
                    let _until_done = permit;
                    handler(&server, body)
                };
                match tokio::task::spawn_blocking(work).await {
                    Ok(Ok(answer)) => reply::json(&answer).into_response(),
                    Ok(Err(error)) => refuse(StatusCode::BAD_REQUEST, format!("{error:#}")),
                    Err(error) => refuse(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
                }
            }
        };
        posted(C::NAME).and(warp::body::json()).then(answer).boxed()
    }

    fn file(&self) -> Route {
        let server = Arc::clone(&self.server);
        let answer =
            move |fetch| block_in_place(|| server.files.fetch(&fetch, |key| server.captures.mark_lost(key)));
        posted(calls::FILE).and(warp::body::json()).map(answer).boxed()
    }

    fn events(&self) -> Route {
        let server = Arc::clone(&self.server);
        path(calls::EVENTS).and(warp::get()).map(move || server.stream_events()).boxed()
    }
}

impl Server {
    fn accept(&self, order: Order) -> anyhow::Result<NodeEntry> {
        let destination = order.purpose.into();
        Ok(node_entry(&self.node, self.captures.accept(order, destination)?))
    }

    /// Streams every entry and the roster, and then each change. A reader that lags is cut off, and starts again.
    fn stream_events(&self) -> Response {
        // Subscribe first, so that no change falls between the two.
        let changes = stream::unfold(self.events.subscribe(), async |mut events| {
            Some((events.recv().await.ok()?, events))
        });
        let reports = self.captures.reports_for_operator().into_iter();
        let mut present: Vec<_> = reports
            .map(|(request, report)| Event::Entry { request, entry: node_entry(&self.node, report) })
            .collect();
        present.push(Event::Roster(self.workers.roster().as_ref().clone()));
        let lines = stream::iter(present).chain(changes).map(|event| {
            let mut line = serde_json::to_vec(&event).unwrap_or_default();
            line.push(b'\n');
            Ok::<_, Infallible>(line)
        });
        reply::stream(lines).into_response()
    }
}
