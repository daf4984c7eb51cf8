//! Which of a pod's processes are traced.

use gputrace_api::Reason;
use gputrace_tests::cluster::{Trainer, events, read_trace};
use gputrace_tests::{Sandbox, Status, traces};
use serde_json::json;

use crate::pod;

/// Who each trace is of, by its own annotations, with its listed rank.
fn traced(status: &Status) -> Vec<(String, Option<i32>)> {
    let role = |path: &str| {
        events(&read_trace(status, path), "work of ").first().expect("work").replace("work of ", "")
    };
    let mut traced: Vec<_> = traces(status).iter().map(|trace| (role(&trace.path), trace.rank)).collect();
    traced.sort();
    traced
}

fn two_ranks(ranks: [Option<i32>; 2]) -> [(String, Option<i32>); 2] {
    [("rank 0".into(), ranks[0]), ("rank 1".into(), ranks[1])]
}

#[test]
fn pid_1_finds_torchruns_workers_even_while_they_start() {
    let team = Sandbox::for_pods();
    let torchrun =
        ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", "/workloads/family.py", "torchrun"];
    team.create_all([Trainer::running("a", &torchrun).starting_first().env("RANK", "0").0]);
    assert_eq!(
        traced(&team.trace(pod("a", json!({"target": {"pids": [1]}})))),
        two_ranks([Some(0), Some(1)])
    );
    team.assert_unharmed("a");
}

#[test]
fn the_children_of_mp_spawn_are_traced_and_not_given_the_pods_rank() {
    let team = Sandbox::for_pods();
    team.start([Trainer::new("a", "family.py spawn").on(1).env("RANK", "3")]);
    let status = team.trace(pod("a", json!({})));
    assert_eq!(traced(&status), two_ranks([None, None]));
    let listed = format!("pid {} in pod a", traces(&status)[0].pid);
    team.expect_failure(pod("a", json!({"target": {"ranks": [0]}})), Reason::RankUnknown, &listed);
    team.assert_unharmed("a");
}

#[test]
fn a_trainer_is_traced_and_its_spawned_loaders_are_not() {
    let team = Sandbox::for_pods();
    team.start([Trainer::new("a", "family.py loaders")]);
    assert_eq!(traced(&team.trace(pod("a", json!({})))), [("trainer".into(), None)]);
    team.expect_failure(
        pod("a", json!({"target": {"jobId": 1}})),
        Reason::NoProcessMatched,
        "(loader, job id 0)",
    );
    team.assert_unharmed("a");
}

#[test]
fn a_servers_workers_are_traced_although_their_environment_is_wiped() {
    let team = Sandbox::for_pods();
    let server =
        Trainer::new("a", "family.py server").on(1).env("KINETO_ONDEMAND_TRACE_DIR", "/var/gputrace");
    team.start([server.volume("traces", "/var/gputrace", json!({"emptyDir": {}}))]);
    let status = team.trace(pod("a", json!({})));
    assert_eq!(traced(&status), two_ranks([None, None]));
    let worker = traces(&status)[0].pid;
    assert_eq!(team.exec("a", &format!("grep -c KINETO /proc/{worker}/environ; true")).run(), "0");
    team.assert_unharmed("a");
}

/// NCCL's record of the rank is simulated: the script adds `distributedInfo` itself.
#[test]
fn a_rank_that_only_a_trace_shows_is_remembered() {
    let team = Sandbox::for_pods();
    team.start([Trainer::new("a", "trainer.py serve rank-in-trace")]);
    let by_rank = pod("a", json!({"target": {"ranks": [5]}}));
    team.expect_failure(by_rank.clone(), Reason::RankUnknown, "target.pids");
    assert_eq!(traces(&team.trace(pod("a", json!({}))))[0].rank, Some(5));
    assert_eq!(traces(&team.trace(by_rank))[0].rank, Some(5));
}
