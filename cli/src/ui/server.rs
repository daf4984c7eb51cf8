//! The `ui` command: it starts the dashboard's server, and stops it at a signal.

use std::io::Write;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use warp::Filter;

use super::guard;
use super::prepared::Prepared;
use super::routes::{Call, Dashboard, Source};
use super::source::cluster::ClusterSource;
use super::source::disk::DiskSource;
use crate::client::cluster::ClusterFlags;
use crate::output::note;
use crate::signals;

const MAX_FORM_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Ui {
    /// Show the traces in this folder, with no cluster.
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,

    /// The port on 127.0.0.1 [default: a free one].
    #[arg(long, default_value_t = 0, hide_default_value = true)]
    port: u16,

    /// Only print the URL.
    #[arg(long)]
    no_browser: bool,

    /// Where Perfetto's UI is served.
    #[arg(long, env = "GPUTRACE_PERFETTO_URL", default_value = "https://ui.perfetto.dev", value_parser = web_address, value_name = "URL")]
    perfetto_url: String,
}

fn web_address(text: &str) -> Result<String, &'static str> {
    let is_web =
        text.parse::<http::Uri>().is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")));
    is_web.then(|| text.to_owned()).ok_or("write an address that begins with https:// or http://")
}

impl Ui {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<()> {
        let source = match self.folder {
            Some(folder) => Source::Disk(DiskSource::open(folder)?),
            None => {
                Source::Cluster(Box::new(ClusterSource::new(flags.connect().await?, flags.namespace.clone())))
            }
        };
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, self.port))
            .await
            .with_context(|| format!("cannot listen on 127.0.0.1:{}; choose another --port", self.port))?;
        let token = uuid::Uuid::new_v4().simple().to_string();
        let url = format!("http://{}/{token}/", listener.local_addr()?);
        let (first_url, redirect) = guard::one_time_redirect(listener.local_addr()?, url.clone());
        let dashboard =
            Arc::new(Dashboard { source, token, perfetto: self.perfetto_url, prepared: Prepared::default() });

        let (serving, text) = (Arc::clone(&dashboard), || warp::any().map(String::new));
        let body =
            warp::post().and(warp::body::content_length_limit(MAX_FORM_BYTES)).and(warp::body::bytes());
        let body = body.map(|bytes: bytes::Bytes| Some(bytes)).or(warp::get().map(|| None)).unify();
        let call = warp::path::full()
            .and(warp::query::raw().or(text()).unify())
            .and(warp::header::headers_cloned())
            .and(body);
        let routes = call.then(move |path: warp::path::FullPath, query, headers, form| {
            let dashboard = Arc::clone(&serving);
            async move {
                guard::harden(
                    dashboard.answer(Call { path: path.as_str().to_owned(), query, headers, form }).await,
                )
            }
        });
        tokio::spawn(warp::serve(redirect.or(routes)).incoming(listener).run());

        let stop = signals::catch_stop()?;
        writeln!(std::io::stdout(), "{url}")?;
        note("Whoever has this URL acts as you, from this machine. Ctrl-C stops the dashboard.");
        if !self.no_browser && open::that_detached(first_url).is_err() {
            note("No browser could be started: open the URL yourself.");
        }
        // Returning drops each call in flight, and with it the folder of its downloads.
        stop.await;
        if let Source::Cluster(cluster) = &dashboard.source {
            cluster.close().await;
        }
        Ok(())
    }
}
