//! Calls to the operator's gateway, as the plugin makes them but without the API server's proxy.

use std::sync::atomic::{AtomicUsize, Ordering};

use gputrace_api::{GpuTraceTicket, ticket};
use gputrace_protocol::storage::{FileKey, Place, StoredFolder};
use gputrace_tests::{api, program, until};
use serde_json::json;

use super::operator::Operator;

static TICKETS: AtomicUsize = AtomicUsize::new(0);

/// A user with a ticket.
pub struct Caller {
    url: String,
    header: String,
}

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    pub body: String,
}

impl Caller {
    /// Makes a ticket in the namespace, and waits until the operator knows it.
    pub fn new(operator: &Operator, namespace: &str) -> Self {
        let name = format!("ticket-{}", TICKETS.fetch_add(1, Ordering::Relaxed));
        let tickets = format!("{}/namespaces/{namespace}/gputracetickets", api::GROUP);
        api::create(&tickets, &json!(GpuTraceTicket::issue(&name, "token", 600)));
        let url = format!("https://{}/v1/namespaces/{namespace}", operator.replica().gateway);
        let caller = Self { url, header: format!("{}: {name}:token", ticket::HEADER) };
        until("the ticket", || (caller.get("no-route").code == 404).then_some(()));
        caller
    }

    pub fn get(&self, route: &str) -> Answer {
        // The operator signs its own certificate.
        let flags = [
            "--disable",
            "--silent",
            "--show-error",
            "--insecure",
            "--noproxy",
            "*",
            "--write-out",
            "%{http_code}",
        ];
        let output = program("curl")
            .args(flags)
            .args(["--header", &self.header, &format!("{}/{route}", self.url)])
            .bytes()
            .unwrap();
        let (body, code) = output.split_at(output.len() - 3);
        Answer {
            code: String::from_utf8_lossy(code).parse().unwrap(),
            body: String::from_utf8_lossy(body).into(),
        }
    }

    pub fn file(&self, key: &FileKey, place: &Place) -> Answer {
        self.get(&format!("files/{}/{}?node={}", key.folder, key.file, place.node().unwrap_or_default()))
    }

    /// The names of the folders that the operator lists for a request's name.
    #[track_caller]
    pub fn kept(&self, name: &str) -> Vec<String> {
        let answer = self.get(&format!("kept/{name}"));
        let found: Vec<StoredFolder> = serde_json::from_str(&answer.body).expect(&answer.body);
        // Another test's agent may be dead.
        found.into_iter().filter(|found| found.error.is_none()).map(|found| found.folder).collect()
    }
}
