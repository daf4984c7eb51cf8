//! Retention and deletion on a node's disk.

use gputrace_api::storage::StorageState::{Expired, NodeGone, OnNode};
use gputrace_tests::cluster::{self, Process, Trainer, nodes, on_node};
use gputrace_tests::{Sandbox, kubectl, until};
use serde_json::json;

use crate::pod;
use crate::stored::{on_disk, until_storage};

#[test]
fn when_its_traces_expire_or_go_with_their_node_a_request_says_so() {
    // Each node has room for one of these traces.
    cluster::install(json!({"storage": {"onDelete": "Delete", "retention": {"nodeMiB": 2}}}));
    let team = Sandbox::create().with_workloads();
    team.start([Trainer::new("a", "bulk.py 2 1 noise").on(1)]);
    let store = |name| {
        team.apply(&Sandbox::manifest(name, pod("a", json!({})))).run();
        until_storage(&team, name, OnNode).trace_path
    };
    let old = store("old");
    on_node(&nodes()[1], &format!("cp /proc/1/root{old} /proc/1/root{old}.mine")).run();
    let new = store("new");

    assert!(until_storage(&team, "old", Expired).storage.unwrap().message.contains("storage.retention"));
    assert!(on_disk(&team).contains(&new));
    assert_eq!(team.status("new").storage.unwrap().state, OnNode);

    // Frozen, the agent cannot publish its node again.
    let agent = Process::agent(&nodes()[1]);
    let frozen = agent.freeze();
    kubectl(&format!("delete gpunode/{}", nodes()[1])).run();
    until_storage(&team, "new", NodeGone);
    drop(frozen);
    until_storage(&team, "new", OnNode);

    team.kubectl("delete gtr/new").run();
    until("only the foreign file", || (on_disk(&team) == format!("/proc/1/root{old}.mine")).then_some(()));
    on_node(&nodes()[1], &format!("rm -r /proc/1/root/var/lib/gputrace/{}", team.name)).run();
}
