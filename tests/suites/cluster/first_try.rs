//! Jobs shaped like real ones, whose first request must succeed. `long::first_try` has the slow cases.

use gputrace_tests::cluster::{Trainer, assert_full_window, assert_whole_steps};
use gputrace_tests::{Sandbox, until, warnings};
use serde_json::json;

use crate::{all, pod};

#[test]
fn a_rank_whose_profiler_attaches_late_costs_an_attempt_and_no_trace() {
    let team = Sandbox::for_pods().with_slow_attach();
    team.start([Trainer::two_ranks("a", "700 two-optimizers")
        .on(1)
        .attaching_in(5000)
        .env("ATTACH_RANK", "1")]);
    // On a crowded node a sample would come first, and meet the slow attach in the trace's place.
    let timed = team.trace(pod("a", json!({"duration": "2s", "ignoreHeadroom": true})));
    assert_full_window(&timed, 2.0);
    assert!(timed.attempt > 1 && warnings(&timed).is_empty(), "{timed:#?}");

    assert_whole_steps(&team.trace(pod("a", json!({"iterations": 6}))), 6, 700.0);
    team.assert_unharmed("a");
    assert!(!team.log("a").contains("Failed to rename"));
}

#[test]
fn when_one_rank_loses_its_trace_all_are_traced_again_together() {
    let team = Sandbox::for_pods();
    team.start([
        Trainer::new("steady", "trainer.py serve").env("RANK", "0"),
        Trainer::new("once", "trainer.py serve interrupt-once").on(1).env("RANK", "1"),
    ]);
    let status = team.trace(all(json!({"duration": "3s"})));
    assert!(status.attempt > 1 && status.start_skew_microseconds.unwrap() < 1_000_000, "{status:#?}");
    assert_eq!(warnings(&status), [""; 0]);
    for name in ["steady", "once"] {
        team.assert_unharmed(name);
    }
}

#[test]
fn doctor_calls_a_pod_that_has_yet_to_import_torch_starting_and_not_broken() {
    let team = Sandbox::for_pods();
    let user = team.user("edit");
    let script =
        "echo step 0; until [ -e /tmp/go ]; do sleep 0.2; done; exec python /workloads/trainer.py serve";
    team.start([Trainer::running("a", &["sh", "-c", script]).starting_first()]);
    assert!(user.plugin("doctor pod/a").run().contains("warning  poll          pod/a is still starting"));

    team.exec("a", "touch /tmp/go").run();
    let said = until("a poll", || {
        Some(user.plugin("doctor pod/a").run()).filter(|said| said.contains("ok       poll"))
    });
    assert!(said.contains("ok       PyTorch       2."), "{said}");
}
