//! Outages of the API server, the operator and a node.

use std::time::Duration;

use gputrace_api::{Phase, TraceState};
use gputrace_tests::OnDrop;
use gputrace_tests::cluster::{Process, lab, nodes};
use serde_json::json;

use crate::servers::{assert_traced_once, servers, trace_through_an_outage};
use crate::{all, pod};

#[test]
fn the_operator_is_killed_in_each_phase() {
    let team = servers(&[("pending", 0), ("recording", 1), ("stored", 0), ("unnoted", 1), ("unseen", 0)]);
    let operator = Process::leader();
    let pending = team.request(pod("pending", json!({"startAfter": "12s"})));
    let recording = team.request(pod("recording", json!({"duration": "15s"})));
    let unnoted = team.request(pod("unnoted", json!({"duration": "15s"})));
    let stored = team.request(pod("stored", json!({"duration": "6s"})));
    for name in [&recording, &unnoted, &stored] {
        team.until_all(name, TraceState::Recording);
    }
    let _frozen = operator.freeze();
    // As if it had been killed between its order and its note of it.
    let forget = r#"--patch={"status":{"phase":"Pending","attempt":0,"targetNodes":null}}"#;
    team.kubectl(&format!("patch gtr/{unnoted} --subresource=status --type=merge {forget}")).run();
    let unseen = team.request(pod("unseen", json!({})));
    team.until_all(&stored, TraceState::Stored);
    assert_eq!(team.status(&stored).phase, Phase::Tracing);
    operator.signal("KILL");

    for name in [pending, recording, unnoted, stored, unseen] {
        assert_traced_once(&team, &team.succeeded(&name));
    }
}

#[test]
fn a_node_that_is_cut_off_is_missing_and_its_trace_is_listed_once_it_is_back() {
    let Some(cut) = lab("link 2 cut") else { return };
    let team = servers(&[("a", 0), ("b", 1)]);
    let name = team.request(all(json!({"duration": "5s", "timeout": "17s"})));
    team.until_all(&name, TraceState::Recording);
    cut.run();
    let mend = OnDrop::new(lab("link 2 mend").unwrap());
    team.kubectl(&format!("wait gtr/{name} --for=condition=Finished --timeout=100s")).run();
    drop(mend);

    let status = team.until_all(&name, TraceState::Stored);
    assert_eq!((status.phase, &status.missing[0].node), (Phase::PartiallySucceeded, &nodes()[1]));
    assert_traced_once(&team, &status);
}

#[test]
fn the_api_server_is_away_and_an_agent_dies_with_its_entry_unwritten() {
    trace_through_an_outage(|| ());
}

/// That outlasts the operator's lease.
#[test]
fn the_api_server_is_away_for_30_seconds_and_an_agent_dies_with_its_entry_unwritten() {
    trace_through_an_outage(|| std::thread::sleep(Duration::from_secs(30)));
}
