//! Far more requests than a namespace may run at once.

use gputrace_api::{Phase, Reason};
use gputrace_tests::Sandbox;
use serde_json::json;

use crate::pod;
use crate::servers::servers;

#[test]
fn two_hundred_requests_at_once_wait_their_turn_and_all_succeed() {
    const PODS: usize = 10;
    let names: Vec<_> = (0..PODS).map(|index| format!("p{index}")).collect();
    let team = servers(
        &names.iter().enumerate().map(|(index, name)| (name.as_str(), index % 2)).collect::<Vec<_>>(),
    );
    // The first request of each pod is long, so that all places are surely taken at one time.
    let duration = |index: usize| if index < PODS { "10s" } else { "200ms" };
    let spec = |index: usize| pod(&names[index % PODS], json!({"duration": duration(index), "warmup": "0s"}));
    team.create_all((0..200).map(|index| Sandbox::manifest(&format!("r{index:03}"), spec(index))));
    assert_eq!(team.until_reason("r199", Reason::Queued).start_time, None);
    let statuses: Vec<_> = (0..200).map(|index| team.finished(&format!("r{index:03}"))).collect();
    assert_eq!(statuses.iter().find(|status| status.phase != Phase::Succeeded), None);
    let spans: Vec<_> = statuses
        .iter()
        .map(|s| s.start_time.as_ref().unwrap().0..s.completion_time.as_ref().unwrap().0)
        .collect();
    let most =
        spans.iter().map(|span| spans.iter().filter(|other| other.contains(&span.start)).count()).max();
    assert_eq!(most, Some(10), "policy.maxActivePerNamespace");
    for name in &names {
        assert_eq!(team.times_traced(name), 21, "{name}");
        team.assert_unharmed(name);
    }
}
