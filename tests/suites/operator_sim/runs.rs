//! The controllers beside the requests': training runs, and the nodes' labels.

use gputrace_api::run::RunState;
use gputrace_tests::{api, helm, kubectl, until};
use serde_json::json;

use crate::harness::agent::Agent;
use crate::harness::node::Release;
use crate::harness::operator::Operator;
use crate::harness::team::Team;

#[test]
fn a_run_follows_its_workers_is_made_again_while_it_runs_and_expires() {
    let mut operator = Operator::exclusive(&[]);
    let team = Team::on_nodes(2);
    let sandbox = &team.sandbox;
    let status = sandbox.run_when("train", |status| status.worker_count == 2);
    assert_eq!(
        (status.state, status.attempt_count, status.images),
        (RunState::Running, 1, vec!["none".into()])
    );
    team.agents[0].until("its GPU log", |node| node.roster.pods.values().all(|pod| pod.log.is_some()));
    let request = team.request(json!({}));
    sandbox.run_when("train", |status| status.traces == [request.name.clone()]);

    team.agents[1].node().roster.pods.clear();
    let before = sandbox.run_when("train", |status| status.detail == "1 of 2 workers are alive");
    api::delete(&format!(
        "{}/namespaces/{}/trainingruns/{}",
        api::GROUP,
        sandbox.name,
        sandbox.run_name("train")
    ))
    .unwrap();
    team.agents[1].kill();
    assert_eq!(sandbox.run_when("train", |status| status.attempt_count > 0), before);

    team.agents[0].node().roster.pods.clear();
    assert_eq!(sandbox.run_when("train", |status| status.end_time.is_some()).state, RunState::Aborted);
    operator.restart_with(&["--keep-runs-for=2s"]);
    until("the run's deletion", || sandbox.run_of("train").is_none().then_some(()));
}

#[test]
fn a_run_with_more_workers_than_its_status_lists_counts_them_all() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(0);
    let agent = Agent::new(&format!("{}-large", team.namespace()), Release::Current);
    team.add_pod(&agent, "large", 0..2100);
    agent.start();
    let status = team.sandbox.run_when("train", |status| status.worker_count > 0);
    let ranks: Vec<_> = status.attempts[0].workers.iter().filter_map(|worker| worker.rank).collect();
    assert_eq!(status.worker_count, 2100);
    assert!(ranks.into_iter().eq(0..2048));
}

#[test]
fn a_nodes_label_follows_its_gpus_and_comes_back_when_it_is_removed() {
    let rights = helm(
        "template gputrace charts/gputrace --namespace=gputrace --set=gpu.labelNodes=true --show-only=templates/node-labels.yaml",
    );
    kubectl("apply --filename=-").input(rights.run()).run();
    let _operator = Operator::exclusive(&["--label-nodes"]);
    let team = Team::on_nodes(1);
    let (name, label) = (&team.agents[0].name, "gputrace.dev/accelerator-type");
    let node = format!("/api/v1/nodes/{name}");
    let publish = |types: &[&str]| {
        let status = json!({"status": {"inventory": {"acceleratorTypes": types}}});
        api::merge_patch(&format!("{}/gpunodes/{name}/status", api::GROUP), &status);
    };
    let until_label = |wanted: Option<&str>| {
        until("the label", || {
            (api::get(&node).unwrap()["metadata"]["labels"][label].as_str() == wanted).then_some(())
        });
    };
    publish(&["A100"]);
    until_label(Some("A100"));
    api::merge_patch(&node, &json!({"metadata": {"labels": {label: null}}}));
    until_label(Some("A100"));
    publish(&[]);
    until_label(None);
}

#[test]
fn a_job_that_retries_stays_running_and_one_that_is_deleted_meanwhile_says_so() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(0);
    let (sandbox, agent) =
        (&team.sandbox, Agent::new(&format!("{}-node", team.namespace()), Release::Current));
    let uid = sandbox.kubectl("create job retried --image=none").json()["metadata"]["uid"].take();
    team.add_pod(&agent, "a", [0]);
    let (pod, owner) = (
        format!("/api/v1/namespaces/{}/pods/a", team.namespace()),
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "retried", "uid": uid}),
    );
    api::merge_patch(&pod, &json!({"metadata": {"ownerReferences": [owner]}}));
    agent.start();
    sandbox.run_when("retried", |status| status.worker_count == 1);

    let exited = json!({"name": "main", "image": "none", "imageID": "", "restartCount": 0, "ready": false, "state": {"terminated": {"exitCode": 1}}});
    api::merge_patch(
        &format!("{pod}/status"),
        &json!({"status": {"phase": "Failed", "containerStatuses": [exited]}}),
    );
    agent.node().roster.pods.clear();
    let waiting = sandbox.run_when("retried", |status| status.attempts[0].state == RunState::Errored);
    assert!(waiting.state == RunState::Running && waiting.end_time.is_none(), "{waiting:?}");

    sandbox.kubectl("delete job/retried --wait=false").run();
    let ended = sandbox.run_when("retried", |status| status.state != RunState::Running);
    assert_eq!((ended.state, ended.attempts[0].state), (RunState::Aborted, RunState::Errored));
    assert_eq!(
        ended.detail,
        "The workload was deleted. Its last attempt had ended: The pod a failed, with exit code 1"
    );
}
