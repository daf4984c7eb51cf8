//! Inspections of a real job that has no variable.

use gputrace_api::{Phase, Reason};
use gputrace_tests::cluster::{ForkedJob, on_node};
use gputrace_tests::plugin::open_trace;
use gputrace_tests::stuck::{is_at, names_exactly, script};
use gputrace_tests::{Sandbox, traces, until};
use serde_json::{Value, json};

#[test]
fn why_names_the_rank_and_the_line_of_a_job_that_cannot_be_traced() {
    let team = Sandbox::for_pods();
    let job =
        ForkedJob::start(&team, "stuck.py", "directed", json!({"env": [{"name": "LOADERS", "value": "1"}]}));
    let (user, target) = (team.user("edit"), json!({"workload": {"kind": "Job", "name": "stuck"}}));
    let moving = user.plugin("why job/stuck --duration 1s").json();
    assert_eq!(
        (moving["inspection"].get("hang"), &moving["inspection"]["ranks"]),
        (None, &json!(4)),
        "{moving}"
    );

    job.direct("2 stuck-data 1");
    let untraceable = team.request(json!({"target": target}));
    // A busy machine can give the job's past a long gap, which a hang must outlast.
    let (name, said) = until("a hang", || {
        let name = format!("why-{}", team.statuses().len());
        let said = user.plugin(&format!("why job/stuck --name {name}")).run();
        said.contains("The job has not moved for").then_some((name, said))
    });
    assert!(
        said.contains(&format!("Rank 2, in {} on ", job.pods[1]))
            && said.contains("It has not joined all_reduce #"),
        "{said}"
    );
    let status = team.succeeded(&name);
    let summary = status.summary.clone().unwrap();
    let hang = summary.hang.unwrap();
    assert!(names_exactly(&json!(hang.culprits), &script(), &[(2, "mark: batch")]), "{hang:?}");
    let childs_line = hang.culprits[0].cause.rsplit(" at ").next().unwrap();
    assert!(is_at(&childs_line.into(), &script(), "mark: read"), "{hang:?}");
    assert_eq!(
        traces(&status)
            .iter()
            .map(|file| file.rank.unwrap())
            .collect::<std::collections::BTreeSet<_>>()
            .len(),
        4
    );
    let first = &status.nodes[0];
    assert!(
        on_node(&first.name, &format!("sha256sum /proc/1/root{}", first.traces[0].path))
            .run()
            .starts_with(&first.traces[0].sha256)
    );

    // What is stored outlives its request, gives the same verdict, and has none of the job's secrets.
    team.kubectl(&format!("delete gtr/{name}")).run();
    assert!(user.plugin(&format!("get {name} --output-dir out")).run().contains("Rank 2 holds it up"));
    assert_eq!(user.plugin("analyze out --speedscope stacks.json").run(), summary.verdict);
    let stacks: Value = serde_json::from_slice(&std::fs::read(user.path("stacks.json")).unwrap()).unwrap();
    assert_eq!(stacks["profiles"][2]["name"], "rank 2, thread MainThread");
    let stored: String = user.files("out").iter().map(|file| open_trace(file).to_string()).collect();
    assert!(stored.contains("read_dead_mount") && !stored.contains("secret") && !stored.contains("directed"));
    user.plugin(&format!("diff {name} {name}")).fails_with("only traces can be compared");

    let refused = team.finished(&untraceable);
    assert_eq!((refused.phase, refused.reason), (Phase::Failed, Some(Reason::VariableNotSet)));
    assert!(refused.message.contains("kubectl gputrace why"), "{refused:?}");
}
