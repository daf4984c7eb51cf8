//! The pause and the uninstall.

use gputrace_api::{Reason, TraceState};
use gputrace_tests::cluster::{self, Process, Trainer, helm3_release, nodes, on_node};
use gputrace_tests::{Sandbox, assert_failed, kubectl, until};
use serde_json::json;

use crate::pod;

/// The order of `docs/operations.md`, with Helm 3, whose `--wait` returns before every agent is ready.
#[test]
fn a_pause_still_answers_polls_and_an_uninstall_leaves_nothing_behind() {
    let (team, other) = (Sandbox::for_pods(), Sandbox::create());
    kubectl(&format!("label namespace/{} gputrace.dev/enabled=true", other.name)).run();
    team.start(["a", "b"].map(|name| Trainer::new(name, "trainer.py serve")));
    team.trace(pod("a", json!({})));
    let agent = Process::agent(&nodes()[0]);
    let waiting = team.request(pod("b", json!({"startAfter": "1h"})));
    let running = team.request(pod("a", json!({"duration": "6s"})));
    team.until_all(&running, TraceState::Recording);

    let upgrade = |value: &str| {
        helm3_release(&format!("upgrade gputrace charts/gputrace --reuse-values --set={value} --wait")).run();
        cluster::until_rolled_out();
    };
    upgrade("policy.paused=true");
    assert_failed(&team.finished(&waiting), Reason::Paused, "policy.paused");
    team.expect_failure(pod("b", json!({})), Reason::Paused, "paused");
    let answered = || agent.metric(r#"gputrace_agent_datagrams_total{outcome="answered"}"#);
    let before = answered();
    until("an answered poll", || (answered() > before).then_some(()));
    assert_eq!(team.times_traced("b"), 0);
    team.until_all(&running, TraceState::Stored);

    let unfinished = other.request(pod("none", json!({})));
    upgrade("agent.purge=true");
    helm3_release("uninstall gputrace --wait").run();
    other.kubectl(&format!("delete gtr/{unfinished} --timeout=60s")).run();
    other.request(pod("none", json!({})));
    kubectl("label namespaces --selector=gputrace.dev/enabled gputrace.dev/enabled-").run();
    assert_eq!(kubectl("get namespaces --selector=gputrace.dev/enabled --output=name").run(), "");
    kubectl(&format!("delete namespace/{} --timeout=100s", other.name)).run();
    kubectl("delete --filename=crds --timeout=100s").run();
    kubectl("delete namespace/gputrace --timeout=100s").run();

    let kinds =
        kubectl("api-resources --namespaced=false --verbs=list --output=name").run().replace('\n', ",");
    let left = kubectl(&format!("get {kinds} --output=name")).run();
    assert_eq!(
        left.lines()
            .filter(|name| name.contains("gputrace") && !name.contains("gputrace-test"))
            .collect::<Vec<_>>(),
        [""; 0]
    );
    for node in nodes() {
        on_node(node, "ls /proc/1/root/var/lib/gputrace").fails_with("No such file");
    }
    team.assert_unharmed("a");
}
