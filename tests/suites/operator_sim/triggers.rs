//! Triggers, on runs whose agents report made-up steps.

use std::time::Duration;

use gputrace_api::Phase;
use gputrace_api::progress::ProgressState::{self, Moving, Stalled};
use gputrace_api::run::TrainingRunStatus;
use gputrace_protocol::pace::{NoStep, Pace};
use gputrace_tests::{Sandbox, api, until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::harness::agent::Agent;
use crate::harness::node::Release;
use crate::harness::operator::Operator;
use crate::harness::team::Team;

/// A Job of two pods. Its workers began an hour ago, so that a silence of minutes lies within their attempt.
fn training() -> Team {
    let mut team = Team::on_nodes(0);
    let pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "main", "image": "none"}]}});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": {"template": pod}});
    let uid = team.sandbox.apply(&job).json()["metadata"]["uid"].take();
    let owner = json!({"metadata": {"ownerReferences": [{"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": uid}]}});
    for rank in 0..2 {
        let agent = Agent::new(&format!("{}-node-{rank}", team.namespace()), Release::Current);
        team.add_pod(&agent, &format!("trainer-{rank}"), [rank]);
        api::merge_patch(&format!("/api/v1/namespaces/{}/pods/trainer-{rank}", team.namespace()), &owner);
        for member in agent.node().roster.pods.values_mut().flat_map(|pod| &mut pod.members) {
            member.worker.start_time.iter_mut().for_each(|start| start.0 -= Duration::from_hours(1));
        }
        team.agents.push(agent);
    }
    report(&team, 0.0);
    team.agents.iter().for_each(Agent::start);
    team.sandbox.run_when("train", |status| status.worker_count == 2);
    until_state(&team, Moving);
    team
}

fn report(team: &Team, silent_seconds: f64) {
    let pace =
        Pace { step_seconds: Some(0.5), steps: 1, silent_seconds: Some(silent_seconds), ..Pace::default() };
    team.agents.iter().for_each(|agent| agent.node().pace = Some(pace.clone()));
}

#[track_caller]
fn until_state(team: &Team, state: ProgressState) -> TrainingRunStatus {
    team.sandbox.run_when("train", |status| status.progress.as_ref().is_some_and(|own| own.state == state))
}

fn add_trigger(team: &Team, more: Value) {
    let spec = json!({"when": {"stalledFor": "1m"}, "cooldown": "0s", "request": {"mode": "Trace"}});
    team.sandbox.apply(&Sandbox::trigger("watch", gputrace_tests::merged(spec, more))).run();
}

#[track_caller]
fn trigger_when(team: &Team, pointer: &str, words: &str) -> Value {
    until(words, || {
        let status = team.sandbox.kubectl("get gtt/watch").json()["status"].take();
        status.pointer(pointer)?.to_string().contains(words).then_some(status)
    })
}

#[test]
fn a_trigger_reaches_only_its_own_runs_and_says_which_it_cannot_watch() {
    let _operator = Operator::shared(&[]);
    let (team, neighbour, unselected) = (training(), training(), training());
    let blind = Team::on_nodes(1);
    blind.agents[0].node().pace = Some(Pace { no_step: Some(NoStep::RecorderOff), ..Pace::default() });
    add_trigger(&blind, json!({}));
    trigger_when(&blind, "/unwatched/0/message", "TORCH_NCCL_TRACE_BUFFER_SIZE");
    add_trigger(&team, json!({"selector": {"matchLabels": {"job": "train"}}, "cooldown": "1h"}));
    add_trigger(&unselected, json!({"selector": {"matchLabels": {"job": "other"}}}));
    trigger_when(&unselected, "/message", "No running run matches");
    for stalling in [&team, &neighbour, &unselected] {
        report(stalling, 600.0);
        until_state(stalling, Stalled);
    }
    let fired = trigger_when(&team, "/lastFired/cause", "Stall");
    let request = team.sandbox.succeeded(fired["lastFired"]["request"].as_str().unwrap());
    assert_eq!((request.job.as_str(), request.length.as_str()), ("job/train", "500ms"));
    assert_eq!([&neighbour, &unselected].map(|other| other.sandbox.statuses().len()), [0, 0]);

    report(&team, 0.0);
    until_state(&team, Moving);
    report(&team, 600.0);
    trigger_when(&team, "/heldBack/0/message", "Its cooldown lasts until");
}

/// These have the operator to themselves, so `make test-long` runs them.
mod long {
    use super::*;

    #[test]
    fn one_stall_makes_one_request_across_a_frozen_leader_and_a_crash() {
        let mut operator = Operator::exclusive(&[]);
        let team = training();
        add_trigger(&team, json!({}));
        trigger_when(&team, "/watched/0", "train");
        let mut frozen = operator.freeze();
        report(&team, 600.0);
        operator.start();
        team.sandbox.run_when("train", |status| !status.captures.is_empty());
        operator.kill();
        frozen.signal(Signal::SIGCONT);
        operator.start();
        until("the end of the old leader", || frozen.has_exited().then_some(()));
        team.sandbox.run_when("train", |status| status.captures[0].phase == Some(Phase::Succeeded));
        report(&team, 0.0);
        let status = until_state(&team, Moving);
        assert_eq!((status.capture_count, status.captures[0].ongoing), (1, false), "{:?}", status.captures);
        assert_eq!((team.sandbox.statuses().len(), team.times_traced()), (1, vec![1, 1]));
    }

    #[test]
    fn a_pause_and_a_budget_hold_a_trigger_back_and_the_charts_trigger_needs_no_object() {
        let mut operator = Operator::exclusive(&["--paused", "--inspect-stalls-after=1m"]);
        let (team, other) = (training(), training());
        add_trigger(&team, json!({}));
        report(&team, 600.0);
        let paused = trigger_when(&team, "/heldBack/0/message", "paused all tracing");
        assert_eq!(
            (paused["conditions"][0]["status"].as_str(), team.sandbox.statuses().len()),
            (Some("True"), 0)
        );

        operator.restart_with(&["--inspect-stalls-after=1m", "--max-triggered-per-namespace=1"]);
        report(&other, 600.0);
        let triggers = |team: &Team| -> Vec<_> {
            let status = team.sandbox.run_when("train", |status| {
                status.captures.first().is_some_and(|first| first.phase.is_some())
            });
            status.captures.into_iter().map(|capture| capture.trigger).collect()
        };
        assert_eq!([&team, &other].map(triggers), [["watch"], ["gputrace-stall"]]);
        report(&team, 0.0);
        until_state(&team, Moving);
        report(&team, 600.0);
        trigger_when(&team, "/heldBack/0/message", "triggers.maxPerNamespacePerHour");
        assert_eq!(team.sandbox.statuses().len(), 1);
    }
}
