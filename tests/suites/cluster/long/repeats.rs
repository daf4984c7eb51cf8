//! One process that is traced again and again.

use gputrace_tests::Sandbox;
use gputrace_tests::cluster::Trainer;
use serde_json::json;

use crate::pod;

#[test]
fn twenty_requests_in_a_row_succeed_and_the_trainer_never_restarts() {
    let team = Sandbox::for_pods();
    team.start([Trainer::new("a", "trainer.py").on(1).with(json!({"spec": {"restartPolicy": "Always"}}))]);
    let paths: std::collections::HashSet<_> =
        (0..20).map(|_| team.trace(pod("a", json!({}))).trace_path).collect();
    assert_eq!((paths.len(), team.times_traced("a")), (20, 20));
    team.assert_unharmed("a");
}
