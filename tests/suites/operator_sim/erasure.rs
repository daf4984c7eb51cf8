//! With `--delete-with-request`, a request's traces go with it, and nothing else does.

use std::collections::BTreeMap;

use gputrace_protocol::storage::{self, INFO, TRACE, TraceInfo};
use gputrace_tests::{OnDrop, api, kubectl, until};
use jiff::Timestamp;
use serde_json::json;

use crate::harness::bucket::Bucket;
use crate::harness::disk::Folder;
use crate::harness::node::Release;
use crate::harness::operator::Operator;
use crate::harness::team::Team;

const ERASE: &str = "--delete-with-request";
const UNKNOWN_UID: &str = "0b5c2f52-1111-4222-8333-444455556666";

/// A trace that goes with its request, with an `.info` that notes this namespace.
fn files_of(namespace_uid: Option<&str>) -> BTreeMap<String, Vec<u8>> {
    let info = TraceInfo {
        namespace_uid: namespace_uid.map(Into::into),
        erase_with_request: true,
        ..TraceInfo::default()
    };
    files_with(&info)
}

fn files_with(info: &TraceInfo) -> BTreeMap<String, Vec<u8>> {
    [(format!("p{TRACE}"), b"trace".into()), (format!("p{TRACE}{INFO}"), json!(info).to_string().into())]
        .into()
}

fn uid_of(namespace: &str) -> String {
    api::get(&format!("/api/v1/namespaces/{namespace}")).unwrap()["metadata"]["uid"].as_str().unwrap().into()
}

#[test]
fn deletions_that_the_operator_or_an_agent_missed_are_caught_up_on() {
    let bucket = Bucket::at("erasure");
    let mut operator = Operator::exclusive(&[ERASE, &bucket.flag()]);
    let (team, old_team) = (Team::on_nodes(1), Team::on_releases(&[Release::First]));
    let (agent, namespace) = (&team.agents[0], team.namespace());
    let requests = ["z-uploaded", "on-node", "live-uploaded", "live-on-node"]
        .map(|name| team.request_named(name, json!({})));
    let of_old_agent = old_team.request(json!({}));
    for request in requests.iter().chain([&of_old_agent]) {
        request.succeeded();
    }
    let [uploaded, on_node, live_uploaded, live_on_node] = &requests;
    let [erased, live] = [uploaded, live_uploaded].map(|request| bucket.upload(agent, request));
    bucket.put(&erased, &[("notes.txt".into(), Vec::new())].into());
    // The bucket is searched in the order of its keys, so these are judged before the one that goes.
    let kept = TraceInfo { namespace_uid: Some(uid_of(namespace)), ..TraceInfo::default() };
    let foreign = [
        (format!("{namespace}/kept-earlier-{UNKNOWN_UID}"), files_with(&kept)),
        (format!("{namespace}/another-cluster-{UNKNOWN_UID}"), files_of(Some("another"))),
        (format!("{namespace}/first-release-{UNKNOWN_UID}"), files_of(None)),
        (format!("deeper/{namespace}/another-prefix-{UNKNOWN_UID}"), files_of(Some(&uid_of(namespace)))),
    ];
    for (folder, files) in &foreign {
        bucket.put(folder, files);
    }

    operator.stop();
    for request in [uploaded, on_node, &of_old_agent] {
        request.delete();
    }
    operator.start();
    until("the erasure in the bucket", || (bucket.files(&erased) == ["notes.txt"]).then_some(()));
    agent.until("the erasure", |node| node.disk.folders.len() < 2);
    assert_eq!(
        agent.node().disk.folders.keys().collect::<Vec<_>>(),
        [&storage::folder("live-on-node", &live_on_node.uid)]
    );
    assert_eq!(bucket.files(&live).len(), 3);
    assert_eq!(foreign.map(|(folder, _)| bucket.files(&folder).len()), [2; 4]);

    agent.kill();
    live_on_node.delete();
    live_uploaded.delete();
    // The bucket's turn comes after the agent's.
    until("the erasure in the bucket", || bucket.files(&live).is_empty().then_some(()));
    agent.start();
    agent.until("the erasure", |node| node.disk.folders.is_empty());
}

#[test]
fn the_traces_of_a_request_that_the_cache_has_missed_stay_and_so_do_those_that_were_kept_earlier() {
    let mut operator = Operator::exclusive(&[ERASE]);
    let team = Team::on_nodes(1);
    // An operator that may list requests but not watch them has a cache that stays as it was at its start.
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/gputrace-operator";
    let rules = api::get(role).unwrap()["rules"].take();
    let restore = json!({"rules": rules}).to_string();
    let _restore =
        OnDrop::new(kubectl("patch clusterrole gputrace-operator --type=merge --patch").args([restore]));
    let mut narrowed = rules;
    for rule in narrowed
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .filter(|rule| rule["resources"] == json!(["gputracerequests"]))
    {
        rule["verbs"] = json!(["get", "list"]);
    }
    api::merge_patch(role, &json!({"rules": narrowed}));
    operator.restart_with(&[ERASE]);
    let cannot_watch = |line: &str| line.contains("cannot watch") && line.contains("GpuTraceRequest");
    until("a refused watch", || operator.replica().log().lines().any(cannot_watch).then_some(()));

    let (agent, unseen) = (&team.agents[0], team.request_named("unseen", json!({})));
    agent.kill();
    let [live, deleted] = [storage::folder("unseen", &unseen.uid), storage::folder("z-deleted", UNKNOWN_UID)];
    let kept = storage::folder("kept-earlier", UNKNOWN_UID);
    for name in [&live, &kept, &deleted] {
        let (namespace, files) = (team.namespace().into(), files_of(None));
        let folder = Folder {
            namespace,
            stored: Timestamp::now(),
            request: None,
            namespace_uid: None,
            erase_with_request: *name != kept,
            files,
        };
        agent.node().disk.folders.insert(name.clone(), folder);
    }
    agent.start();
    agent.until("the erasure", |node| !node.disk.folders.contains_key(&deleted));
    assert_eq!(agent.node().disk.folders.keys().collect::<Vec<_>>(), [&kept, &live]);
    assert!(
        api::get(&unseen.path).unwrap()["status"]["observedGeneration"].as_i64() < Some(1),
        "the cache was not stale"
    );
}
