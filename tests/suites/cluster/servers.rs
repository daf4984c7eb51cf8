//! Pods for the tests that break something while a trace runs.

use gputrace_api::TraceState;
use gputrace_tests::cluster::{Process, Trainer, lab, nodes, read_trace};
use gputrace_tests::{OnDrop, Sandbox, Status, cluster, traces, until};
use serde_json::json;

use crate::all;

/// Starts servers on these nodes, and traces each once.
pub fn servers(placed: &[(&str, usize)]) -> Sandbox {
    let team = Sandbox::for_pods();
    team.start(placed.iter().map(|&(name, node)| Trainer::new(name, "trainer.py serve").on(node)));
    team.trace(all(json!({})));
    team
}

/// Asserts that each pod gave the request one whole trace, and none beside that of `servers`.
pub fn assert_traced_once(team: &Sandbox, status: &Status) {
    assert!(!traces(status).is_empty(), "{status:?}");
    for trace in traces(status) {
        read_trace(status, &trace.path);
        assert_eq!(team.times_traced(&trace.pod), 2, "{}", trace.pod);
        team.assert_unharmed(&trace.pod);
    }
}

/// Stops the API server while two nodes record, and kills an agent once it has stored its trace.
/// `meanwhile` runs before the API server starts again.
pub fn trace_through_an_outage(meanwhile: impl FnOnce()) {
    let Some(stop) = lab("apiserver stop") else { return };
    let team = servers(&[("a", 0), ("b", 1)]);
    let agent = Process::agent(&nodes()[1]);
    let name = team.request(all(json!({"duration": "5s"})));
    team.until_all(&name, TraceState::Recording);

    stop.run();
    let restart = OnDrop::new(lab("apiserver start").unwrap());
    let on_second_node = |script: String| lab("node 2 bash -c").unwrap().args([script]);
    until("the trace to be stored", || {
        on_second_node(format!("ls /var/lib/gputrace/{}/{name}-*/*.gz.info", team.name)).attempt().ok()
    });
    on_second_node(format!("kill -KILL {}", agent.pid)).run();
    meanwhile();
    drop(restart);

    assert_traced_once(&team, &team.succeeded(&name));
    cluster::until_rolled_out();
}
