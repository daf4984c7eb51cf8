//! The wiring: what every replica serves, and the controllers that only the leader runs.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use gputrace_service::Tasks;
use gputrace_service::tls::Identity;
use kube::runtime::reflector::Store;
use kube::runtime::watcher;
use kube::{Api, Client};
use kube_lease_manager::{LeaseManager, LeaseManagerBuilder};
use tokio::sync::watch;

use crate::agents::Agents;
use crate::cached_request::CachedRequest;
use crate::events::Events;
use crate::gateway::{Gateway, Tickets};
use crate::metrics::Metrics;
use crate::namespaces::Namespaces;
use crate::policy::{OnDelete, Policy};
use crate::request::{self, RequestWatch};
use crate::results::{self, Erasure, ExpiredRequests, Files, StorageStatuses};
use crate::run::RunMetrics;
use crate::settings::Settings;
use crate::target::Resolver;
use crate::trigger::{Board, FollowUp, Reviewer, Upkeep};
use crate::{identity, node_labels, run};

const LEASE_SECONDS: u64 = 15;
const RENEW_AHEAD_SECONDS: u64 = 8;
/// How long a leader that stops tries to give its lease back.
const LEASE_RELEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// What every replica has, whether or not it leads.
struct Replica {
    client: Client,
    metrics: Metrics,
    run_metrics: RunMetrics,
    agents: Arc<Agents>,
    namespaces: Namespaces,
    resolver: Arc<Resolver>,
    files: Files,
    tickets: Arc<Tickets>,
}

pub async fn run(settings: &Settings, mut stopping: watch::Receiver<bool>) -> anyhow::Result<()> {
    gputrace_service::allow_many_connections();
    let ((metrics, mut exported), run_metrics) = (Metrics::new(), RunMetrics::default());
    exported.sub_registry_with_prefix("run").register_collector(Box::new(run_metrics.clone()));
    let readiness = gputrace_service::serve_probes(&settings.probes, exported).await?;
    let mut tasks = Tasks::default();
    let start = async {
        let replica = Replica::start(settings, metrics, run_metrics, &mut tasks).await?;
        anyhow::Ok((lease(&replica.client, settings).await, replica))
    };
    let (lease, replica) = tokio::select! {
        started = start => started?,
        _ = stopping.wait_for(|&stop| stop) => return Ok(()),
    };
    let (mut leading, election) = lease.watch().await;
    readiness.set_ready();

    // A leader that is frozen or cut off may not know that it has lost the lease. Each of its writes
    // names the version of the request that it read, so none undoes its successor's, and no order
    // to trace goes out before such a write.
    let term = async {
        leading.wait_for(|&leads| leads).await.context("the leader election ended")?;
        tracing::info!("leading");
        replica.metrics.leader.set(1);
        tokio::select! {
            result = replica.lead(settings) => result,
            _ = leading.wait_for(|&leads| !leads) => anyhow::bail!("another replica took the lease"),
        }
    };
    // No step needs finishing: the next leader reads each request's stage from its status.
    let result = tokio::select! {
        result = term => result,
        error = tasks.first_death() => Err(error),
        _ = stopping.wait_for(|&stop| stop) => Ok(()),
    };
    // This gives the lease back, so that the next leader need not wait for it to run out.
    drop(leading);
    let _ = tokio::time::timeout(LEASE_RELEASE_TIMEOUT, election).await;
    result
}

impl Replica {
    /// Fills the caches, and starts the gateway.
    async fn start(
        settings: &Settings,
        metrics: Metrics,
        run_metrics: RunMetrics,
        tasks: &mut Tasks,
    ) -> anyhow::Result<Self> {
        let client = Client::try_default().await.context("no cluster: run in a pod, or set KUBECONFIG")?;
        let identity = Arc::new(Identity::generate()?);
        identity::publish(&client, settings, identity.fingerprint()).await;
        let agents =
            Arc::new(Agents::start(&client, Arc::clone(&identity), metrics.agent_calls.clone()).await?);
        tasks.spawn("the closing of idle links", Arc::clone(&agents).close_idle_links());
        let namespaces = Namespaces::watch(&client).await?;
        let resolver = Arc::new(Resolver::start(&client, agents.nodes().clone()).await?);
        let files = Files::new(Arc::clone(&agents), settings.storage.bucket());
        let tickets = Arc::new(Tickets::watch(&client));

        let address = (settings.gateway_ip, settings.gateway_port);
        let listener = tokio::net::TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address:?}; see --gateway-ip and --gateway-port"))?;
        let gateway = Gateway::new(
            client.clone(),
            settings.namespace.clone(),
            Arc::clone(&resolver),
            files.clone(),
            settings.policy.clone(),
            Arc::clone(&tickets),
        );
        tasks.spawn(
            "the gateway",
            gputrace_service::serve_tls(listener, identity.open_server()?, gateway.routes()),
        );
        Ok(Self { client, metrics, run_metrics, agents, namespaces, resolver, files, tickets })
    }

    /// Runs the controllers until one of them dies. They stop when this future is dropped.
    async fn lead(&self, settings: &Settings) -> anyhow::Result<()> {
        let mut controllers = Tasks::default();
        let watch = RequestWatch::start(&self.client, &mut controllers).await?;
        let (requests, expired) = (watch.requests(), ExpiredRequests::default());
        self.agents.requests.learn(requests.clone());
        let (events, create_events) = Events::new(self.client.clone());
        controllers.spawn("the creation of Events", create_events);

        let bucket_url = self.files.bucket.as_ref().map(|bucket| bucket.url().to_owned());
        let bucket_bytes = bucket_url.as_ref().map(|_| settings.storage.retention().bytes);
        let dependencies = request::Dependencies {
            client: self.client.clone(),
            policy: Policy { bucket_bytes, ..settings.policy.clone() },
            on_delete: settings.on_delete(),
            agents: Arc::clone(&self.agents),
            resolver: Arc::clone(&self.resolver),
            namespaces: self.namespaces.clone(),
            files: self.files.clone(),
            storage: StorageStatuses::new(self.agents.nodes().clone(), bucket_url, expired.clone()),
            metrics: self.metrics.requests.clone(),
            events: events.clone(),
        };
        request::start(dependencies, watch, &mut controllers);

        let runs = run::Dependencies {
            client: self.client.clone(),
            agents: Arc::clone(&self.agents),
            resolver: Arc::clone(&self.resolver),
            requests: requests.clone(),
            keep_for: settings.keep_runs_for.into(),
            follow_up: self.start_triggers(settings, &requests, events, &mut controllers),
            metrics: self.run_metrics.clone(),
        };
        run::start(runs, &mut controllers);

        if settings.on_delete() == OnDelete::EraseTraces {
            let erasure = Erasure {
                client: self.client.clone(),
                files: self.files.clone(),
                namespaces: self.namespaces.clone(),
                requests: requests.clone(),
            };
            erasure.start(&mut controllers);
        }
        if let Some(bucket) = self.files.bucket.clone() {
            let retention =
                results::enforce_retention(bucket, settings.storage.retention(), requests, expired);
            controllers.spawn("the bucket's retention", retention);
        }
        if settings.label_nodes {
            controllers.spawn("the node label controller", node_labels::label_nodes(self.client.clone()));
        }
        controllers.spawn("the deletion of tickets", Arc::clone(&self.tickets).delete_expired());
        Err(controllers.first_death().await)
    }

    /// Starts the upkeep of triggers, and gives the part of them that the run controller drives.
    fn start_triggers(
        &self,
        settings: &Settings,
        requests: &Store<CachedRequest>,
        events: Events,
        controllers: &mut Tasks,
    ) -> FollowUp {
        let (client, policy, board) =
            (self.client.clone(), settings.policy.clone(), Arc::new(Board::default()));
        let changes = gputrace_service::watch(Api::all(client.clone()), watcher::Config::default());
        let triggers = gputrace_service::cache(changes, |_| {});
        let reviewer = Arc::new(Reviewer::new(
            triggers.clone(),
            requests.clone(),
            policy.clone(),
            settings.triggers,
            Arc::clone(&board),
        ));
        let upkeep = Upkeep {
            client: client.clone(),
            triggers,
            requests: requests.clone(),
            reviewer: Arc::clone(&reviewer),
            board: Arc::clone(&board),
            policy,
        };
        controllers.spawn("the upkeep of triggers", upkeep.run());
        FollowUp { client, reviewer, board, requests: requests.clone(), files: self.files.clone(), events }
    }
}

async fn lease(client: &Client, settings: &Settings) -> LeaseManager {
    let build = || {
        LeaseManagerBuilder::new(client.clone(), identity::NAME)
            .with_namespace(&settings.namespace)
            .with_identity(&settings.name)
            .with_duration(LEASE_SECONDS)
            .with_grace(RENEW_AHEAD_SECONDS)
            .build()
    };
    gputrace_service::retry("cannot make the lease", build).await
}
