//! Requests for more than 2,048 processes, on a simulated fleet. They run one at a time, as `test.sh fleet`.

use std::path::Path;

use gputrace_api::gateway::WorkerPage;
use gputrace_api::{Phase, Reason};
use gputrace_tests::browser::{Browser, dashboard};
use gputrace_tests::fleet::{Fault, Fleet, HUNG_LINE, Job, LATE_LINE, Operator};
use gputrace_tests::{Program, Status, api, assert_failed, kubectl, until};
use serde_json::{Value, json};

use crate::harness::bucket::Bucket;

/// Just too many for a status, on enough nodes that one of them is a hundredth.
const RANKS: usize = 2100;
const RANKS_ON_A_NODE: usize = 20;
const CULPRIT: i32 = 1166;

fn start(ranks: usize, ranks_on_a_node: usize, flags: &[&str]) -> (Fleet, Operator) {
    let started = (Fleet::start(Job::new(ranks, ranks_on_a_node)), Operator::start(flags));
    started.0.until_watched();
    started
}

fn plugin(fleet: &Fleet, words: &str) -> Program {
    kubectl(&format!("gputrace {words} --namespace={}", fleet.sandbox.name))
}

/// The ranks of the files that `get` brings, with these flags.
fn fetched_ranks(fleet: &Fleet, name: &str, flags: &str, folder: &Path) -> Vec<i64> {
    let answer = plugin(fleet, &format!("get {name} {flags} --output-dir={}", folder.display())).json();
    let traces = answer["traces"].as_array().unwrap();
    assert!(traces.iter().all(|trace| Path::new(trace["file"].as_str().unwrap()).is_file()));
    traces.iter().map(|trace| trace["rank"].as_i64().unwrap()).collect()
}

fn stragglers(status: &Status) -> Vec<(Option<i32>, &str)> {
    status
        .summary
        .iter()
        .flat_map(|summary| &summary.stragglers)
        .map(|one| (one.rank, one.location.as_str()))
        .collect()
}

fn highlighted(status: &Status) -> Vec<i64> {
    let mut ranks: Vec<_> = status.highlights.iter().map(|one| one.rank.unwrap().into()).collect();
    ranks.sort_unstable();
    ranks
}

fn short_trace() -> Value {
    json!({"duration": "100ms", "warmup": "0s"})
}

#[test]
fn a_large_trace_outlives_its_operator_and_its_request_and_holds_up_no_small_one() {
    let ((fleet, operator), folder) = (start(RANKS, RANKS_ON_A_NODE, &[]), tempfile::tempdir().unwrap());
    fleet.agents[..10].iter().for_each(|agent| agent.set(Fault::Stuck));
    let name = fleet.request(short_trace());
    until("the orders", || fleet.agents.iter().all(|agent| agent.times_ordered() == 1).then_some(()));
    let small = fleet.request(json!({"mode": "Inspect", "duration": "100ms", "target": {"ranks": (200..400).collect::<Vec<_>>(), "workload": {"kind": "Job", "name": "large"}}}));
    assert_eq!(
        (fleet.sandbox.succeeded(&small).nodes.len(), fleet.sandbox.status(&name).phase),
        (10, Phase::Tracing)
    );
    drop(operator);
    fleet.agents.iter().for_each(|agent| agent.set(Fault::None));
    let _operator = Operator::start(&[]);

    let status = fleet.sandbox.succeeded(&name);
    let manifest = status.manifest.as_ref().unwrap();
    assert_eq!(
        (manifest.nodes, manifest.stored, manifest.pages.len(), status.nodes.len()),
        (105, 2100, 3, 0)
    );
    assert_eq!(
        (stragglers(&status), status.summary.as_ref().unwrap().traces),
        (vec![(Some(CULPRIT), LATE_LINE)], 2100)
    );
    assert!(fleet.agents[20..].iter().all(|agent| agent.times_ordered() == 1), "a node was traced twice");
    assert!(fleet.size_of(&name) < 20_000 && fleet.sandbox.history(&name).len() < 20);
    fleet.sandbox.run_when("large", |run| run.traces.contains(&name));

    assert_eq!(fetched_ranks(&fleet, &name, "", folder.path()), highlighted(&status));
    assert_eq!(fetched_ranks(&fleet, &name, "--ranks 0,2098-2099", folder.path()), [0, 2098, 2099]);
    assert!(plugin(&fleet, &format!("diff {name} {name}")).run().contains("No clear change"));

    let path = format!("{}/namespaces/{}/gputracerequests/{name}", api::GROUP, fleet.sandbox.name);
    api::merge_patch(&format!("{path}/status"), &json!({"status": {"summary": null, "highlights": null}}));
    plugin(&fleet, &format!("get {name} --output-dir={}", folder.path().display()))
        .fails_with("the analysis picked none");
    api::delete(&path).unwrap();
    let of_deleted =
        plugin(&fleet, &format!("get {name} --ranks 7 --output-dir={}", folder.path().display())).run();
    assert!(
        of_deleted.contains("1 trace verified") && of_deleted.contains("Verdict: Rank 1166"),
        "{of_deleted}"
    );
}

#[test]
fn a_large_hang_is_found_without_its_one_slow_node_and_shown_in_the_dashboard() {
    let ((fleet, _operator), folder) = (start(RANKS, RANKS_ON_A_NODE, &[]), tempfile::tempdir().unwrap());
    let said = plugin(&fleet, "why job/large --duration 100ms").run();
    assert!(said.contains("Rank 1166 holds it up") && said.contains("the other 2099 ranks wait"), "{said}");

    let slow = &fleet.agents[3];
    slow.set(Fault::Stuck);
    let name = fleet.request(json!({"mode": "Inspect", "duration": "100ms"}));
    let status = fleet.sandbox.finished(&name);
    let culprits = &status.summary.as_ref().unwrap().hang.as_ref().unwrap().culprits;
    assert_eq!(
        (status.phase, culprits[0].rank, &*culprits[0].location),
        (Phase::PartiallySucceeded, Some(CULPRIT), HUNG_LINE)
    );
    let [failure] = &status.manifest.as_ref().unwrap().failures[..] else { panic!("{}", json!(status)) };
    assert_eq!((failure.reason, &failure.concerns), (Reason::Timeout, &format!("node/{}", slow.name())));
    let manifest = status.manifest.as_ref().unwrap();
    let agent = |name: &String| fleet.agents.iter().find(|agent| agent.name() == *name).unwrap();
    let lost_keeper = agent(&manifest.keepers[0]);
    lost_keeper.set(Fault::Gone);
    slow.set(Fault::None);
    let later = fleet
        .sandbox
        .status_when(&name, "its late files", |status| status.manifest.as_ref().unwrap().stored == 2100);
    let later = later.manifest.unwrap();
    assert!(later.keepers.len() == 3 && later.keepers != manifest.keepers, "{later:?}");
    assert!(later.keepers.iter().all(|keeper| agent(keeper).has_manifest_file(&later.report)));
    lost_keeper.set(Fault::None);

    let (_server, url) = dashboard(kubectl("gputrace ui"));
    let (browser, namespace) = (Browser::start(folder.path()), &fleet.sandbox.name);
    browser.open(&format!("{url}traces/{namespace}/{name}"));
    assert!(browser.until_shown("The suspects, and a healthy peer for each").contains(HUNG_LINE));
    browser.click("All, by rank →");
    browser.until_shown("Page 1 of 3");
    let run = format!("runs/{namespace}/{}", fleet.sandbox.run_name("large"));
    browser.open(&format!("{url}{run}"));
    assert!(browser.until_shown("2100 workers on 105 nodes").contains("rank 1166 (low GPU use)"));
    let last = api::http()
        .get(format!("{url}api/{run}?page=33"))
        .call()
        .unwrap()
        .body_mut()
        .read_to_string()
        .unwrap();
    let last: WorkerPage =
        serde_json::from_value(serde_json::from_str::<Value>(&last).unwrap()["workers"].take()).unwrap();
    assert_eq!((last.pages, last.workers.len(), last.workers[51].worker.rank), (33, 52, Some(2099)));
}

mod long {
    use gputrace_api::manifest::Manifest;

    use super::*;

    #[test]
    fn what_cannot_fit_the_bucket_is_refused_and_its_suspects_alone_are_kept_and_listed_from_there() {
        let (bucket, folder) = (Bucket::at("fleet"), tempfile::tempdir().unwrap());
        let (fleet, _operator) =
            start(RANKS, RANKS_ON_A_NODE, &[&bucket.flag(), "--keep-mib=100", "--delete-with-request"]);
        assert_failed(
            &fleet.sandbox.finished(&fleet.request(short_trace())),
            Reason::OverLimit,
            "keepTraces: Suspects",
        );
        assert!(fleet.agents.iter().all(|agent| agent.times_ordered() == 0));

        let name = fleet.request(gputrace_tests::merged(short_trace(), json!({"keepTraces": "Suspects"})));
        let status = fleet.sandbox.succeeded(&name);
        let manifest = status.manifest.as_ref().unwrap();
        assert_eq!((manifest.stored, manifest.discarded, manifest.in_bucket), (2100, 2098, true));
        assert_eq!(fleet.agents.iter().map(|agent| agent.kept_traces()).sum::<usize>(), 2);
        for keeper in fleet.agents.iter().filter(|agent| manifest.keepers.contains(&agent.name())) {
            keeper.set(Fault::Gone);
        }
        assert_eq!(
            fetched_ranks(&fleet, &name, &format!("--ranks {CULPRIT}"), folder.path()),
            [i64::from(CULPRIT)]
        );
        plugin(&fleet, &format!("get {name} --ranks 500")).fails_with("were analyzed and then deleted");

        let stored = status.trace_path.strip_prefix("/var/lib/gputrace/").unwrap();
        assert!(bucket.files(stored).contains(&manifest.report));
        api::delete(&format!("{}/namespaces/{}/gputracerequests/{name}", api::GROUP, fleet.sandbox.name))
            .unwrap();
        until("the manifest's erasure", || bucket.files(stored).is_empty().then_some(()));
    }

    #[test]
    fn a_manifest_that_no_place_renews_is_still_named_and_serves_the_next_operator() {
        let (fleet, operator) = start(RANKS, RANKS_ON_A_NODE, &[]);
        let (slow, others) = fleet.agents.split_last().unwrap();
        slow.set(Fault::Stuck);
        let name = fleet.request(json!({"mode": "Inspect", "duration": "100ms"}));
        let first = fleet.sandbox.finished(&name).manifest.unwrap();
        let manifest_when = |what, is_wanted: fn(&Manifest) -> bool| {
            let has_come = |status: &Status| status.manifest.as_ref().is_some_and(is_wanted);
            fleet.sandbox.status_when(&name, what, has_come).manifest.unwrap()
        };
        for agent in others {
            agent.set(Fault::DiskFull);
        }
        slow.set(Fault::None);
        assert_eq!(manifest_when("the failed store", |manifest| manifest.outdated).pages, first.pages);

        drop(operator);
        for agent in others {
            agent.set(Fault::None);
        }
        let _operator = Operator::start(&[]);
        let renewed =
            manifest_when("the new pages", |manifest| !manifest.outdated && manifest.stored == 2100);
        assert_eq!(renewed.report, first.report);
    }

    #[test]
    fn more_than_20480_processes_are_refused_with_a_pointer_to_ranks() {
        let (fleet, _operator) = (Fleet::start(Job::new(20_481, 1024)), Operator::start(&[]));
        assert_failed(
            &fleet.sandbox.finished(&fleet.request(json!({}))),
            Reason::TooManyProcesses,
            "target.ranks",
        );
    }

    #[test]
    fn the_largest_request_ends_right_although_its_operator_is_killed_at_each_stage() {
        let (fleet, mut operator) = start(16_384, 8, &[]);
        let name = fleet.request(json!({"duration": "3s", "keepTraces": "Suspects"}));
        let stages: [&dyn Fn() -> bool; 3] = [
            &|| fleet.agents.iter().all(|agent| agent.times_ordered() == 1),
            &|| fleet.agents.iter().all(|agent| agent.kept_traces() == 8),
            &|| fleet.agents.iter().any(|agent| agent.kept_traces() < 8),
        ];
        for has_come in stages {
            until("the next stage", || has_come().then_some(()));
            drop(operator);
            operator = Operator::start(&[]);
        }
        let status = fleet.sandbox.succeeded(&name);
        assert_eq!(
            (stragglers(&status), status.summary.as_ref().unwrap().traces),
            (vec![(Some(9102), LATE_LINE)], 16_384)
        );
        assert!(fleet.agents.iter().all(|agent| agent.times_ordered() == 1), "a node was traced twice");
        assert_eq!(fleet.agents.iter().map(|agent| agent.kept_traces()).sum::<usize>(), 2);
        assert!(fleet.size_of(&name) < 100_000);
    }
}
