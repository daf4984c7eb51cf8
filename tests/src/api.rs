//! Calls to the API server through one `kubectl proxy`. To start kubectl for each would take a third of
//! the tests' CPU time.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::LazyLock;

use serde_json::Value;

use crate::command::{Background, client, start, wait_timeout};

/// The prefix of gputrace's resources.
pub const GROUP: &str = "/apis/gputrace.dev/v1alpha1";

struct Proxy {
    url: String,
    http: ureq::Agent,
    _process: Background,
}

static PROXY: LazyLock<Proxy> = LazyLock::new(|| {
    // A static is never dropped. The shell's input closes when this program ends, however it ends.
    let mut shell = client("sh", "-c").args(["kubectl proxy --port=0 & exec >&-; read -r _; kill $!"]);
    shell.command.stdin(Stdio::piped());
    let (process, address) =
        start(shell, |line| Some(line.strip_prefix("Starting to serve on ")?.to_owned()));
    Proxy { url: format!("http://{address}"), http: http(), _process: process }
});

/// A client that uses no proxy, and takes no status for an error.
pub fn http() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into()
}

/// Gives the body of a successful answer, or else the error.
fn call(method: &str, path: &str, body: Option<&Value>) -> Result<ureq::Body, String> {
    let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    let request = ureq::http::Request::builder()
        .method(method)
        .uri(format!("{}{path}", PROXY.url))
        .header("content-type", content_type)
        // The proxy can spoil a connection that has carried a stream, and a new one costs little.
        .header("connection", "close")
        .body(body.map(Value::to_string).unwrap_or_default())
        .unwrap();
    let request = PROXY.http.configure_request(request).timeout_global(Some(wait_timeout())).build();
    let answer = PROXY.http.run(request).map_err(|error| format!("{method} {path}: {error}"))?;
    if answer.status().is_success() {
        return Ok(answer.into_body());
    }
    Err(format!("{method} {path}: {}", answer.into_body().read_to_string().unwrap_or_default()))
}

fn parsed(body: ureq::Body) -> Result<Value, String> {
    serde_json::from_reader(BufReader::new(body.into_reader())).map_err(|error| error.to_string())
}

pub fn get(path: &str) -> Result<Value, String> {
    parsed(call("GET", path, None)?)
}

pub fn get_text(path: &str) -> Result<String, String> {
    call("GET", path, None)?.into_with_config().lossy_utf8(true).read_to_string().map_err(|e| e.to_string())
}

/// The lines of a stream, such as a watch or a log, until it ends or fails.
pub(crate) fn lines(path: &str) -> impl Iterator<Item = String> + use<> {
    let body = call("GET", path, None).into_iter();
    body.flat_map(|body| BufReader::new(body.into_reader()).lines().map_while(Result::ok))
}

/// Adds an object to a collection, and gives it as it was stored. An unknown field is an error.
#[track_caller]
pub fn create(collection: &str, object: &Value) -> Value {
    call("POST", &format!("{collection}?fieldValidation=Strict"), Some(object)).and_then(parsed).unwrap()
}

#[track_caller]
pub fn merge_patch(path: &str, change: &Value) {
    call("PATCH", path, Some(change)).and_then(parsed).unwrap();
}

/// Does not wait until the object, or the collection, is gone.
pub fn delete(path: &str) -> Result<Value, String> {
    parsed(call("DELETE", path, None)?)
}
