//! A real S3 server that works, stalls and refuses; retention; and deletion.

use gputrace_api::storage::StorageState::{self, Expired, NodeGone, OnNode, UploadFailing, Uploaded};
use gputrace_tests::cluster::{self, Process, Trainer, nodes, on_node};
use gputrace_tests::plugin::open_trace;
use gputrace_tests::s3::S3;
use gputrace_tests::{Sandbox, Status, kubectl, traces, until};
use serde_json::{Value, json};

use crate::pod;

#[track_caller]
fn until_storage(team: &Sandbox, name: &str, state: StorageState) -> Status {
    team.status_when(name, &state.to_string(), |status| {
        status.storage.as_ref().is_some_and(|s| s.state == state)
    })
}

fn on_disk(team: &Sandbox) -> String {
    on_node(&nodes()[1], &format!("find /proc/1/root/var/lib/gputrace/{} -type f; true", team.name)).run()
}

#[test]
fn traces_reach_the_bucket_through_a_refusal_a_restart_and_a_stop_and_expire_there() {
    let (team, s3) = (Sandbox::create().with_workloads(), S3::start());
    let wrong_key = json!({"env": {"AWS_SECRET_ACCESS_KEY": "wrong-password"}});
    cluster::install(s3.values(wrong_key));
    let user = team.user("edit");
    team.start([Trainer::new("a", "bulk.py 40 1 noise").on(1), Trainer::new("b", "bulk.py 1 1").on(1)]);
    user.plugin("run b --name refused").run();
    let refused = until_storage(&team, "refused", UploadFailing);
    let message = refused.storage.unwrap().message;
    assert!(
        message.contains("SignatureDoesNotMatch") && refused.trace_path.starts_with("/var/"),
        "{message}"
    );
    user.plugin("doctor b").fails_with("BROKEN   storage");
    assert_eq!(s3.keys(), [""; 0]);

    cluster::install(s3.values(json!({})));
    let uploaded = until_storage(&team, "refused", Uploaded);
    assert!(uploaded.trace_path.starts_with(&format!("s3://traces/team/{}/refused-", team.name)));
    assert_eq!((&traces(&uploaded)[0].path, on_disk(&team)), (&uploaded.trace_path, String::new()));

    // The store hangs, and the agent is told to stop while its upload of several parts waits.
    let agent = Process::agent(&nodes()[1]);
    let frozen = s3.0.freeze();
    team.apply(&Sandbox::manifest("large", pod("a", json!({})))).run();
    team.status_when("large", "an upload", |status| traces(status).iter().any(|t| t.storage.awaits_upload()));
    cluster::patch_agents(json!({"template": {"spec": {"nodeSelector": {"no": "node"}}}}));
    until("SIGTERM", || {
        Sandbox::borrow("gputrace").log(&agent.pod).contains("finishing uploads").then_some(())
    });
    drop(frozen);
    kubectl(&format!("--namespace=gputrace wait pod/{} --for=delete --timeout=100s", agent.pod)).run();
    assert!(traces(&until_storage(&team, "large", Uploaded))[0].size_bytes > Some(16 << 20));
    user.plugin("get large").run();
    assert!(open_trace(&user.files("large")[0])["traceEvents"].is_array());

    team.kubectl("delete gtr/large").run();
    user.plugin("get large --output-dir kept").run();

    let ours = uploaded.trace_path.strip_prefix("s3://traces/").unwrap();
    let foreign = ours.replace("b_main", "mine");
    s3.copy(ours, &foreign);
    kubectl("--namespace=gputrace delete daemonset/gputrace-agent").run();
    cluster::install(s3.values(json!({"onDelete": "Delete", "retention": {"bucketMiB": 1}})));
    until_storage(&team, "refused", Expired);
    user.plugin("get refused --output-dir late").fails_with("expired");
    let has = |name: &str| s3.keys().iter().any(|key| key.contains(name));
    assert!(!has(ours) && has(&foreign) && has("/large-"), "{:?}", s3.keys());

    user.plugin("run b --name erased").run();
    assert!(team.status("erased").trace_path.starts_with("s3://") && has("/erased-"));
    team.kubectl("delete gtr/erased").run();
    until("the objects to go", || (!has("/erased-")).then_some(()));
}

/// With room for one trace of the next test on each node.
pub fn small_disk_values() -> Value {
    json!({"storage": {"onDelete": "Delete", "retention": {"nodeMiB": 2}}})
}

#[test]
fn when_its_traces_expire_or_go_with_their_node_a_request_says_so() {
    cluster::install(small_disk_values());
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
