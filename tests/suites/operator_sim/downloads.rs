//! Who gets which stored file, and what a user is told of one that cannot be had.

use gputrace_api::run::GPU_LOG;
use gputrace_protocol::calls;
use gputrace_protocol::storage::{self, DIGEST, FileKey, INFO, Place, StorageState};
use gputrace_tests::{Status, api, kubectl, until};
use jiff::Timestamp;
use serde_json::json;

use crate::harness::agent::Agent;
use crate::harness::bucket::Bucket;
use crate::harness::delays::Point;
use crate::harness::disk::{Disk, Folder};
use crate::harness::gateway::Caller;
use crate::harness::node::Release;
use crate::harness::operator::Operator;
use crate::harness::request::{Request, stored};
use crate::harness::team::Team;

/// Makes two tests of a function that takes an agent's release.
macro_rules! with_both_releases {
    ($test:ident) => {
        mod $test {
            use crate::harness::node::Release;

            #[test]
            fn current() {
                super::$test(Release::Current);
            }

            #[test]
            fn first() {
                super::$test(Release::First);
            }
        }
    };
}

/// Traces the team's one process, and gives the request with its trace's key.
fn trace(team: &Team, name: &str) -> (Request, FileKey) {
    let request = team.request_named(name, json!({}));
    let file = stored(&request.succeeded())[0].file_name().to_owned();
    let key =
        FileKey { namespace: team.namespace().into(), folder: storage::folder(name, &request.uid), file };
    (request, key)
}

/// Gives a node a GPU log with one sample of this moment.
fn log_gpus(agent: &Agent, namespace: &str, run: &str) -> FileKey {
    let (now, folder) = (Timestamp::now(), storage::folder(run, "0b5c2f52-1111-4222-8333-444455556666"));
    let log = format!("index,utilization_gpu,timestamp\n0,99,{}\n", now.strftime("%Y/%m/%d %H:%M:%S%.3f"));
    let files = [(GPU_LOG.into(), log.into())].into();
    let stored = Folder {
        namespace: namespace.into(),
        stored: now,
        request: None,
        namespace_uid: None,
        erase_with_request: false,
        files,
    };
    agent.node().disk.folders.insert(folder.clone(), stored);
    FileKey { namespace: namespace.into(), folder, file: GPU_LOG.into() }
}

/// Deletes a namespace, and makes another of its name. No controller empties it, so its objects
/// linger, as they do when a namespace's finalizer is removed by hand.
fn make_again(namespace: &str) {
    let (path, second) = (format!("/api/v1/namespaces/{namespace}"), Timestamp::now().as_second());
    let mut terminating = api::delete(&path).unwrap();
    terminating["spec"]["finalizers"] = json!([]);
    kubectl(&format!("replace --raw={path}/finalize --filename=-")).input(terminating).run();
    until("a later second", || {
        (Timestamp::now().as_second() > second && api::get(&path).is_err()).then_some(())
    });
    api::create("/api/v1/namespaces", &json!({"metadata": {"name": namespace}}));
}

with_both_releases!(a_namespace_that_is_made_again_gets_nothing_of_the_old_one);
fn a_namespace_that_is_made_again_gets_nothing_of_the_old_one(release: Release) {
    let bucket = Bucket::at("downloads");
    let operator = Operator::shared(&[&bucket.flag()]);
    let team = Team::on_releases(&[release]);
    let (agent, namespace) = (&team.agents[0], team.namespace());
    let node = Place::Node(agent.name.clone());
    let [(nightly, on_node), (weekly, uploaded), (_lingering, of_lingering)] =
        ["nightly", "weekly", "lingering"].map(|name| trace(&team, name));
    bucket.upload(agent, &weekly);
    nightly.delete();
    weekly.delete();
    let files = [
        (on_node.beside(INFO), node.clone()),
        (on_node.beside(DIGEST), node.clone()),
        (on_node.clone(), node.clone()),
        (uploaded.clone(), node.clone()),
        (uploaded.beside(DIGEST), Place::Bucket),
        (uploaded.clone(), Place::Bucket),
        (of_lingering, node.clone()),
        (log_gpus(agent, namespace, "old"), node.clone()),
    ];
    let codes = |caller: &Caller| files.each_ref().map(|(key, place)| caller.file(key, place).code);

    let former = Caller::new(&operator, namespace);
    assert_eq!([former.kept("nightly"), former.kept("weekly")], [[on_node.folder], [uploaded.folder]]);
    assert_eq!(codes(&former), [200; 8]);

    make_again(namespace);
    let newcomer = Caller::new(&operator, namespace);
    let kept = ["nightly", "weekly", "lingering"].map(|name| newcomer.kept(name).len());
    let old_ticket = ["kept/nightly", "processes", "live"].map(|route| former.get(route).code);
    assert_eq!((kept, codes(&newcomer), old_ticket, codes(&former)), ([0; 3], [410; 8], [403; 3], [403; 8]));

    let (_own, key) = trace(&team, "nightly");
    assert_eq!(
        [&key, &log_gpus(agent, namespace, "new")].map(|key| newcomer.file(key, &node).code),
        [200; 2]
    );
    assert_eq!(newcomer.kept("nightly"), [key.folder]);
}

#[test]
fn a_live_request_gets_its_traces_from_an_old_agent_whose_clock_is_behind() {
    let operator = Operator::shared(&[]);
    let team = Team::on_releases(&[Release::First]);
    let ((_request, key), agent) = (trace(&team, "skewed"), &team.agents[0]);
    agent.node().disk.folders.get_mut(&key.folder).unwrap().stored = Timestamp::UNIX_EPOCH;
    assert_eq!(
        Caller::new(&operator, team.namespace()).file(&key, &Place::Node(agent.name.clone())).code,
        200
    );
}

with_both_releases!(a_long_name_never_gives_the_trace_of_another_request);
fn a_long_name_never_gives_the_trace_of_another_request(release: Release) {
    let bucket = Bucket::at("downloads");
    let operator = Operator::shared(&[&bucket.flag()]);
    let team = Team::on_releases(&[release]);
    let (agent, caller) = (&team.agents[0], Caller::new(&operator, team.namespace()));
    let [monday, tuesday, never] =
        ["monday", "tuesday", "never"].map(|day| format!("{}-{day}", "n".repeat(63)));
    let [(first, on_node), (second, uploaded)] = [&monday, &tuesday].map(|name| trace(&team, name));
    bucket.upload(agent, &second);
    first.delete();
    second.delete();

    if release == Release::First {
        for name in [&monday, &tuesday, &never] {
            let answer = caller.get(&format!("kept/{name}"));
            let lists_both = answer.body.contains(&on_node.folder) && answer.body.contains(&uploaded.folder);
            assert!(answer.code == 409 && lists_both, "{answer:?}");
        }
    } else {
        let kept = [&monday, &tuesday, &never].map(|name| caller.kept(name).concat());
        assert_eq!(kept, [on_node.folder.as_str(), uploaded.folder.as_str(), ""]);
    }
    for (key, place) in [(on_node, Place::Node(agent.name.clone())), (uploaded, Place::Bucket)] {
        assert_eq!(caller.file(&key, &place).code, 200);
        if release == Release::First {
            assert_eq!(caller.kept(&key.folder), [key.folder]);
        }
    }
}

with_both_releases!(a_file_that_its_agent_cannot_read_is_not_said_to_have_expired);
fn a_file_that_its_agent_cannot_read_is_not_said_to_have_expired(release: Release) {
    let operator = Operator::shared(&[]);
    let team = Team::on_releases(&[release]);
    let ((_request, key), agent) = (trace(&team, "unreadable"), &team.agents[0]);
    let (caller, node) = (Caller::new(&operator, team.namespace()), Place::Node(agent.name.clone()));
    agent.node().disk.is_unreadable = true;
    let answer = caller.file(&key, &node);
    assert!(answer.code == 502 && answer.body.contains("cannot read"), "{answer:?}");

    agent.node().disk = Disk::default();
    let answer = caller.file(&key, &node);
    assert!(answer.code == 410 && answer.body.contains("expired"), "{answer:?}");
}

#[test]
fn a_summary_that_leaves_a_trace_out_says_why() {
    let operator = Operator::shared(&[]);
    let team = Team::on_nodes(2);
    let agent = &team.agents[1];
    let read = agent.hold(calls::FILE, Point::Arrival);
    let request = team.request(json!({}));
    read.until_reached();
    for folder in agent.node().disk.folders.values_mut() {
        folder
            .files
            .iter_mut()
            .filter(|(name, _)| name.ends_with(DIGEST))
            .for_each(|(_, bytes)| bytes.truncate(9));
    }
    read.release();
    let status = request.succeeded();
    let warnings = status.warnings.concat();
    assert!(["1 of 2", &agent.name, "damaged"].iter().all(|words| warnings.contains(words)), "{warnings}");
    assert_eq!(status.summary.unwrap().traces, 1);
    assert!(
        operator.replica().log().lines().any(|line| line.contains(&agent.name) && line.contains("damaged"))
    );
}

#[test]
fn traces_below_an_earlier_storage_url_are_said_to_be_there() {
    let [outer, inner] = ["moved", "moved/new"].map(Bucket::at);
    let mut operator = Operator::exclusive(&[&outer.flag()]);
    let team = Team::on_nodes(1);
    let says = |words: &'static str| {
        move |status: &Status| status.storage.as_ref().is_some_and(|storage| storage.message.contains(words))
    };
    let (before, key) = trace(&team, "before");
    outer.upload(&team.agents[0], &before);

    operator.restart_with(&[&inner.flag()]);
    let answer = Caller::new(&operator, team.namespace()).file(&key, &Place::Bucket);
    assert!(answer.body.contains("earlier storage.url"), "{answer:?}");
    before.when("the old place", says("1 of 1 uploaded to s3://traces/moved, which is no longer"));
    let (after, _) = trace(&team, "after");
    inner.upload(&team.agents[0], &after);

    operator.restart_with(&[&outer.flag()]);
    before.when("the bucket", says("1 of 1 in the bucket"));
    let status = after.when("the other place", says("uploaded to s3://traces/moved/new, which is no longer"));
    assert_eq!(status.storage.unwrap().state, StorageState::Uploaded);
    assert_eq!(Caller::new(&operator, team.namespace()).file(&key, &Place::Bucket).code, 200);
}
