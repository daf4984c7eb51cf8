//! Calls to the operator, through the API server's proxy and with a ticket.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use gputrace_api::gateway::{Installation, SERVICE, WorkerPage};
use gputrace_api::{GpuNode, GpuTraceTicket, Target, ticket};
use gputrace_protocol::calls::MAX_BODY;
use gputrace_protocol::pace::StepHistory;
use gputrace_protocol::storage::{FileKey, Place};
use gputrace_protocol::{Live, ProcessList};
use http_body_util::{BodyExt, Limited};
use kube::Api;
use kube::api::{DeleteParams, ListParams, PostParams};
use kube::client::Body;
use kube::core::Status;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use uuid::Uuid;

use super::cluster::{Cluster, call};
use super::refusal::{Refusal, RefusalKind};

const TICKET_SECONDS: u32 = 600;
const TICKET_RENEWAL_AGE: Duration = Duration::from_mins(5);
const BODY_TIMEOUT: Duration = Duration::from_mins(1);

/// A client of the operator's gateway, for one namespace.
pub struct Gateway {
    cluster: Cluster,
    /// gputrace's own namespace.
    pub installed_in: String,
    /// True when neither the user nor a `GpuNode` named that namespace.
    pub is_guessed: bool,
    ticket: Mutex<Option<Ticket>>,
}

struct Ticket {
    name: String,
    token: String,
    created: Instant,
}

impl Gateway {
    /// Finds the namespace in which the operator runs.
    pub async fn find(cluster: &Cluster) -> Self {
        let published = async {
            let nodes = Api::<GpuNode>::all(cluster.client.clone());
            let listed = call(nodes.list(&ListParams::default().limit(5))).await.ok()?;
            listed
                .iter()
                .find_map(|node| Some(node.agent()?.namespace.clone()).filter(|name| !name.is_empty()))
        };
        let known =
            if cluster.installed_in.is_some() { cluster.installed_in.clone() } else { published.await };
        Self {
            cluster: cluster.clone(),
            is_guessed: known.is_none(),
            installed_in: known.unwrap_or_else(|| "gputrace".to_owned()),
            ticket: Mutex::default(),
        }
    }

    /// Runs `work`, and then gives the ticket up. One that is left behind expires.
    pub async fn with<T>(cluster: &Cluster, work: impl AsyncFnOnce(&Self) -> T) -> T {
        let gateway = Self::find(cluster).await;
        let result = work(&gateway).await;
        gateway.close().await;
        result
    }

    /// Deletes the ticket, if one was made.
    pub async fn close(&self) {
        self.delete_ticket_if(|_| true).await;
    }

    async fn delete_ticket_if(&self, is_meant: impl FnOnce(&mut Ticket) -> bool) {
        let held = self.ticket.lock().await.take_if(is_meant);
        if let Some(Ticket { name, .. }) = held {
            let _ = call(self.cluster.api::<GpuTraceTicket>().delete(&name, &DeleteParams::default())).await;
        }
    }

    /// Gives the value for the ticket's header. It makes a ticket when there is none, or only an old one.
    pub async fn ticket(&self) -> anyhow::Result<String> {
        let mut held = self.ticket.lock().await;
        let ticket = if let Some(ticket) =
            held.take().filter(|ticket| ticket.created.elapsed() < TICKET_RENEWAL_AGE)
        {
            ticket
        } else {
            // We choose the name, since an audit log shows none that the server made.
            let (name, token) =
                (format!("cli-{}", Uuid::new_v4().simple()), Uuid::new_v4().simple().to_string());
            let ticket = GpuTraceTicket::issue(&name, &token, TICKET_SECONDS);
            call(self.cluster.api().create(&PostParams::default(), &ticket)).await?;
            Ticket { name, token, created: Instant::now() }
        };
        let Ticket { name, token, .. } = held.insert(ticket);
        Ok(format!("{name}:{token}"))
    }

    /// Lists a target's processes.
    pub async fn processes(&self, target: &Target) -> anyhow::Result<ProcessList> {
        self.json(&format!("processes?{}", target_query(target)?)).await
    }

    /// Lists a target's processes, and has the agents make the checks that come before a trace.
    pub async fn rehearse(&self, target: &Target) -> anyhow::Result<ProcessList> {
        self.json(&format!("processes?{}&rehearse=true", target_query(target)?)).await
    }

    /// Has the operator check the label, and the agents of the GPU nodes and of the target's nodes.
    pub async fn installation(&self, target: &Target) -> anyhow::Result<Installation> {
        self.json(&format!("installation?{}", target_query(target)?)).await
    }

    /// Reads the live figures of a target's workers.
    pub async fn live(&self, target: &Target) -> anyhow::Result<Live> {
        self.json(&format!("live?{}", target_query(target)?)).await
    }

    /// Reads one page of a target's live workers, counted from 1.
    pub async fn workers(&self, target: &Target, page: usize) -> anyhow::Result<WorkerPage> {
        self.json(&format!("workers?{}&page={page}", target_query(target)?)).await
    }

    /// Reads the history of a target's step.
    pub async fn steps(&self, target: &Target) -> anyhow::Result<StepHistory> {
        self.json(&format!("steps?{}", target_query(target)?)).await
    }

    /// Reads the live figures of the namespace's workers, and of every node's GPUs.
    pub async fn live_on_all_nodes(&self) -> anyhow::Result<Live> {
        self.json("live?allNodes=true").await
    }

    /// Gets a route, and parses its JSON.
    pub async fn json<T: DeserializeOwned>(&self, route: &str) -> anyhow::Result<T> {
        serde_json::from_slice(&self.bytes(route).await?)
            .context("cannot read the operator's answer; do the versions agree?")
    }

    /// Gets a route whose answer is small enough to hold in memory.
    pub async fn bytes(&self, route: &str) -> anyhow::Result<Vec<u8>> {
        read_body(self.get(route, 0).await?.into_body()).await
    }

    /// Gets a route from a byte offset on, and leaves the body to be streamed.
    pub async fn get(&self, route: &str, offset: u64) -> anyhow::Result<http::Response<Body>> {
        let ticket = self.ticket().await?;
        let answer = self.send(route, offset, Some(ticket.clone())).await;
        if answer.as_ref().is_err_and(|error| Refusal::code_of(error) == Some(403)) {
            // It may have expired while the laptop slept, or reached this replica late. Another call
            // may have replaced it already.
            self.delete_ticket_if(|held| ticket.starts_with(&held.name)).await;
            return self.send(route, offset, Some(self.ticket().await?)).await;
        }
        answer
    }

    /// Checks that the operator answers at all. It sends no ticket, and so needs no right in the namespace.
    pub async fn check_reachable(&self) -> anyhow::Result<()> {
        match self.send("about", 0, None).await {
            Err(error) if Refusal::kind_of(&error) != RefusalKind::ByOperator => Err(error),
            _ => Ok(()),
        }
    }

    async fn send(
        &self,
        route: &str,
        offset: u64,
        ticket: Option<String>,
    ) -> anyhow::Result<http::Response<Body>> {
        let (home, namespace) = (&self.installed_in, &self.cluster.namespace);
        let path =
            format!("/api/v1/namespaces/{home}/services/{SERVICE}/proxy/v1/namespaces/{namespace}/{route}");
        let mut request = http::Request::get(path);
        if let Some(ticket) = ticket {
            request = request.header(ticket::HEADER, ticket);
        }
        if offset > 0 {
            request = request.header(http::header::RANGE, format!("bytes={offset}-"));
        }
        let answer = call(self.cluster.client.send(request.body(Body::from(Vec::new()))?)).await?;
        if answer.status().is_success() {
            return Ok(answer);
        }
        let (code, body) = (answer.status().as_u16(), read_body(answer.into_body()).await?);
        let status = serde_json::from_slice(&body)
            .unwrap_or_else(|_| Status::failure(&String::from_utf8_lossy(&body), ""));
        let remedy = match code {
            _ if status.reason == "Gateway" => {
                return Err(Refusal::new(code, status.message).of_kind(RefusalKind::ByOperator).into());
            }
            403 => format!(
                "If gputrace is not in the namespace {home}, name it with --gputrace-namespace. Otherwise ask an \
                 administrator to add you to the chart value rbac.subjects, or for the Role gputrace-gateway there."
            ),
            404 => format!(
                "Check its pods with `kubectl -n {home} get pods`, or name its namespace with --gputrace-namespace."
            ),
            _ => format!(
                "Check its pods with `kubectl -n {home} get pods`, and that the API server may reach operator.port. \
                 If it cannot reach pods at all, as on EKS with an overlay network, set operator.hostNetwork."
            ),
        };
        Err(Refusal::new(
            code,
            format!("The operator cannot be reached: {}. {remedy}", status.message.trim()),
        )
        .into())
    }
}

/// The route of a stored file.
pub fn file_route(key: &FileKey, place: &Place) -> anyhow::Result<String> {
    anyhow::ensure!(
        key.is_valid(),
        "the server gave the name {:?}, which is not a plain one",
        key.to_string()
    );
    Ok(format!(
        "files/{}/{}?{}",
        key.folder,
        key.file,
        serde_urlencoded::to_string([("node", place.node().unwrap_or_default())])?
    ))
}

fn target_query(target: &Target) -> anyhow::Result<String> {
    Ok(serde_urlencoded::to_string([("target", serde_json::to_string(target)?)])?)
}

async fn read_body(body: Body) -> anyhow::Result<Vec<u8>> {
    let read = tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, 4 * MAX_BODY).collect());
    Ok(read
        .await
        .context("the operator's answer stalled")?
        .map_err(|error| anyhow!(error))?
        .to_bytes()
        .into())
}
