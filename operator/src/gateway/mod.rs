//! The users' way to traces and processes. Every replica serves it, behind the API server's proxy.

mod downloads;
mod inspection;
mod live;
mod outliers;
mod tickets;

use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use gputrace_api::agent::Fetch;
use gputrace_api::gateway::About;
use gputrace_api::storage::{FileKey, is_name};
use gputrace_api::{GpuTraceRequestSpec, ticket};
use http::{HeaderMap, StatusCode};
use kube::core::Status;
use serde::Deserialize;
use tokio::sync::Semaphore;
use warp::filters::BoxedFilter;
use warp::path::Tail;
use warp::reply::{self, Response};
use warp::{Filter, Reply};

use self::downloads::Downloads;
pub use self::tickets::Tickets;
use crate::policy::Policy;
use crate::results::Files;
use crate::target::Resolver;

/// Calls that may each ask every agent.
const MAX_INQUIRIES: usize = 16;
const PROBE: Duration = Duration::from_secs(5);

pub struct Gateway {
    resolver: Arc<Resolver>,
    files: Files,
    policy: Policy,
    tickets: Tickets,
    downloads: Downloads,
    inquiries: Semaphore,
}

pub struct Refusal(StatusCode, String);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Query {
    node: String,
    /// A request's `spec.target`, as JSON.
    target: Option<String>,
    rehearse: bool,
    all_nodes: bool,
}

impl Gateway {
    pub fn new(resolver: Arc<Resolver>, files: Files, policy: Policy, tickets: Tickets) -> Self {
        let (downloads, inquiries) = (Downloads::default(), Semaphore::new(MAX_INQUIRIES));
        Self { resolver, files, policy, tickets, downloads, inquiries }
    }

    pub fn routes(self) -> BoxedFilter<(Response,)> {
        let gateway = Arc::new(self);
        let query = warp::query::raw().or(warp::any().map(String::new)).unify();
        let answer = move |path: Tail, query: String, headers: HeaderMap| {
            let gateway = Arc::clone(&gateway);
            async move {
                gateway.answer(path.as_str(), &query, &headers).await.unwrap_or_else(Refusal::into_response)
            }
        };
        warp::get()
            .and(warp::path::tail())
            .and(query)
            .and(warp::header::headers_cloned())
            .then(answer)
            .boxed()
    }

    async fn answer(&self, path: &str, query: &str, headers: &HeaderMap) -> Result<Response, Refusal> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
        let parts: Vec<_> = path.split('/').collect();
        let no_route =
            || Refusal(StatusCode::NOT_FOUND, "No such route. Is the plugin newer than the operator?".into());
        let ["v1", "namespaces", namespace, route @ ..] = &parts[..] else { return Err(no_route()) };
        let ticket = self.tickets.check(namespace, header(ticket::HEADER)).await?;
        if !parts.iter().all(|part| is_name(part)) {
            return Err(Refusal::bad("Each part of the path must be a plain name"));
        }
        let query: Query = serde_urlencoded::from_str(query).map_err(Refusal::bad)?;

        if let ["files", folder, file] = *route {
            let key = FileKey { namespace: (*namespace).into(), folder: folder.into(), file: file.into() };
            let fetch = Fetch { key, offset: downloads::offset(header("range"))? };
            return self.downloads.serve(&self.files, &query.node, fetch, &ticket).await;
        }
        let _place = self.inquiries.try_acquire().map_err(|_| Refusal::busy(MAX_INQUIRIES, "inquiries"))?;
        let target = query
            .target
            .as_deref()
            .map(serde_json::from_str)
            .transpose()
            .map_err(Refusal::bad)?
            .unwrap_or_default();
        Ok(match *route {
            ["about"] => reply::json(&self.about(namespace).await),
            ["kept", name] => reply::json(&self.files.kept(namespace, name).await?),
            ["processes"] => {
                reply::json(&inspection::inspect(self, namespace, target, query.rehearse).await?)
            }
            ["live"] => reply::json(&live::live(self, namespace, target, query.all_nodes).await?),
            _ => return Err(no_route()),
        }
        .into_response())
    }

    async fn about(&self, namespace: &str) -> About {
        let mut about = About {
            version: gputrace_service::VERSION.to_owned(),
            refusal: self.policy.check(namespace, &GpuTraceRequestSpec::default()).err(),
            ..About::default()
        };
        if let Some(bucket) = &self.files.bucket {
            about.bucket = Some(bucket.url().to_owned());
            about.bucket_error = match tokio::time::timeout(PROBE, bucket.list(namespace).try_next()).await {
                Ok(listed) => listed.err().map(|error| error.to_string()),
                Err(_) => Some("it did not answer in time".to_owned()),
            };
        }
        about
    }
}

impl Refusal {
    fn bad(cause: impl std::fmt::Display) -> Self {
        Self(StatusCode::BAD_REQUEST, format!("{cause}."))
    }

    fn busy(limit: usize, what: &str) -> Self {
        Self(
            StatusCode::TOO_MANY_REQUESTS,
            format!("The operator serves {limit} {what} at once. Try again soon."),
        )
    }

    /// As the API server would put it, so that kubectl shows the message.
    fn into_response(self) -> Response {
        let mut status = serde_json::json!(Status::failure(&self.1, "Gateway").with_code(self.0.as_u16()));
        (status["kind"], status["apiVersion"]) = ("Status".into(), "v1".into());
        reply::with_status(reply::json(&status), self.0).into_response()
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::BAD_GATEWAY, format!("{error:#}"))
    }
}
