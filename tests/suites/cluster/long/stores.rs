//! S3 with only the permissions that the docs list, and Azure's Blob API as Azurite serves it.

use gputrace_api::storage::StorageState::Uploaded;
use gputrace_tests::browser::start;
use gputrace_tests::cluster::{self, Trainer};
use gputrace_tests::plugin::{User, open_trace};
use gputrace_tests::s3::S3;
use gputrace_tests::{Sandbox, merged, program, repository, traces, until};
use serde_json::{Value, json};

use crate::stored::until_storage;

/// Takes a trace of several parts through the store: its upload, download, listing and deletion.
fn round_trip(team: &Sandbox, user: &User, url: &str) {
    assert!(user.plugin("doctor a").run().contains(&format!("ok       storage       {url}")));
    user.plugin("run a --name large --no-download").run();
    let status = until_storage(team, "large", Uploaded);
    assert!(status.trace_path.starts_with(url) && traces(&status)[0].size_bytes > Some(16 << 20));
    user.plugin("get large").run();
    assert!(open_trace(&user.files("large")[0])["traceEvents"].is_array());
    team.kubectl("delete gtr/large").run();
    until("the objects to go", || {
        let said = user.plugin("get large --output-dir late").attempt().err()?;
        said.contains("no request large").then_some(())
    });
}

fn team_with_a_large_job() -> (Sandbox, User) {
    let team = Sandbox::create().with_workloads();
    let user = team.user("edit");
    team.start([Trainer::new("a", "bulk.py 40 1 noise").on(1)]);
    (team, user)
}

/// One of the policies in `examples/storage`, for the test's bucket and without one action.
fn policy(program: &str, without: &str) -> Value {
    let text =
        std::fs::read_to_string(repository().join(format!("examples/storage/s3-{program}.json"))).unwrap();
    let harmless = "s3:GetBucketLocation";
    let text = text.replace("my-bucket/gputrace", "traces/team").replace("my-bucket", "traces");
    let mut policy: Value = serde_json::from_str(&text).unwrap();
    for statement in policy["Statement"].as_array_mut().unwrap() {
        let actions = statement["Action"].as_array_mut().unwrap();
        actions.retain(|action| action != without);
        // A statement needs an action.
        actions.extend(actions.is_empty().then(|| harmless.into()));
    }
    policy
}

#[test]
fn the_listed_s3_permissions_suffice_and_doctor_names_the_step_that_lacks_one() {
    let s3 = S3::start();
    let install = |agent_lacks, operator_lacks| {
        let own = |program, lacks| json!({"env": s3.credentials(&policy(program, lacks))});
        let limited =
            json!({"agent": own("agent", agent_lacks), "operator": own("operator", operator_lacks)});
        cluster::install(merged(s3.values(json!({"secret": "", "onDelete": "Delete"})), limited));
    };
    install("", "");
    let (team, user) = team_with_a_large_job();
    round_trip(&team, &user, "s3://traces/team");

    for (agent_lacks, agents_step, operator_lacks, operators_step) in [
        ("s3:GetObject", "read an object's size", "s3:DeleteObject", "delete objects"),
        ("s3:PutObject", "write an object", "s3:ListBucket", "list objects"),
    ] {
        install(agent_lacks, operator_lacks);
        let steps = [
            format!("cannot write to s3://traces/team: it failed to {agents_step}"),
            format!("The operator cannot use s3://traces/team: it failed to {operators_step}"),
        ];
        until(&steps.join(", and "), || {
            let said = user.plugin("doctor a").attempt().err()?;
            steps.iter().all(|step| said.contains(step)).then_some(())
        });
    }
}

#[test]
fn a_trace_goes_through_azure_blob_storage() {
    let folder = tempfile::tempdir().unwrap();
    let azurite = program("scripts/cluster/azurite.py").args([folder.path()]);
    let (_azurite, variables) = start(azurite, |line| line.starts_with('{').then(|| line.to_owned()));
    let env: Value = serde_json::from_str(&variables).unwrap();
    cluster::install(json!({"storage": {"url": "az://traces/team", "env": env, "onDelete": "Delete"}}));
    let (team, user) = team_with_a_large_job();
    round_trip(&team, &user, "az://traces/team");
}
