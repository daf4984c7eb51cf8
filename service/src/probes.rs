//! `/healthz`, `/readyz` and `/metrics`, over plain HTTP.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use prometheus_client::registry::Registry;
use warp::Filter;
use warp::http::StatusCode;
use warp::reply::{with_header, with_status};

use crate::tasks::spawn_or_exit;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(clap::Args, Debug)]
pub struct Probes {
    /// The address for /healthz, /readyz and /metrics.
    #[arg(long, default_value = "127.0.0.1")]
    metrics_ip: IpAddr,

    /// The port for them; 0 takes a free one. Without it, they are not served.
    #[arg(long)]
    metrics_port: Option<u16>,
}

/// Whether the program has finished starting.
#[derive(Clone, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn set_ready(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Serves in the background.
pub async fn serve_probes(probes: &Probes, metrics: Registry) -> anyhow::Result<Readiness> {
    let Some(port) = probes.metrics_port else { return Ok(Readiness::default()) };
    let address = SocketAddr::new(probes.metrics_ip, port);
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}; choose another with --metrics-port"))?;
    let readiness = Readiness::default();
    let (ready, metrics) = (readiness.clone(), Arc::new(metrics));

    let healthz = warp::path!("healthz").map(|| "ok");
    let readyz = warp::path!("readyz").map(move || {
        if ready.0.load(Ordering::Relaxed) {
            with_status("ok", StatusCode::OK)
        } else {
            with_status("waiting for the API server", StatusCode::SERVICE_UNAVAILABLE)
        }
    });
    let metrics = warp::path!("metrics").map(move || {
        let mut text = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &metrics);
        with_header(text, "content-type", OPEN_METRICS)
    });
    let server = warp::serve(warp::get().and(healthz.or(readyz).or(metrics))).incoming(listener).run();
    spawn_or_exit("the probes' server", server);
    Ok(readiness)
}
