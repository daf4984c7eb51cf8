//! The dashboard's guards, its pages for when things are wrong, a large run, and traces on disk.

mod files;
mod runs;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use gputrace_tests::browser::{Browser, dashboard, http, start};
use gputrace_tests::{Sandbox, kubectl, merged, program, until};
use serde_json::{Value, json};

const HOSTILE: &str = "<img src=x onerror=alert(1)><script>alert(1)</script>";

fn write_trace(path: &std::path::Path, kernel: &str, micros: u32) {
    let event = |start: u32| json!({"ph": "X", "cat": "kernel", "name": kernel, "pid": 0, "tid": 7, "ts": start, "dur": micros});
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, json!({"traceEvents": [event(0), event(5000)]}).to_string()).unwrap();
}

#[test]
fn only_the_token_on_our_own_host_and_origin_is_let_in() {
    let folder = tempfile::tempdir().unwrap();
    write_trace(&folder.path().join("a.json"), "gemm", 10);
    let (_server, url) =
        dashboard(program("kubectl-gputrace").args(["ui".as_ref(), folder.path().as_os_str()]));
    let (address, token) = url["http://".len()..].trim_end_matches('/').split_once('/').unwrap();
    let call = |start: &str, headers: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        write!(stream, "{start} HTTP/1.1\r\n{headers}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
            .unwrap();
        std::io::read_to_string(stream).unwrap()
    };
    let (page, own) = (format!("GET /{token}/api/traces"), format!("Host: {address}"));
    let answer = call(&page, &format!("{own}\r\nOrigin: http://{address}"));
    assert!(
        answer.starts_with("HTTP/1.1 200") && answer.contains("content-security-policy: default-src 'none'"),
        "{answer}"
    );
    for (start, headers, code) in [
        ("GET /api/traces", own.clone(), 403),
        (&format!("GET /{}/api/traces", "0".repeat(32)), own.clone(), 403),
        (&page, "Host: rebound.example".into(), 403),
        (&page, "Host: localhost.example:80".into(), 403),
        (&page, format!("{own}\r\nOrigin: http://other.example"), 403),
        (&format!("POST /{token}/api/runs/a/b/trace"), format!("{own}\r\nOrigin: null"), 403),
        (&format!("GET /{token}/api/traces/disk/../a.json"), own.clone(), 400),
    ] {
        let answer = call(start, &headers);
        assert!(
            answer.starts_with(&format!("HTTP/1.1 {code}")) && !answer.contains("a.json"),
            "{start} {headers}: {answer}"
        );
    }
}

#[test]
fn the_address_on_the_browsers_command_line_works_once() {
    let folder = tempfile::tempdir().unwrap();
    let opener = folder.path().join("xdg-open");
    std::fs::write(&opener, "#!/bin/sh\necho \"$1\" >opened\n").unwrap();
    program("chmod").args(["+x".as_ref(), opener.as_os_str()]).run();
    let mut ui = program("kubectl-gputrace").args(["ui", "."]);
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    ui.command.current_dir(folder.path()).env("PATH", path);
    let (_server, url) = start(ui, |line| Some(line.to_owned()));
    let opened = until("the browser", || {
        std::fs::read_to_string(folder.path().join("opened")).ok()?.strip_suffix('\n').map(str::to_owned)
    });
    assert!(!opened.contains(url.split('/').nth(3).unwrap()));
    assert_eq!([(); 2].map(|()| http().get(&opened).call().unwrap().status().as_u16()), [200, 403]);
}

/// A page that answers as Perfetto does, and keeps the size of the trace in its title.
fn stand_in_for_perfetto() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let page = "<link rel=icon href=data:,><script>onmessage = (m) => m.source.postMessage(m.data == 'PING' ? 'PONG' : m.data.perfetto.buffer.byteLength, '*')</script>";
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = stream
                .read(&mut [0; 4096])
                .and_then(|_| write!(stream, "HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n{page}"));
        }
    });
    url
}

#[test]
fn traces_on_disk_are_shown_compared_and_opened_and_their_names_stay_text() {
    let folder = tempfile::tempdir().unwrap();
    let (before, after) = (folder.path().join("before/a.json"), folder.path().join("after/<b>.json"));
    write_trace(&before, HOSTILE, 100);
    write_trace(&after, HOSTILE, 900);
    let mut ui = program("kubectl-gputrace").args(["ui", ".", "--perfetto-url", &stand_in_for_perfetto()]);
    ui.command.current_dir(folder.path()).env("KUBECONFIG", "/none");
    let ((server, url), browser) = (dashboard(ui), Browser::start(folder.path()));
    browser.open(&url);
    browser.click("./after");
    browser.until_shown("<b>.json");
    browser.click("Compare");
    browser.until_shown("Compared with");
    browser.reload();
    assert!(browser.until_shown("Compared with").contains("<img src=x"));
    assert_eq!(browser.eval("document.querySelectorAll('main img, main script, [style]').length"), 0);
    browser.look("disk");

    browser.eval("addEventListener('message', (m) => { if (m.data > 0) window.opened = m.data })");
    browser.click("Open in Perfetto");
    assert_eq!(
        until("the viewer", || browser.eval("window.opened").as_u64()),
        after.metadata().unwrap().len()
    );
    let origins = "performance.getEntriesByType('resource').every((r) => r.name.startsWith(location.origin))";
    assert_eq!((browser.eval(origins), browser.errors()), (json!(true), vec![]));

    browser.eval("document.head.append(Object.assign(document.createElement('script'), {textContent: 'window.ran = 1'}))");
    assert!(browser.eval("window.ran").is_null(), "the policy lets no script in");
    drop(server);
}

#[test]
fn each_trouble_has_its_page_and_a_page_recovers_by_itself() {
    let (team, folder) = (Sandbox::create(), tempfile::tempdir().unwrap());
    let browser = Browser::start(folder.path());
    let (_server, url) = dashboard(kubectl(&format!("gputrace ui --as=reader --namespace={}", team.name)));
    browser.open(&url);
    browser.until_shown("You may not see this");
    browser.look("forbidden");
    team.kubectl("create rolebinding reader --clusterrole=gputrace-view --user=reader").run();
    browser.until_shown("KINETO_USE_DAEMON=1");
    browser.look("empty");

    team.add_run("large", 2048, HOSTILE);
    browser.click("large");
    assert!(browser.until_shown("Page 1 of 32").contains(HOSTILE));
    assert_eq!(browser.eval("document.querySelectorAll('main img').length"), 0);
    browser.click("iterations");
    browser.click("Show manifest");
    assert!(browser.until_shown("kind: GpuTraceRequest").contains("iterations: 10"));
    assert_eq!(browser.errors(), [Value::Null; 0]);
    browser.enter("ranks", "7-4");
    browser.until_shown("no rising range");

    browser.click("Runs");
    browser.enter("name", "none");
    browser.until_shown("No runs match");
    let listed = http().get(format!("{url}api/runs")).call().unwrap().into_body().read_to_string().unwrap();
    assert_eq!(
        serde_json::from_str::<Value>(&listed).unwrap()["items"][0]["run"]["status"]["workerCount"],
        2048
    );

    let failed = team.request(json!({"target": {"pod": "none"}}));
    browser.open(&format!("{url}traces/{}/{failed}", team.name));
    browser.until_shown("apply the request in the pod's own namespace");
    browser.look("failure");

    // Below a path that it does not serve, the API server is one without the CRDs.
    let mut config = kubectl("config view --minify --flatten").json();
    let server = format!("{}/apis/none", config["clusters"][0]["cluster"]["server"].as_str().unwrap());
    config["clusters"][0] = merged(config["clusters"][0].take(), json!({"cluster": {"server": server}}));
    std::fs::write(folder.path().join("bare"), config.to_string()).unwrap();
    let (bare, url) = dashboard(kubectl("gputrace ui --kubeconfig").args([folder.path().join("bare")]));
    browser.open(&url);
    browser.until_shown("this page goes on by itself");
    browser.look("not-installed");
    drop(bare);
    browser.until_shown("This page is out of date");
}
