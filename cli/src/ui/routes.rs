//! From a URL to a page, its JSON, or a file. `docs/routes.md` lists them.

use anyhow::{Context, bail};
use bytes::Bytes;
use gputrace_protocol::storage::is_name;
use http::{HeaderMap, StatusCode, header};
use maud::Markup;
use serde::Serialize;
use serde_json::json;
use warp::Reply;
use warp::reply::{self, Response};

use super::files::{self, FileChoice};
use super::prepared::Prepared;
use super::query::Query;
use super::source::cluster::ClusterSource;
use super::source::disk::DiskSource;
use super::source::form::{Submission, TraceForm};
use super::{guard, pages};
use crate::client::refusal::Refusal;
use crate::output::explain;

/// With this header, a page's URL gives only what is inside `<main>`.
const FRAGMENT_HEADER: &str = "x-fragment";

/// With this header, a download's URL gives only the URL of the finished download.
const PREPARE_HEADER: &str = "x-prepare";

/// What the dashboard shows.
pub enum Source {
    Cluster(Box<ClusterSource>),
    Disk(DiskSource),
}

pub struct Dashboard {
    pub source: Source,
    /// The secret with which every path begins.
    pub token: String,
    /// The URL of Perfetto's UI.
    pub perfetto: String,
    pub prepared: Prepared,
}

/// One HTTP request to the dashboard.
pub struct Call {
    pub path: String,
    pub query: String,
    pub headers: HeaderMap,
    /// The body of a POST.
    pub form: Option<Bytes>,
}

/// How a model is sent: as JSON, or as the HTML inside the page's `<main>`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Rendering {
    Json,
    Fragment,
}

impl Rendering {
    fn render<T: Serialize>(self, model: &T, page: impl FnOnce(&T) -> Markup) -> Response {
        match self {
            Self::Json => reply::json(model).into_response(),
            Self::Fragment => html(page(model)),
        }
    }
}

fn html(markup: Markup) -> Response {
    reply::html(markup.into_string()).into_response()
}

fn asset(kind: &str, text: impl Reply) -> Response {
    reply::with_header(text, header::CONTENT_TYPE, kind).into_response()
}

impl Dashboard {
    /// Checks the caller, and gives the response. An error becomes a response too.
    pub async fn answer(&self, call: Call) -> Response {
        let path = match guard::admit(&self.token, &call.path, &call.headers) {
            Ok(path) => path,
            Err(why) => return reply::with_status(why, StatusCode::FORBIDDEN).into_response(),
        };
        let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
        let (rendering, result) = match (&parts[..], &call.form) {
            (["app.js"], _) => return asset("text/javascript", include_str!("app.js")),
            (["app.css"], _) => {
                return asset("text/css", [include_str!("app.css"), gputrace_analysis::render::CSS].concat());
            }
            (["icon.svg"], _) => return asset("image/svg+xml", include_str!("icon.svg")),
            (["api", route @ ..], Some(form)) => (Rendering::Json, self.post(route, form).await),
            (_, Some(_)) => return StatusCode::METHOD_NOT_ALLOWED.into_response(),
            (["api", "prepared", id], None) => {
                (Rendering::Json, self.prepared.take(id).await.map_err(Into::into))
            }
            (["api", route @ ..], None) if call.headers.contains_key(PREPARE_HEADER) => {
                (Rendering::Json, self.prepare(route).await)
            }
            (["api", route @ ..], None) => {
                (Rendering::Json, self.get(route, &call.query, Rendering::Json).await)
            }
            (route, None) if call.headers.contains_key(FRAGMENT_HEADER) => {
                (Rendering::Fragment, self.get(route, &call.query, Rendering::Fragment).await)
            }
            (route, None) => return html(self.shell(route.first().copied())),
        };
        result.unwrap_or_else(|error| {
            let code = Refusal::code_of(&error)
                .and_then(|code| StatusCode::from_u16(code).ok())
                .unwrap_or(StatusCode::BAD_GATEWAY);
            match rendering {
                Rendering::Json => {
                    reply::with_status(reply::json(&json!({"error": explain(&error)})), code).into_response()
                }
                // The page itself is in order: it says what is wrong, and goes on trying.
                Rendering::Fragment => html(pages::error_page(code, &error)),
            }
        })
    }

    fn shell(&self, section: Option<&str>) -> Markup {
        let tabs = match self.source {
            Source::Cluster(_) => pages::CLUSTER_TABS,
            Source::Disk(_) => pages::DISK_TABS,
        };
        pages::shell(&self.token, &self.perfetto, tabs, section)
    }

    async fn prepare(&self, route: &[&str]) -> anyhow::Result<Response> {
        let id = self.prepared.keep(self.get(route, "", Rendering::Json).await?).await;
        Ok(reply::json(&json!({"url": format!("api/prepared/{id}")})).into_response())
    }

    async fn get(&self, route: &[&str], query: &str, rendering: Rendering) -> anyhow::Result<Response> {
        let query = Query::parse(query)?;
        let names = route.iter().copied().chain(query.namespace.as_deref()).chain([query.compare.as_str()]);
        if !names.filter(|name| !name.is_empty()).all(is_name) {
            bail!(Refusal::new(400, "A namespace or name has only letters, digits, `-` and `.`."));
        }
        Ok(match (&self.source, route) {
            (Source::Cluster(cluster), [] | ["runs"]) => {
                rendering.render(&cluster.runs(&query).await?, |runs| pages::runs(runs, &query))
            }
            (Source::Cluster(cluster), ["runs", namespace, name]) => {
                rendering.render(&cluster.run(namespace, name, &query).await?, |run| pages::run(run, &query))
            }
            (Source::Cluster(cluster), ["runs", namespace, name, "gpu-log", node]) => {
                files::attach(cluster.gpu_log(namespace, name, node).await?, &format!("{name}_{node}.csv"))
            }
            (Source::Cluster(cluster), ["traces"]) => {
                rendering.render(&cluster.requests(&query).await?, |list| pages::requests(list, &query))
            }
            (Source::Cluster(cluster), ["traces", namespace, name]) => {
                rendering.render(&cluster.trace(namespace, name, &query).await?, pages::trace)
            }
            (Source::Cluster(cluster), ["nodes"]) => {
                rendering.render(&cluster.nodes(&query).await?, pages::nodes)
            }
            (Source::Cluster(cluster), ["traces", namespace, name, file]) => {
                let wanted = FileChoice::of(file);
                let (folder, traces) = cluster.download(namespace, name, &wanted).await?;
                files::serve(name, wanted, traces, Some(folder)).await?
            }
            (Source::Disk(disk), [] | ["traces"]) => match &disk.folders()?[..] {
                [only] if rendering == Rendering::Fragment => {
                    html(pages::trace(&disk.trace(&only.id, "").await?))
                }
                folders => rendering.render(&json!({"folders": folders}), |_| pages::folders(folders)),
            },
            (Source::Disk(disk), ["traces", "disk", id]) => {
                rendering.render(&disk.trace(id, &query.compare).await?, pages::trace)
            }
            (Source::Disk(disk), ["traces", "disk", id, file]) => {
                let wanted = FileChoice::of(file);
                files::serve("traces", wanted.clone(), disk.files(id, &wanted).await?, None).await?
            }
            _ => bail!(Refusal::new(404, "There is no such page.")),
        })
    }

    async fn post(&self, route: &[&str], form: &[u8]) -> anyhow::Result<Response> {
        let (Source::Cluster(cluster), ["runs", namespace, name, action @ ("trace" | "why" | "manifest")]) =
            (&self.source, route)
        else {
            bail!(Refusal::new(404, "There is no such route."));
        };
        anyhow::ensure!(is_name(namespace) && is_name(name), Refusal::new(400, "That is not a name."));
        let form: TraceForm =
            serde_urlencoded::from_bytes(form).map_err(|error| Refusal::new(400, error.to_string()))?;
        let submission = match *action {
            "trace" => Submission::Trace,
            "why" => Submission::Inspect,
            _ => Submission::Preview,
        };
        let answer = cluster.request(namespace, name, &form, submission).await?;
        let manifest = serde_saphyr::to_string(&answer).context("cannot write the manifest")?;
        Ok(reply::json(&json!({"namespace": namespace, "name": answer.metadata.name, "manifest": manifest}))
            .into_response())
    }
}
