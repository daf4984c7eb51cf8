//! A run's form and its traces. No agent runs here, so each finished request's status is made up.

use gputrace_api::{Failure, Reason};
use gputrace_tests::browser::{Browser, dashboard};
use gputrace_tests::{Sandbox, api, kubectl, merged, until};
use serde_json::{Value, json};

const RUN: &str = "train-abc123";

fn set_status(team: &Sandbox, plural: &str, name: &str, status: Value) {
    api::merge_patch(
        &format!("{}/namespaces/{}/{plural}/{name}/status", api::GROUP, team.name),
        &json!({"status": status}),
    );
}

/// A running run of the Job `train`. The operator leaves it alone, since its name does not fit its uid.
fn team_with_a_run() -> Sandbox {
    let team = Sandbox::create();
    let workload = json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "other"});
    team.apply(&json!({"apiVersion": "gputrace.dev/v1alpha1", "kind": "TrainingRun", "metadata": {"name": RUN}, "spec": {"workload": workload}})).run();
    set_status(
        &team,
        "trainingruns",
        RUN,
        json!({"state": "Running", "attempts": [{"workers": [{"node": "a", "gpus": [0]}]}]}),
    );
    team
}

/// A request for that Job, which has ended with these changes to its status.
fn add_request(team: &Sandbox, name: &str, status: Value) {
    team.apply(&Sandbox::manifest(
        name,
        json!({"target": {"workload": {"kind": "Job", "name": "train"}}, "cancel": true}),
    ))
    .run();
    team.finished(name);
    set_status(team, "gputracerequests", name, merged(json!({"job": "job/train", "missing": null}), status));
}

fn entry(pod: &str, rank: i32, more: Value) -> Value {
    merged(json!({"pod": pod, "container": "main", "pid": 7 + rank, "rank": rank}), more)
}

fn open_run(team: &Sandbox, flags: &str, browser: &Browser) -> (gputrace_tests::Background, String) {
    let (server, url) = dashboard(kubectl(&format!("gputrace ui --namespace={} {flags}", team.name)));
    browser.open(&format!("{url}runs/{}/{RUN}", team.name));
    browser.until_shown("Show manifest");
    (server, url)
}

#[test]
fn the_form_says_what_is_wrong_keeps_no_stale_manifest_and_traces_once() {
    let (team, folder) = (team_with_a_run(), tempfile::tempdir().unwrap());
    let browser = Browser::start(folder.path());
    let _server = open_run(&team, "", &browser);
    let output = || browser.eval("document.querySelector('output').innerText");
    for duration in ["0ms", "2h"] {
        browser.fill("duration", duration);
        assert_eq!(output(), "");
        browser.click("Trace");
        assert!(!browser.until_shown("Duration: write a time from 1ms to 10").contains("Invalid value"));
    }
    browser.fill("duration", "9m");
    browser.fill("ranks", "all");
    browser.click("Show manifest");
    assert!(!browser.until_shown("timeout: 840s").contains("ranks:"));
    browser.eval("navigator.clipboard.writeText = async (text) => { window.copied = text }");
    browser.click("Copy");
    browser.until_shown("Copied");
    kubectl("apply --dry-run=server --filename=-")
        .input(browser.eval("window.copied").as_str().unwrap())
        .run();
    browser.click("iterations");
    assert_eq!(output(), "");

    // The second click comes after the answer, and before the page has changed.
    browser.eval(
        "navigation.addEventListener('navigate', (event) => { event.preventDefault(); window.leaving = true })",
    );
    browser.click("Trace");
    until("the answer", || browser.eval("window.leaving").as_bool());
    browser.eval("window.fetch = ((real) => (url, options) => (window.posted ||= options?.method == 'POST', real(url, options)))(fetch)");
    browser.click("Trace");
    browser.click("Why");
    assert_ne!(browser.eval("window.posted"), true);
    let made = team.kubectl("get gtr").json()["items"].take();
    assert_eq!((made.as_array().unwrap().len(), &made[0]["spec"]["iterations"]), (1, &json!(10)));

    let mark = "(() => { main = document.querySelector('main'); main.innerHTML = '<div class=heat><span class=odd data-level=4></span></div>';
        const style = getComputedStyle(main.querySelector('span'), '::after'); return [style.color, style.backgroundColor] })()";
    browser.look("form");
    assert_eq!(
        browser.eval(mark),
        json!(["rgb(255, 255, 255)", "rgb(196, 48, 43)"]),
        "the heat map's mark has its own plate"
    );
}

#[test]
fn a_failed_download_is_explained_and_a_viewer_is_offered_none() {
    let (team, folder) = (team_with_a_run(), tempfile::tempdir().unwrap());
    let stored = json!({"state": "Stored", "storage": "Uploaded", "path": "s3://traces/a.pt.trace.json.gz", "sizeBytes": 1, "sha256": "0".repeat(64)});
    let failed = |message: &str| json!({"state": "Failed", "reason": "ProcessExited", "message": message});
    let deleted = Failure::of_deleted_pod(Reason::ProcessExited).message;
    let traces = [
        entry("a", 0, stored),
        entry("b", 1, failed("See its log.")),
        entry("c", 2, failed(&deleted)),
        entry("b", 3, failed("")),
    ];
    let nodes = json!([{"name": "a", "attempt": 1, "traces": traces}]);
    add_request(&team, "partial", json!({"attempt": 1, "nodes": nodes, "targetNodes": ["a"]}));

    let browser = Browser::start(folder.path());
    let _server = open_run(&team, "", &browser);
    browser.click("a.csv");
    browser.until_shown("The download failed. The operator cannot be reached");
    browser.click("partial");
    let page = browser.until_shown("Not traced");
    let rows = browser.eval("[...document.querySelector('section table tbody').rows].map((row) => [row.cells[0].children.length, row.cells[2].innerText])");
    assert_eq!(rows, json!([[2, "See its log."], [1, deleted]]), "{page}");
    browser.look("losses");
    browser.click("Download all");
    browser.until_shown("The download failed.");
    let target = team.status("partial").target;
    browser.click(&target);
    browser.until_shown("Show manifest");

    team.kubectl("create rolebinding viewer --clusterrole=gputrace-view --user=viewer").run();
    let _viewers_server = open_run(&team, "--as=viewer", &browser);
    let offered =
        "[...document.querySelectorAll('main button, main [download]')].map((control) => control.innerText)";
    browser.until_shown("Tracing needs the role edit");
    assert_eq!(browser.eval(offered), json!(["Show manifest"]));
    browser.enter("duration", "0ms");
    browser.until_shown("Duration: write a time from 1ms");
    browser.click("partial");
    browser.until_shown("Downloads need the role edit");
    browser.until_shown("Not traced");
    assert_eq!(browser.eval(offered), json!([]));
}

#[test]
fn an_ended_run_lists_no_later_trace_and_filters_forgive_spaces_and_capitals() {
    let (team, folder) = (team_with_a_run(), tempfile::tempdir().unwrap());
    add_request(&team, "during", json!({}));
    let end = team.kubectl("get gtr/during").json()["metadata"]["creationTimestamp"].take();
    until("the next second", || {
        (jiff::Timestamp::now().as_second() > end.as_str()?.parse::<jiff::Timestamp>().ok()?.as_second())
            .then_some(())
    });
    add_request(&team, "afterwards", json!({}));
    set_status(
        &team,
        "trainingruns",
        RUN,
        json!({"state": "Aborted", "endTime": end, "traces": ["afterwards"]}),
    );

    let (browser, (_server, url)) = (Browser::start(folder.path()), dashboard(kubectl("gputrace ui")));
    browser.open(&format!("{url}runs/{}/{RUN}", team.name));
    assert!(!browser.until_shown("during").contains("afterwards"));

    browser.open(&format!("{url}traces?namespace={}%20&name=%20AFTER", team.name));
    assert!(!browser.until_shown("afterwards").contains("during"));
    browser.enter("namespace", "a b");
    assert!(!browser.until_shown("That cannot be looked up").contains("expired"));
}
