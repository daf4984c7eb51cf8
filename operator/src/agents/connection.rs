//! One HTTP/2 connection to an agent, over mutual TLS.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use gputrace_api::AgentInfo;
use gputrace_protocol::Event;
use gputrace_protocol::calls::{self, Call, MAX_BODY};
use gputrace_protocol::storage::Fetch;
use gputrace_service::Download;
use gputrace_service::tls::Identity;
use h2::RecvStream;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use tokio::io::{AsyncBufReadExt, AsyncReadExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::io::StreamReader;

use super::http2::{Client, pieces};

#[derive(Clone)]
pub struct Connection {
    client: Client,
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
        Ok(Self { client: Client::over(stream).await?, address, tls })
    }

    /// Opens a stored file. `None` means that the agent does not have it.
    pub async fn file(&self, fetch: &Fetch) -> anyhow::Result<Option<Download>> {
        let answer = self.request(http::Method::POST, calls::FILE, serde_json::to_vec(fetch)?).await?;
        if answer.status() == http::StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let length =
            answer.headers().get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        let bytes = pieces(successful(answer).await?).boxed();
        Ok(Some(Download { length: length.context("it gave no length")?, bytes }))
    }

    pub async fn call<C: Call>(&self, body: &C::Body) -> anyhow::Result<C::Answer> {
        let body = self.send(http::Method::POST, C::NAME, serde_json::to_vec(body)?).await?;
        Ok(serde_json::from_slice(&read_whole(body).await?)?)
    }

    pub async fn events(&self) -> anyhow::Result<impl Stream<Item = anyhow::Result<Event>> + use<>> {
        let bytes = pieces(self.send(http::Method::GET, calls::EVENTS, Vec::new()).await?);
        // An idle stream keeps no buffer, nor a piece of the connection's, since there are thousands of them.
        let copies = bytes.map_ok(|bytes| Bytes::copy_from_slice(&bytes));
        Ok(stream::try_unfold(StreamReader::new(copies), async |mut reader| {
            let mut line = Vec::new();
            if (&mut reader).take(MAX_BODY as u64).read_until(b'\n', &mut line).await? == 0 {
                return Ok(None);
            }
            Ok(Some((serde_json::from_slice(&line)?, reader)))
        }))
    }

    /// Sends a request, and gives the body of a successful answer.
    async fn send(&self, method: http::Method, name: &str, body: Vec<u8>) -> anyhow::Result<RecvStream> {
        successful(self.request(method, name, body).await?).await
    }

    async fn request(
        &self,
        method: http::Method,
        name: &str,
        body: Vec<u8>,
    ) -> anyhow::Result<http::Response<RecvStream>> {
        let request = http::Request::builder()
            .method(method)
            .uri(format!("https://agent/{}/{name}", calls::VERSION))
            .header(CONTENT_TYPE, "application/json")
            .header(CONTENT_LENGTH, body.len())
            .body(body.into())?;
        self.client.send(request).await
    }
}

async fn successful(answer: http::Response<RecvStream>) -> anyhow::Result<RecvStream> {
    let (head, body) = answer.into_parts();
    if !head.status.is_success() {
        bail!("it answered {}: {}", head.status, String::from_utf8_lossy(&read_whole(body).await?));
    }
    Ok(body)
}

async fn read_whole(body: RecvStream) -> anyhow::Result<Vec<u8>> {
    let mut whole = Vec::new();
    StreamReader::new(pieces(body)).take(MAX_BODY as u64 + 1).read_to_end(&mut whole).await?;
    ensure!(whole.len() <= MAX_BODY, "its answer is longer than {MAX_BODY} bytes");
    Ok(whole)
}
