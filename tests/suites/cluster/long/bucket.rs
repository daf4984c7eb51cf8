//! A real S3 server that works, stalls and refuses, with retention and deletion in its bucket.

use gputrace_api::storage::StorageState::{Expired, UploadFailing, Uploaded};
use gputrace_tests::cluster::{self, Process, Trainer, example_job, nodes};
use gputrace_tests::plugin::open_trace;
use gputrace_tests::s3::S3;
use gputrace_tests::{Sandbox, kubectl, traces, until};
use serde_json::json;

use crate::pod;
use crate::stored::{on_disk, until_storage};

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

#[test]
fn only_the_chosen_traces_reach_the_bucket() {
    let (team, s3) = (Sandbox::create().with_workloads(), S3::start());
    cluster::install(s3.values(json!({})));
    let user = team.user("edit");
    team.kubectl("apply --filename=-").input(example_job()).run();
    team.kubectl("label job/example-train test=job").run();
    team.until_example_logged("step 0");
    user.plugin("run job/example-train --keep-traces suspects --name few").run();
    let status = until_storage(&team, "few", Uploaded);
    let keys = s3.keys();
    let is_trace = |key: &&String| key.contains(&team.name) && key.ends_with(".json.gz");
    let uploaded: Vec<_> = keys.iter().filter(is_trace).collect();
    assert!(uploaded.len() < 4 && uploaded.len() == status.highlights.len(), "{keys:?}");
    assert!(status.highlights.iter().all(|one| uploaded.iter().any(|key| key.ends_with(&one.file))));
    assert!(!on_disk(&team).lines().any(|path| path.ends_with(".json.gz")));
    user.plugin("get few --output-dir again").run();
    assert_eq!(user.files("again").len(), uploaded.len());
    assert!(user.plugin("diff few few").run().starts_with("No clear change"));
}
