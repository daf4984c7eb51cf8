//! A table of how a step begins, for each kind of status.

use std::time::Duration;

use serde_json::{Value, json};

use super::world::{START, request};
use crate::policy::OnDelete;
use crate::request::life::{Effect, Facts, Observation, Reports, State, next};
use crate::settings::Settings;

/// The stage and the last effect that a step reaches, `seconds` after the start, with no news from any agent.
fn first_move(flags: &[&str], spec: &Value, status: &Value, seconds: u64) -> String {
    let (request, policy) = (request(spec, status), Settings::example(flags).policy);
    let (facts, now) = (
        Facts { request: &request, policy: &policy, on_delete: OnDelete::KeepTraces, namespace_uid: None },
        START + Duration::from_secs(seconds),
    );
    let mut transition = next(facts, State::resume(&request, None, None), Observation::Woken, now);
    if let [Effect::Listen { .. }] = transition.effects[..] {
        transition = next(facts, transition.state, Observation::Reported(Reports::default()), now);
    }
    let name = |debug: String| debug.chars().take_while(char::is_ascii_alphabetic).collect::<String>();
    format!(
        "{} {}",
        name(format!("{:?}", transition.state.stage)),
        name(format!("{:?}", transition.effects.last().unwrap()))
    )
}

#[test]
fn a_step_goes_on_from_wherever_the_status_says_that_the_request_is() {
    let start = format!("{START:.6}");
    let tracing = |attempt: i32, traces: &[Value]| {
        let nodes: Vec<_> =
            traces.iter().map(|trace| json!({"name": "a", "attempt": attempt, "traces": [trace]})).collect();
        json!({"phase": "Tracing", "startTime": start, "attempt": attempt, "targetNodes": ["a"], "nodes": nodes})
    };
    let recording = tracing(1, &[json!({"state": "Recording"})]);
    let stored = tracing(1, &[json!({"state": "Stored"})]);
    let dropped = [json!({"state": "Failed", "reason": "RequestDropped", "retryable": true})];
    let waiting = json!({"reason": "WaitingToStart", "startTime": start, "readyTime": start});
    let (plain, cancel, later) = (json!({}), json!({"cancel": true}), json!({"startAfter": "1h"}));

    // The name, the operator's flags, the spec, the status, the seconds since the start, and the move.
    let rows = [
        ("new", &[][..], &plain, &plain, 0, "Queueing TakePlace"),
        ("running", &[], &plain, &json!({"startTime": start}), 299, "Resolving Resolve"),
        ("timed out", &[], &plain, &json!({"startTime": start}), 300, "Withdrawing Withdraw"),
        ("queued for a day", &[], &plain, &json!({"reason": "Queued"}), 86_400, "Queueing TakePlace"),
        ("cancelled", &[], &cancel, &plain, 0, "Withdrawing Withdraw"),
        ("paused", &["--paused"], &plain, &plain, 0, "Withdrawing Withdraw"),
        ("not allowed", &["--namespaces=other"], &plain, &plain, 0, "Summarizing Summarize"),
        ("before its start", &[], &later, &waiting, 3599, "Waiting Sleep"),
        ("at its start", &[], &later, &waiting, 3600, "Queueing TakePlace"),
        ("committed, with no entry", &[], &plain, &tracing(1, &[]), 9, "Ordering Order"),
        ("recording", &[], &plain, &recording, 9, "Capturing Sleep"),
        ("recording at the timeout", &[], &plain, &recording, 300, "Withdrawing Withdraw"),
        ("stored", &[], &plain, &stored, 9, "Summarizing Summarize"),
        ("stored before the cancel", &[], &cancel, &stored, 9, "Summarizing Summarize"),
        ("dropped", &[], &plain, &tracing(2, &dropped), 9, "Resolving Resolve"),
        ("dropped, and cancelled", &[], &cancel, &tracing(2, &dropped), 9, "Withdrawing Withdraw"),
        ("dropped for the last time", &[], &plain, &tracing(3, &dropped), 9, "Summarizing Summarize"),
        ("finished, and cancelled", &[], &cancel, &json!({"phase": "Failed"}), 9, "Finished LocateTraces"),
    ];
    for (name, flags, spec, status, seconds, expected) in rows {
        assert_eq!(first_move(flags, spec, status, seconds), expected, "{name}");
    }
}
