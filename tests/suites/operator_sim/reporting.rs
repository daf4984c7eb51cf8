//! What the operator tells beside the status: Events and metrics.

use gputrace_protocol::calls::{Call, PlaceOrder, TakeSurvey};
use gputrace_tests::{api, until};
use serde_json::{Value, json};

use crate::harness::delays::Point;
use crate::harness::operator::Operator;
use crate::harness::team::Team;

#[test]
fn a_later_warning_gets_an_event_of_its_own() {
    let _operator = Operator::shared(&[]);
    let team = Team::on_nodes(1);
    let events = format!("/api/v1/namespaces/{}/events?fieldSelector=type=Warning", team.namespace());
    let until_event = |words: &str| {
        let says_it = |event: &Value| event["message"].as_str().unwrap().contains(words);
        until(words, || api::get(&events).unwrap()["items"].as_array()?.iter().any(says_it).then_some(()));
    };
    team.agents[0].node().warnings.push("A trace is shorter than was asked for.".into());
    let request = team.request(json!({}));
    until_event("shorter than was asked for");

    let marks = json!({"labels": {"app.kubernetes.io/instance": "nightly"}});
    api::merge_patch(&request.path, &json!({"metadata": marks, "spec": {"ttlSecondsAfterFinished": 600}}));
    request.when("a second warning", |status| status.warnings.len() == 2);
    until_event("ttlSecondsAfterFinished is ignored");
}

#[test]
fn calls_to_agents_are_counted_by_outcome_and_timed() {
    let operator = Operator::exclusive(&[]);
    let team = Team::on_nodes(2);
    team.request(json!({})).succeeded();
    let count = |series: &str| operator.replica().metric(&format!("gputrace_operator_agent_{series}"));
    let orders: usize = team.agents.iter().map(|agent| agent.calls::<PlaceOrder>().len()).sum();
    assert_eq!(
        count(r#"calls_total{call="order",outcome="ok"}"#),
        orders as u64,
        "{}",
        operator.replica().metrics()
    );
    assert_eq!(count(r#"call_seconds_count{call="order"}"#), orders as u64);

    let failed_surveys =
        || count(r#"calls_total{call="survey","#) - count(r#"calls_total{call="survey",outcome="ok"}"#);
    assert_eq!(failed_surveys(), 0);
    let survey = team.agents[0].hold(TakeSurvey::NAME, Point::Arrival);
    let _request = team.request(json!({"target": {"pod": "trainer-0"}}));
    survey.until_reached();
    team.agents[0].kill();
    until("a failed survey", || (failed_surveys() > 0).then_some(()));
}
