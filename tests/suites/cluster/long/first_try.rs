//! Jobs shaped like real ones, whose first request must succeed.

use gputrace_api::Reason;
use gputrace_tests::cluster::{Trainer, assert_full_window, assert_whole_steps};
use gputrace_tests::{Sandbox, assert_failed, warnings};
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
    gputrace_tests::until("the pod to be clean", || team.leftovers("a").is_empty().then_some(()));
    team.trace(pod("a", json!({})));
    assert!(!team.log("a").contains("Failed to rename"));
}
