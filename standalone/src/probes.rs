//! `/healthz`, `/readyz` and `/metrics`, over plain HTTP.

use std::io::{self, BufRead, BufReader, Read, Write};

use prometheus_client::registry::Registry;

use crate::connections::Incoming;

const MAX_REQUEST_BYTES: u64 = 16 << 10;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// Answers one request. The daemon serves these only once it is ready.
pub fn answer(mut incoming: Incoming, metrics: &Registry) -> io::Result<()> {
    let lines = BufReader::new(incoming.by_ref().take(MAX_REQUEST_BYTES)).lines();
    // The headers are read too, since closing with unread bytes would reset the connection.
    let head: Vec<_> =
        lines.take_while(|line| !line.as_ref().is_ok_and(String::is_empty)).collect::<io::Result<_>>()?;
    let path = head.first().and_then(|line| line.strip_prefix("GET ")?.split([' ', '?']).next());
    let (status, content_type, body) = match path.map(|path| path.trim_end_matches('/')) {
        Some("/healthz" | "/readyz") => ("200 OK", PLAIN_TEXT, "ok".to_owned()),
        Some("/metrics") => {
            let mut text = String::new();
            prometheus_client::encoding::text::encode(&mut text, metrics).map_err(io::Error::other)?;
            ("200 OK", OPEN_METRICS, text)
        }
        Some(_) => ("404 Not Found", PLAIN_TEXT, "there are /healthz, /readyz and /metrics".to_owned()),
        None => ("405 Method Not Allowed", PLAIN_TEXT, "only GET is served".to_owned()),
    };
    let length = body.len();
    let reply = format!(
        "HTTP/1.1 {status}\r\ncontent-type: {content_type}\r\ncontent-length: {length}\r\nconnection: close\r\n\r\n{body}"
    );
    (&*incoming.into_stream()).write_all(reply.as_bytes())
}
