//! A `helm upgrade` that restarts every pod, and the standby operator that it adds.

use gputrace_api::TraceState;
use gputrace_api::run::RunState::{Aborted, Running};
use gputrace_tests::cluster::{self, Process, nodes};
use gputrace_tests::until;
use serde_json::json;

use crate::servers::{assert_traced_once, servers};
use crate::{all, pod};

#[test]
fn an_upgrade_loses_no_trace_and_ends_no_run_and_a_standby_takes_over() {
    let team = servers(&[("a", 0), ("b", 1), ("c", 1), ("ended", 0)]);
    team.run_when("ended", |run| run.state == Running);
    team.kubectl("delete pod/ended").run();
    team.run_when("ended", |run| run.state == Aborted);

    let upgraded = team.request(pod("c", json!({"duration": "10s"})));
    team.until_all(&upgraded, TraceState::Recording);
    let agent = Process::agent(&nodes()[1]).pod;
    let logging = json!({"json": true, "level": "info,h2=warn"});
    cluster::install(json!({"operator": {"replicas": 2}, "runs": {"keepFor": "1s"}, "logging": logging}));
    assert_ne!(Process::agent(&nodes()[1]).pod, agent);
    assert_traced_once(&team, &team.succeeded(&upgraded));
    until("the ended run to go", || team.run_of("ended").is_none().then_some(()));
    for name in ["a", "b", "c"] {
        assert_eq!(team.run_when(name, |run| run.state == Running).attempt_count, 1, "{name}");
    }

    team.kubectl("delete pod/c").run();
    let leader = Process::leader();
    let name = team.request(all(json!({"duration": "6s"})));
    team.until_all(&name, TraceState::Recording);
    // Frozen and not killed, or its container would restart and keep the lease.
    let _frozen = leader.freeze();
    let status = team.succeeded(&name);
    assert_ne!(Process::leader().pod, leader.pod);
    leader.signal("KILL");
    assert_traced_once(&team, &status);
}
