//! Keeps others out of the dashboard. The server acts with the user's credentials, so no other page or
//! user may reach it.

use std::net::SocketAddr;
use std::sync::Arc;

use http::header::{self, HeaderValue};
use http::{HeaderMap, StatusCode};
use sha2::{Digest, Sha256};
use tokio::sync::Mutex;
use warp::filters::BoxedFilter;
use warp::reply::Response;
use warp::{Filter, Reply};

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'self'; frame-ancestors 'none'";

/// Gives the path below the token, or why the call is refused.
pub fn admit<'a>(token: &str, path: &'a str, headers: &HeaderMap) -> Result<&'a str, &'static str> {
    let host = headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    // Any port, so that an SSH tunnel works. It is the name that DNS rebinding cannot fake.
    let (name, port) = host.split_once(':').unwrap_or((host, "80"));
    if !matches!(name, "127.0.0.1" | "localhost") || port.parse::<u16>().is_err() {
        return Err("The dashboard answers only to the host names 127.0.0.1 and localhost.");
    }
    if headers.get(header::ORIGIN).is_some_and(|origin| *origin != format!("http://{host}")) {
        return Err("The dashboard takes no calls from other pages.");
    }
    let path = path.trim_start_matches('/');
    let (given, rest) = path.split_once('/').unwrap_or((path, ""));
    // Comparing hashes tells a timing attack nothing of the token.
    if Sha256::digest(given) != Sha256::digest(token) {
        return Err("Open the URL that `kubectl gputrace ui` printed. It has a new token at each start.");
    }
    Ok(rest)
}

/// Makes an address that leads to `url` only once, and the route that serves it. A browser is started with
/// that address, since every user of the machine can read its command line.
pub fn one_time_redirect(server: SocketAddr, url: String) -> (String, BoxedFilter<(Response,)>) {
    let (code, url) = (uuid::Uuid::new_v4().simple().to_string(), Arc::new(Mutex::new(Some(url))));
    let address = format!("http://{server}/{code}");
    let redirect = move || {
        let url = Arc::clone(&url);
        async move {
            let url = url.lock().await.take().ok_or_else(warp::reject)?;
            let reply = warp::reply::with_header(StatusCode::SEE_OTHER, header::LOCATION, url);
            Ok::<_, warp::Rejection>(harden(reply.into_response()))
        }
    };
    (address, warp::path(code).and_then(redirect).boxed())
}

/// Adds the headers that keep other pages, and caches, away from a response.
pub fn harden(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        // The token is in the URL. With `no-referrer`, our own forms would send no Origin either.
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
