//! One HTTP/2 connection to an agent, over mutual TLS.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use gputrace_api::AgentInfo;
use gputrace_protocol::Event;
use gputrace_protocol::calls::{self, Call, MAX_BODY};
use gputrace_protocol::storage::Fetch;
use gputrace_service::Download;
use gputrace_service::tls::Identity;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::io::StreamReader;

/// A node that is cut off shows after twice this.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// How much of a file an agent may send ahead of its reader.
const STREAM_WINDOW: u32 = 512 << 10;

#[derive(Clone)]
pub struct Connection {
    sender: SendRequest<Full<Bytes>>,
    address: SocketAddr,
    tls: TlsConnector,
}

impl Connection {
    pub async fn open(agent: &AgentInfo, identity: &Identity) -> anyhow::Result<Self> {
        let address = agent.address.parse().context("its GpuNode has no valid address")?;
        Self::dial(address, TlsConnector::from(Arc::new(identity.client(agent.fingerprint.clone())?))).await
    }

    /// Opens another connection to the same agent.
    pub async fn another(&self) -> anyhow::Result<Self> {
        Self::dial(self.address, self.tls.clone()).await
    }

    async fn dial(address: SocketAddr, tls: TlsConnector) -> anyhow::Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let stream = tls.connect(address.ip().into(), stream).await?;
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new()).keep_alive_interval(PING_INTERVAL).keep_alive_timeout(PING_INTERVAL);
        // The calls have few headers, and a table of them would take 3 kB for each agent.
        http.header_table_size(0);
        let (sender, connection) =
            http.initial_stream_window_size(STREAM_WINDOW).handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self { sender, address, tls })
    }

    /// Opens a stored file. `None` means that the agent does not have it.
    pub async fn file(&mut self, fetch: &Fetch) -> anyhow::Result<Option<Download>> {
        let answer = self.request(http::Method::POST, calls::FILE, serde_json::to_vec(fetch)?).await?;
        if answer.status() == http::StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let body = successful(answer).await?;
        let length = hyper::body::Body::size_hint(&body).exact().context("it gave no length")?;
        Ok(Some(Download { length, bytes: body.into_data_stream().map_err(std::io::Error::other).boxed() }))
    }

    pub async fn call<C: Call>(&mut self, body: &C::Body) -> anyhow::Result<C::Answer> {
        let body = self.send(http::Method::POST, C::NAME, serde_json::to_vec(body)?).await?;
        Ok(serde_json::from_slice(&read_whole(body).await?)?)
    }

    pub async fn events(&mut self) -> anyhow::Result<impl Stream<Item = anyhow::Result<Event>> + use<>> {
        let bytes = self.send(http::Method::GET, calls::EVENTS, Vec::new()).await?.into_data_stream();
        // An idle stream keeps no buffer, nor a piece of the connection's, since there are thousands of them.
        let copies = bytes.map_ok(|bytes| Bytes::copy_from_slice(&bytes)).map_err(std::io::Error::other);
        Ok(stream::try_unfold(StreamReader::new(copies), async |mut reader| {
            let mut line = Vec::new();
            if (&mut reader).take(MAX_BODY as u64).read_until(b'\n', &mut line).await? == 0 {
                return Ok(None);
            }
            Ok(Some((serde_json::from_slice(&line)?, reader)))
        }))
    }

    /// Sends a request, and gives the body of a successful answer.
    async fn send(&mut self, method: http::Method, name: &str, body: Vec<u8>) -> anyhow::Result<Incoming> {
        successful(self.request(method, name, body).await?).await
    }

    async fn request(
        &mut self,
        method: http::Method,
        name: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<http::Response<Incoming>> {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("https://agent/{}/{name}", calls::VERSION))
            .header(http::header::CONTENT_TYPE, "application/json")
            .header(http::header::CONTENT_LENGTH, body.len())
            .body(Full::from(body))?;
        Ok(self.sender.send_request(request).await?)
    }
}

async fn successful(answer: http::Response<Incoming>) -> anyhow::Result<Incoming> {
    let (head, body) = answer.into_parts();
    if !head.status.is_success() {
        bail!("it answered {}: {}", head.status, String::from_utf8_lossy(&read_whole(body).await?));
    }
    Ok(body)
}

async fn read_whole(body: Incoming) -> anyhow::Result<Bytes> {
    Ok(Limited::new(body, MAX_BODY).collect().await.map_err(|error| anyhow!(error))?.to_bytes())
}
