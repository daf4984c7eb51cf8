//! Jobs shaped like real ones, whose first request must succeed.

use gputrace_api::Reason;
use gputrace_tests::cluster::{Process, Trainer, assert_full_window, assert_whole_steps};
use gputrace_tests::{Sandbox, assert_failed, until, warnings};
use serde_json::json;

use crate::pod;

#[test]
fn a_slow_attach_on_all_ranks_or_on_one_spoils_no_trace() {
    for millis in [2500, 5000, 7000, 15_000] {
        let team = Sandbox::for_pods().with_slow_attach();
        let job = |name| Trainer::two_ranks(name, "50").attaching_in(millis);
        let on_one = |name| job(name).on(1).env("ATTACH_RANK", "1");
        team.start([job("all-timed"), on_one("one-timed"), job("all-steps"), on_one("one-steps")]);
        let timed = ["all-timed", "one-timed"].map(|name| team.request(pod(name, json!({}))));
        let stepped =
            ["all-steps", "one-steps"].map(|name| team.request(pod(name, json!({"iterations": 5}))));
        for status in timed.map(|name| team.succeeded(&name)) {
            assert_full_window(&status, 0.5);
            assert_eq!(warnings(&status), [""; 0]);
        }
        for status in stepped.map(|name| team.succeeded(&name)) {
            assert_whole_steps(&status, 5, 50.0);
        }
        for name in ["all-timed", "one-timed", "all-steps", "one-steps"] {
            team.assert_unharmed(name);
            assert!(!team.log(name).contains("Failed to rename"));
        }
    }
}

#[test]
fn a_gan_and_a_job_with_long_steps_get_their_whole_steps() {
    let team = Sandbox::for_pods();
    team.start([
        Trainer::two_ranks("gan", "300 gan"),
        Trainer::two_ranks("long", "8000 two-optimizers").on(1),
    ]);
    let names =
        [("gan", 4), ("long", 1)].map(|(name, steps)| team.request(pod(name, json!({"iterations": steps}))));
    assert_whole_steps(&team.succeeded(&names[0]), 4, 300.0);
    assert_whole_steps(&team.succeeded(&names[1]), 1, 7900.0);
}

#[test]
fn steps_that_the_timeout_cannot_cover_are_never_ordered() {
    let team = Sandbox::for_pods();
    team.start([Trainer::two_ranks("a", "700 two-optimizers")]);
    let refused = team.finished(&team.request(pod("a", json!({"iterations": 100, "timeout": "60s"}))));
    assert_failed(&refused, Reason::Timeout, "Nothing was started");
    assert_full_window(&team.trace(pod("a", json!({"duration": "2s"}))), 2.0);
}

#[test]
fn an_attach_that_outlasts_all_patience_keeps_its_file_until_libkineto_is_done() {
    let team = Sandbox::for_pods().with_slow_attach();
    team.start([Trainer::new("a", "trainer.py serve").attaching_in(45_000)]);
    team.finished(&team.request(pod("a", json!({}))));
    until("the pod to be clean", || team.leftovers("a").is_empty().then_some(()));
    team.trace(pod("a", json!({})));
    assert!(!team.log("a").contains("Failed to rename"));
}

#[test]
fn a_flat_out_loop_is_refused_or_shortened_and_never_killed() {
    let team = Sandbox::for_pods();
    let resources = json!({"limits": {"memory": "1Gi"}, "requests": {"memory": "1Mi", "cpu": "300m"}});
    team.start([Trainer::new("a", "flat_out.py").container(json!({"resources": resources}))]);
    team.expect_failure(pod("a", json!({"duration": "60s"})), Reason::LowMemory, "would fit");
    let default = team.trace(pod("a", json!({})));
    let entry = &default.nodes[0];
    let length = entry.first_end.as_ref().unwrap().0.duration_since(entry.first_start.as_ref().unwrap().0);
    let says_shortened = default.warnings.iter().any(|warning| warning.contains("shortened"));
    assert!(says_shortened || length.as_millis() > 300, "{default:#?}");
    team.assert_unharmed("a");
}

#[test]
fn waiting_for_a_core_makes_no_idle_job_costly_and_no_busy_one_cheap() {
    let team = Sandbox::for_pods();
    let resources = json!({"resources": {"limits": {"memory": "800Mi"}, "requests": {"memory": "1Mi"}}});
    let jobs = [("idle", "trainer.py serve"), ("busy", "flat_out.py")];
    team.start(jobs.map(|(name, command)| Trainer::new(name, command).container(resources.clone())));

    team.exec("idle", "python /workloads/crowd.py").run();
    team.trace(pod("idle", json!({"duration": "5s"})));
    team.exec("busy", "python /workloads/crowd.py").run();
    team.expect_failure(pod("busy", json!({"duration": "5s"})), Reason::LowMemory, "would fit");
    team.assert_unharmed("busy");
}

#[test]
fn a_trace_by_iterations_that_timed_out_blocks_its_process_until_it_steps_again() {
    let team = Sandbox::for_pods();
    team.start([Trainer::new("a", "trainer.py")]);
    team.trace(pod("a", json!({})));
    let trainer = Process::of_pod(&team.name, "a");
    trainer.signal("USR1");
    team.until_logged("a", "evaluating");

    let stalled = team.request(pod("a", json!({"iterations": 2, "timeout": "25s"})));
    let status = team.finished(&stalled);
    assert_failed(&status, Reason::NoOptimizerSteps, "until the timeout");
    team.expect_failure(pod("a", json!({})), Reason::BlockedByEarlierTrace, &stalled);

    trainer.signal("USR1");
    until("the pod to be clean", || team.leftovers("a").is_empty().then_some(()));
    team.until_another_step("a");
    team.trace(pod("a", json!({})));
    assert_eq!(team.status(&stalled).conditions, status.conditions);
}

#[test]
fn a_process_with_a_gpu_gets_3_s_and_a_long_warmup_only_while_cupti_must_attach() {
    let team = Sandbox::for_pods();
    let gpu = Trainer::with_pretend_gpu;
    team.start([gpu("plain"), gpu("teardown").env("TEARDOWN_CUPTI", "1")]);
    // Whether the recording began 6 s or more after the request found its process, and its whole seconds.
    let times = |name, mut spec: serde_json::Value| {
        spec["ignoreHeadroom"] = true.into();
        let status = team.trace(pod(name, spec));
        let [found, start, end] =
            [&status.ready_time, &status.nodes[0].first_start, &status.nodes[0].first_end]
                .map(|time| time.as_ref().unwrap().0);
        (start.duration_since(found).as_secs() >= 6, (end.duration_since(start).as_millis() + 500) / 1000)
    };
    assert_eq!(
        [times("plain", json!({})), times("plain", json!({"duration": "1s"}))],
        [(true, 3), (false, 1)]
    );
    assert_eq!([times("teardown", json!({})), times("teardown", json!({}))], [(true, 3); 2]);
}
