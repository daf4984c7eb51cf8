//! The plugin against a server that misbehaves in ways that a real cluster cannot be made to.
#![cfg(test)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

const TRACE: &str = "0123456789";

/// A folder with a kubeconfig, which leads to a server on loopback.
struct Cluster(TempDir);

impl Cluster {
    /// Serves one finished request, `slow`. `operator` gets the head of each call for the operator,
    /// and writes the response.
    fn start(operator: impl Fn(&str, TcpStream) + Send + 'static) -> Self {
        let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
        let config = json!({
            "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "namespace": "team"}}],
            "current-context": "c",
        });
        fs::write(folder.path().join("kubeconfig"), config.to_string()).unwrap();
        fs::create_dir(folder.path().join("tmp")).unwrap();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let mut reader = BufReader::new(&stream);
                let head: Vec<_> =
                    (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let mut body = vec![0; length.unwrap_or(0)];
                reader.read_exact(&mut body).unwrap();
                match head.join("\n") {
                    head if head.contains("/proxy/") => operator(&head, stream),
                    head => answer_as_api_server(&head, &body, &stream),
                }
            }
        });
        Self(folder)
    }

    fn plugin(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-gputrace"));
        command.current_dir(self.0.path()).args(arguments.split(' ')).env_clear();
        command.env("KUBECONFIG", "kubeconfig").env("TMPDIR", self.0.path().join("tmp"));
        command
    }
}

fn answer_as_api_server(head: &str, body: &[u8], stream: &TcpStream) {
    let answer = if head.starts_with("POST") {
        serde_json::from_slice(body).unwrap()
    } else if head.contains("/gputracerequests/slow") {
        let trace = json!({"state": "Stored", "path": "p.pt.trace.json.gz", "sizeBytes": TRACE.len(), "sha256": hex::encode(Sha256::digest(TRACE))});
        json!({
            "metadata": {"name": "slow", "namespace": "team", "uid": "0b5c2f52-1111-4222-8333-444455556666"},
            "spec": {"target": {"pod": "p"}},
            "status": {"phase": "Succeeded", "nodes": [{"name": "a", "attempt": 1, "traces": [trace]}]},
        })
    } else {
        let served = ["gputracerequests", "gputracetickets", "gpunodes"].map(
            |name| json!({"name": name, "kind": "", "singularName": "", "namespaced": true, "verbs": []}),
        );
        json!({"groupVersion": "gputrace.dev/v1alpha1", "resources": served})
    };
    respond(stream, 200, &answer.to_string());
}

fn respond(stream: &TcpStream, code: u16, body: &str) {
    begin_response(stream, code, body.len(), body);
}

fn begin_response(mut stream: &TcpStream, code: u16, length: usize, start: &str) {
    write!(stream, "HTTP/1.1 {code} X\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{start}")
        .unwrap();
}

#[test]
fn doctor_tells_who_refused_a_call_whatever_the_words() {
    for (reason, message, state) in [
        ("Gateway", "Show a ticket", "ok"),
        ("Forbidden", "cannot get services/proxy in the namespace x-gputrace-ticket", "broken"),
    ] {
        let refusal = json!({"status": "Failure", "code": 403, "reason": reason, "message": message});
        let cluster = Cluster::start(move |_, stream| respond(&stream, 403, &refusal.to_string()));
        let report: Value =
            serde_json::from_slice(&cluster.plugin("doctor -o json").output().unwrap().stdout).unwrap();
        let [crds, operator] = [0, 1].map(|index| &report["checks"][index]);
        assert_eq!(
            [&crds["link"], &operator["link"], &operator["state"]],
            ["CRDs", "operator", state],
            "{report}"
        );
    }
}

#[test]
fn a_download_that_breaks_off_goes_on_from_where_it_was() {
    let cluster = Cluster::start(|head, stream| match head {
        _ if head.contains(".digest") => respond(&stream, 410, ""),
        _ if head.contains("range: bytes=4-") => respond(&stream, 206, &TRACE[4..]),
        _ => begin_response(&stream, 200, TRACE.len(), &TRACE[..4]),
    });
    let output = cluster.plugin("get slow").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_eq!(fs::read_to_string(cluster.0.path().join("slow/slow_p.pt.trace.json.gz")).unwrap(), TRACE);
}

#[test]
fn a_dashboard_that_a_signal_ends_leaves_no_half_downloaded_trace() {
    for signal in [Signal::INT, Signal::TERM] {
        let (sender, stalled) = mpsc::channel();
        let cluster = Cluster::start(move |_, stream| {
            begin_response(&stream, 200, TRACE.len(), &TRACE[..4]);
            sender.send(stream).unwrap();
        });
        let mut ui = cluster.plugin("ui --no-browser").stdout(Stdio::piped()).spawn().unwrap();
        let url = BufReader::new(ui.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let (address, token) = url.trim_start_matches("http://").split_once('/').unwrap();
        let mut browser = TcpStream::connect(address).unwrap();
        write!(browser, "GET /{token}api/traces/team/slow/all.tar HTTP/1.1\r\nhost: {address}\r\n\r\n")
            .unwrap();

        let _download = stalled.recv_timeout(std::time::Duration::from_mins(1));
        let temporary_files = || fs::read_dir(cluster.0.path().join("tmp")).unwrap().count();
        let before = temporary_files();
        kill_process(Pid::from_child(&ui), signal).unwrap();
        ui.wait().unwrap();
        assert_eq!([before, temporary_files()], [1, 0], "{signal:?}");
    }
}
