//! From a caller's URL to its answer. `docs/routes.md` lists the routes.

use std::sync::Arc;

use gputrace_api::gateway::{About, Installation};
use gputrace_api::{GpuTraceRequestSpec, Target, ticket};
use gputrace_protocol::storage::{Fetch, FileKey, MAX_NAME, Place, StoredFolder, is_name};
use gputrace_service::Bucket;
use http::{HeaderMap, StatusCode};
use kube::Client;
use serde::Deserialize;
use tokio::sync::Semaphore;
use warp::filters::BoxedFilter;
use warp::path::Tail;
use warp::reply::{self, Response};
use warp::{Filter, Reply};

use super::downloads::{self, DownloadLimits};
use super::installation::Examiner;
use super::live::{GpuScope, read_live};
use super::process_list::{Checks, list_processes};
use super::refusal::Refusal;
use super::steps::read_steps;
use super::tickets::{Caller, Tickets};
use super::workers::page_of;
use crate::agents::Agents;
use crate::policy::Policy;
use crate::results::{Files, FolderMatch, NamespaceFiles};
use crate::target::Resolver;

/// The most calls at once that are not downloads. Each may ask every agent.
const MAX_INQUIRIES: usize = 16;

pub struct Gateway {
    resolver: Arc<Resolver>,
    agents: Arc<Agents>,
    bucket: Option<Bucket>,
    examiner: Examiner,
    files: NamespaceFiles,
    policy: Policy,
    tickets: Arc<Tickets>,
    downloads: DownloadLimits,
    inquiries: Semaphore,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Query {
    /// Where to look for a file first, as [`Place::parse`] reads it.
    node: String,
    /// A request's `spec.target`, as JSON.
    target: Option<String>,
    rehearse: bool,
    all_nodes: bool,
    /// Counted from 1.
    page: usize,
}

impl Gateway {
    /// `home` is gputrace's own namespace.
    pub fn new(
        client: Client,
        home: String,
        resolver: Arc<Resolver>,
        files: Files,
        policy: Policy,
        tickets: Arc<Tickets>,
    ) -> Self {
        Self {
            resolver,
            agents: Arc::clone(&files.agents),
            bucket: files.bucket.clone(),
            examiner: Examiner { client: client.clone(), home, gpu_nodes: files.agents.nodes().clone() },
            files: NamespaceFiles::new(files, client),
            policy,
            tickets,
            downloads: DownloadLimits::new(),
            inquiries: Semaphore::new(MAX_INQUIRIES),
        }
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
            || Refusal::new(StatusCode::NOT_FOUND, "No such route. Is the plugin newer than the operator?");
        let ["v1", "namespaces", namespace, ref route @ ..] = parts[..] else { return Err(no_route()) };
        let caller = self.tickets.check(namespace, header(ticket::HEADER)).await?;
        if !parts.iter().all(|part| is_name(part)) {
            return Err(Refusal::bad_request("Each part of the path must be a plain name"));
        }
        let query: Query = serde_urlencoded::from_str(query).map_err(Refusal::bad_request)?;

        if let ["files", folder, file] = *route {
            let key = FileKey { namespace: namespace.into(), folder: folder.into(), file: file.into() };
            let fetch = Fetch { key, offset: downloads::parse_range(header("range"))? };
            return self.download(&caller, &Place::parse(&query.node), &fetch).await;
        }
        let _permit = self.inquiries.try_acquire().map_err(|_| Refusal::busy(MAX_INQUIRIES, "inquiries"))?;
        let target =
            query.target.as_deref().map(serde_json::from_str).transpose().map_err(Refusal::bad_request)?;
        let (resolver, agents, target) = (&self.resolver, &self.agents, &target.unwrap_or_default());
        let answer = match *route {
            ["about"] => reply::json(&self.about(namespace).await),
            ["installation"] => reply::json(&self.installation(namespace, target).await?),
            ["kept", name] => reply::json(&self.kept(&caller, name).await?),
            ["stored"] => reply::json(&self.files.of_deleted_requests(&caller.namespace).await?),
            ["steps"] => reply::json(&read_steps(resolver, agents, namespace, target).await?),
            ["processes"] => {
                let checks = if query.rehearse { Checks::AsBeforeATrace } else { Checks::Skipped };
                reply::json(&list_processes(resolver, agents, namespace, target, checks).await?)
            }
            ["live"] => {
                let gpus = if query.all_nodes { GpuScope::AllNodes } else { GpuScope::Workers };
                reply::json(&read_live(resolver, agents, namespace, target, gpus).await?)
            }
            ["workers"] => reply::json(&page_of(
                read_live(resolver, agents, namespace, target, GpuScope::Workers).await?,
                query.page,
            )),
            _ => return Err(no_route()),
        };
        Ok(answer.into_response())
    }

    async fn download(&self, caller: &Caller, place: &Place, fetch: &Fetch) -> Result<Response, Refusal> {
        let permit = self.downloads.admit(&caller.namespace.name)?;
        let Some(download) = self.files.open(&caller.namespace, place, fetch).await? else {
            let cause = match place {
                Place::Node(_) => "The file has expired, or went with its node",
                Place::Bucket => "The file has expired, or lies below an earlier storage.url",
            };
            return Err(Refusal::new(
                StatusCode::GONE,
                format!("{cause}: see the request's status.storage."),
            ));
        };
        tracing::info!(ticket = caller.ticket, file = %fetch.key, offset = fetch.offset, bytes = download.length, "download");
        downloads::respond(download, fetch.offset, permit)
    }

    /// Lists what is left of the requests that had this name. Doubt is an error, which every release of
    /// the plugin shows.
    async fn kept(&self, caller: &Caller, name: &str) -> Result<Vec<StoredFolder>, Refusal> {
        match self.files.find(&caller.namespace, name).await? {
            FolderMatch::Sure(folders) => Ok(folders),
            FolderMatch::Ambiguous(folders) => {
                let message = format!(
                    "These traces may be of another request, since an earlier release noted only the first \
                     {MAX_NAME} characters of a name. Choose one with `kubectl gputrace get FOLDER`:\n  {}",
                    folders.join("\n  ")
                );
                Err(Refusal::new(StatusCode::CONFLICT, message))
            }
        }
    }

    async fn installation(&self, namespace: &str, target: &Target) -> anyhow::Result<Installation> {
        let nodes = self.resolver.resolve_all(namespace, target).await?.nodes.into_keys().collect();
        Ok(self.examiner.examine(namespace, &nodes).await?)
    }

    async fn about(&self, namespace: &str) -> About {
        let mut about = About {
            version: gputrace_service::VERSION.to_owned(),
            refusal: self.policy.check(namespace, &GpuTraceRequestSpec::default()).err(),
            ..About::default()
        };
        if let Some(bucket) = &self.bucket {
            about.bucket = Some(bucket.url().to_owned());
            about.bucket_error = bucket.try_as_operator().await.err();
        }
        about
    }
}
