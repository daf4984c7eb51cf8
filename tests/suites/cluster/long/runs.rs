//! How runs end while the operator or an agent is away, and between two attempts.

use gputrace_api::run::RunState::{Aborted, Running};
use gputrace_tests::browser::{Browser, dashboard};
use gputrace_tests::cluster::{Process, Trainer, nodes};
use gputrace_tests::{Sandbox, kubectl, until};
use serde_json::json;

#[test]
fn a_run_is_aborted_also_when_the_operator_was_away_and_a_frozen_agent_leaves_a_gap() {
    let team = Sandbox::for_pods();
    let user = team.user("edit");
    team.start([("a", 0), ("b", 1), ("c", 0)].map(|(name, node)| Trainer::new(name, "bulk.py 1 1").on(node)));
    for name in ["a", "b", "c"] {
        team.run_when(name, |run| run.worker_count == 1);
    }
    let agent = Process::agent(&nodes()[1]);
    let frozen = agent.freeze();
    let live = user.plugin("top").json();
    assert_eq!(
        (live["workers"].as_array().unwrap().len(), &live["gaps"][0]["node"]),
        (2, &json!(nodes()[1]))
    );
    assert_eq!(team.run_when("b", |_| true).state, Running);

    kubectl("--namespace=gputrace scale deployment/gputrace-operator --replicas=0").run();
    kubectl("--namespace=gputrace wait pods --selector=app.kubernetes.io/component=operator --for=delete --timeout=100s")
        .run();
    team.kubectl("delete pod/a").run();
    kubectl(&format!("delete gpunode/{}", nodes()[1])).run();
    kubectl("--namespace=gputrace scale deployment/gputrace-operator --replicas=1").run();
    assert!(team.run_when("a", |run| run.state == Aborted).detail.contains("deleted"));
    assert!(team.run_when("b", |run| run.state == Aborted).detail.contains("vanished"));
    drop(frozen);

    team.run_when("b", |run| run.state == Running);
    assert_eq!(team.run_when("c", |run| run.state == Running).attempt_count, 1);
}

/// Starts a worker when `/tmp/hold` says how many MiB it is to hold, and fails when `/tmp/fail` appears.
const TOLD_WORKER: &str = r#"until [ -s /tmp/hold ]; do sleep 1; done
python -c "held = b'x' * ($$(cat /tmp/hold) << 20); exec(open('/workloads/bulk.py').read())" 1 1 &
until [ -e /tmp/fail ]; do sleep 1; done
exit 1"#;

#[test]
fn a_runs_page_shows_the_median_blames_the_deleted_pod_and_follows_a_deletion_between_attempts() {
    let team = Sandbox::for_pods();
    let user = team.user("edit");
    let pod = Trainer::running("train", &["sh", "-c", TOLD_WORKER]).0["spec"].take();
    let job = json!({"parallelism": 2, "completions": 2, "template": {"spec": pod}});
    team.apply(&json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": job}))
        .run();
    let [deleted, peer]: [String; 2] = until("both pods", || {
        let running = team.kubectl("get pods --field-selector=status.phase=Running --output=name").run();
        running.lines().map(|line| line.replace("pod/", "")).collect::<Vec<_>>().try_into().ok()
    });
    team.exec(&deleted, "echo 0 >/tmp/hold").run();
    team.exec(&peer, "echo 200 >/tmp/hold").run();
    team.run_when("train", |run| run.worker_count == 2);

    let folder = tempfile::tempdir().unwrap();
    let ((_server, url), browser) = (dashboard(user.plugin("ui")), Browser::start(folder.path()));
    browser.open(&format!("{url}runs/{}/{}", team.name, team.run_name("train")));
    let [median, least, most] = until("the memory of both workers", || {
        let caption = browser.eval("[...document.querySelectorAll('figcaption')].pop()?.innerText");
        let numbers: Vec<u64> =
            caption.as_str()?.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        numbers.try_into().ok().filter(|[_, least, most]: &[u64; 3]| most - least > 150)
    });
    assert!(median.abs_diff(least.midpoint(most)) <= 1, "{median} MiB, from {least} to {most}");

    team.kubectl(&format!("delete pod/{deleted}")).run();
    team.run_when("train", |run| run.attempts[0].workers.iter().any(|worker| !worker.alive));
    team.exec(&peer, "touch /tmp/fail").run();
    let ending = format!("Its last attempt had ended: The pod {deleted} was deleted");
    let page = browser.until_shown(&format!("It waits for a restart. {ending}"));
    assert!(page.contains("Running") && !page.contains("Errored"), "{page}");

    team.kubectl("delete job/train").run();
    let page = browser.until_shown(&format!("The workload was deleted. {ending}"));
    assert!(!page.contains("Running"), "{page}");
}
