//! An HTTP/2 client that costs little while it is idle, since there is one for each of thousands of agents.
//!
//! hyper's client would put a queue of 15 kB and two more tasks around the same `h2` connection.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use futures::{Stream, stream};
use h2::client::SendRequest;
use h2::{Ping, PingPong, RecvStream};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::io::InspectReader;

/// A server that is silent for this long gets a ping, and as long again to answer it.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// How much of one answer a server may send ahead of its reader, and how much of all.
const STREAM_WINDOW: u32 = 512 << 10;
const CONNECTION_WINDOW: u32 = 5 << 20;
const MAX_HEADER_BYTES: u32 = 16 << 10;

/// The connection closes once every clone and every answer is dropped.
#[derive(Clone)]
pub struct Client(SendRequest<Bytes>);

impl Client {
    pub async fn over(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> anyhow::Result<Self> {
        let heard = Arc::new(Notify::new());
        let note = Arc::clone(&heard);
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_header_list_size(MAX_HEADER_BYTES)
            .enable_push(false)
            // The calls have few headers, and a table of them would take 3 kB.
            .header_table_size(0)
            .handshake(InspectReader::new(stream, move |_| note.notify_one()))
            .await?;
        let pings = connection.ping_pong().context("the connection takes no pings")?;
        // Dropping the connection fails whatever still waits for an answer.
        tokio::spawn(async move {
            tokio::select! {
                _ = &mut connection => {}
                () = until_cut_off(pings, &heard) => {}
            }
        });
        Ok(Self(sender))
    }

    pub async fn send(&self, request: http::Request<Bytes>) -> anyhow::Result<http::Response<RecvStream>> {
        let (head, body) = request.into_parts();
        let mut sender = self.0.clone().ready().await?;
        let (answer, mut outgoing) =
            sender.send_request(http::Request::from_parts(head, ()), body.is_empty())?;
        if !body.is_empty() {
            // A server may answer before it has read the body, and its answer then says more than this error.
            let _ = outgoing.send_data(body, true);
        }
        Ok(answer.await?)
    }
}

async fn until_cut_off(mut pings: PingPong, heard: &Notify) {
    loop {
        let is_silent = timeout(PING_INTERVAL, heard.notified()).await.is_err();
        if is_silent && !matches!(timeout(PING_INTERVAL, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return;
        }
    }
}

/// The pieces of an answer's body. The server may send more as each is taken.
pub fn pieces(mut body: RecvStream) -> impl Stream<Item = std::io::Result<Bytes>> + Unpin {
    stream::poll_fn(move |task| {
        let piece = std::task::ready!(body.poll_data(task));
        let released = piece.map(|piece| {
            let piece = piece?;
            body.flow_control().release_capacity(piece.len()).map(|()| piece)
        });
        released.map(|piece| piece.map_err(std::io::Error::other)).into()
    })
}

#[cfg(test)]
mod tests {
    use futures::TryStreamExt;
    use tokio::time::Instant;

    use super::*;

    fn request() -> http::Request<Bytes> {
        http::Request::post("https://agent/call").body(Bytes::from_static(b"{}")).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_to_a_server_that_is_cut_off_fails_after_an_unanswered_ping() {
        let ((ours, _theirs), began) = (tokio::io::duplex(1 << 16), Instant::now());
        assert!(Client::over(ours).await.unwrap().send(request()).await.is_err());
        assert_eq!(began.elapsed(), PING_INTERVAL * 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_quiet_server_keeps_its_connection_and_can_send_more_than_a_window() {
        let ((ours, theirs), length) = (tokio::io::duplex(1 << 16), 2 * CONNECTION_WINDOW as usize);
        tokio::spawn(async move {
            let mut server = h2::server::handshake(theirs).await.unwrap();
            while let Some(Ok((_, mut answer))) = server.accept().await {
                let mut body = answer.send_response(http::Response::new(()), false).unwrap();
                body.send_data(Bytes::from(vec![7; length]), true).unwrap();
            }
        });
        let client = Client::over(ours).await.unwrap();
        tokio::time::sleep(PING_INTERVAL * 10).await;
        let body = client.send(request()).await.unwrap().into_body();
        assert_eq!(pieces(body).try_collect::<Vec<_>>().await.unwrap().concat().len(), length);
    }
}
