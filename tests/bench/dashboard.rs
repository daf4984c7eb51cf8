//! How long Chromium takes to draw a run of 2,048 made-up workers.

use std::io::{Read, Write};
use std::net::TcpListener;

use gputrace_tests::browser::{Browser, dashboard};
use gputrace_tests::{Sandbox, kubectl};
use serde_json::{Value, json};

use crate::figures::spread;

const WORKERS: i32 = 2048;
/// The time from the start of the navigation to the frame after the one with the heat map.
const DRAWN: &str = "new Promise(function wait(done) { requestAnimationFrame(() => \
    document.querySelector('.heat') ? requestAnimationFrame(() => done(performance.now())) : wait(done)) })";

pub fn run() {
    let team = Sandbox::borrow("default");
    kubectl("apply --filename=crds").run();
    kubectl("wait --for=condition=Established --filename=crds").run();
    team.add_run("large", WORKERS, "");
    let run = team.kubectl("get trainingrun/large").json();

    // No operator has 2,048 real workers to report here, so a server in the API server's place gives both answers.
    let live = |worker: &Value| {
        let rank = worker["rank"].as_u64().unwrap();
        let gpu = json!({"utilizationPercent": if rank == 1234 { 9 } else { 85 + rank * 7 % 15 }, "ownMemoryBytes": 60_u64 << 30});
        let outliers = Vec::from_iter((rank == 1234).then_some("low GPU use"));
        gputrace_tests::merged(
            worker.clone(),
            json!({"cpuPercent": 100, "memoryBytes": 9_u64 << 30, "gpuShares": [gpu], "outliers": outliers}),
        )
    };
    let workers: Vec<_> =
        run["status"]["attempts"][0]["workers"].as_array().unwrap().iter().map(live).collect();
    let ticket = json!(gputrace_api::GpuTraceTicket::issue("a", "b", 1));
    let server = serve([
        ("/live", json!({"workers": workers})),
        ("/trainingruns/", run),
        ("tickets", ticket),
        ("/", json!({"items": []})),
    ]);
    let folder = tempfile::tempdir().unwrap();
    let config = json!({"current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "a"}}], "clusters": [{"name": "a", "cluster": {"server": server}}]});
    std::fs::write(folder.path().join("config"), config.to_string()).unwrap();

    let (_server, url) = dashboard(kubectl("gputrace ui --kubeconfig").args([folder.path().join("config")]));
    let browser = Browser::start(folder.path());
    let draw = |_| {
        browser.open(&format!("{url}runs/default/large"));
        browser.eval(DRAWN).as_f64().unwrap()
    };
    println!(
        "a run of {WORKERS} workers, from navigation to drawn: {}",
        spread((0..10).map(draw).collect(), "ms")
    );
    assert_eq!(browser.eval("document.querySelectorAll('.heat span').length"), WORKERS);
    browser.look("large");
}

/// Gives the first answer whose words are in the request's line.
fn serve(answers: [(&'static str, Value); 4]) -> String {
    let (listener, answers) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), answers.map(|(words, body)| (words, body.to_string())));
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut request = [0; 8192];
            let length = stream.read(&mut request).unwrap();
            let line = String::from_utf8_lossy(&request[..length]).lines().next().unwrap_or("/").to_owned();
            let (_, body) = answers.iter().find(|(words, _)| line.contains(words)).unwrap();
            let _ = write!(
                stream,
                "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
        }
    });
    url
}
