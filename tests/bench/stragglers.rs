//! How often the default request names the rank that was slowed, and how often one when none was.

use gputrace_tests::Sandbox;
use serde_json::json;

const RUNS: i32 = 20;

pub fn run() {
    let team = Sandbox::borrow("default");
    let pods = team.kubectl("get pods --selector=app=example-train --output=name").run();
    let slow = |rank: i32| {
        for pod in pods.lines() {
            team.exec(pod, &format!("echo {rank} >/tmp/slow-rank")).run();
        }
        let status = team.trace(json!({"target": {"workload": {"kind": "Job", "name": "example-train"}}}));
        status.summary.unwrap().stragglers
    };
    team.until_example_logged("step 200");
    let is_named = |rank: &i32| matches!(&slow(*rank)[..], [only] if only.rank == Some(*rank) && only.cause.contains("data loader"));
    let named = (0..RUNS).map(|run| run % 4).filter(is_named).count();
    let blamed = (0..RUNS).filter(|_| !slow(-1).is_empty()).count();
    println!("one of four ranks slowed by 50 ms: it alone, and its data loader, named in {named} of {RUNS}");
    println!("none slowed: some rank named in {blamed} of {RUNS}");
}
