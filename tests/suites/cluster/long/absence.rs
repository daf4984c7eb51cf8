//! Requests that are deleted while no operator runs.

use gputrace_api::TraceState;
use gputrace_tests::cluster::{self, NAMESPACE, Process, Trainer, nodes, on_node};
use gputrace_tests::{OnDrop, Sandbox, kubectl, until};
use serde_json::json;

use crate::pod;

#[test]
fn the_next_operator_withdraws_their_orders_and_erases_their_traces_and_no_others() {
    // The annotation restarts the agents: a running one gets its ConfigMap only within a minute or so.
    cluster::install(
        json!({"storage": {"onDelete": "Delete"}, "agent": {"podAnnotations": {"test": "absence"}}}),
    );
    let team = Sandbox::create().with_workloads();
    team.start([Trainer::new("a", "trainer.py serve")]);
    for name in ["kept", "finished"] {
        team.apply(&Sandbox::manifest(name, pod("a", json!({})))).run();
        team.succeeded(name);
    }
    team.apply(&Sandbox::manifest("recording", pod("a", json!({"duration": "40s"})))).run();
    team.until_all("recording", TraceState::Recording);

    let in_release = |words: &str| kubectl(&format!("--namespace={NAMESPACE} {words}"));
    in_release("scale deployment/gputrace-operator --replicas=0").run();
    let restart = OnDrop::new(in_release("scale deployment/gputrace-operator --replicas=1"));
    in_release("wait pods --selector=app.kubernetes.io/component=operator --for=delete --timeout=100s").run();
    team.kubectl("delete gtr/finished gtr/recording").run();
    drop(restart);

    let operator = Process::leader().pod;
    until("the withdrawal", || {
        let log = in_release(&format!("logs {operator}")).run();
        log.lines()
            .any(|line| line.contains("withdrawing an order") && line.contains("recording"))
            .then_some(())
    });
    until("the recording to end", || team.leftovers("a").is_empty().then_some(()));
    let stored =
        || on_node(&nodes()[0], &format!("ls /proc/1/root/var/lib/gputrace/{}/*/*.gz", team.name)).run();
    let kept = team.status("kept").trace_path;
    until("only the kept request's trace", || (stored() == format!("/proc/1/root{kept}")).then_some(()));
    team.assert_unharmed("a");
}
