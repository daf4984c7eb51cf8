//! Each cause, produced for real. None may wait for the timeout, which the harness does not.

use gputrace_api::Reason;
use gputrace_tests::cluster::Trainer;
use gputrace_tests::{Sandbox, assert_failed, traces, until};
use serde_json::{Value, json};

use crate::pod;

/// Starts the pods, asks for a trace of each at once, and checks each failure.
fn expect_failures(cases: Vec<(Trainer, Value, Reason, &str)>) -> Sandbox {
    let team = Sandbox::for_pods();
    team.start(cases.iter().map(|case| case.0.clone()));
    let request = |(trainer, spec, ..): &(Trainer, Value, _, _)| {
        team.request(pod(trainer.0["metadata"]["name"].as_str().unwrap(), spec.clone()))
    };
    let names: Vec<_> = cases.iter().map(request).collect();
    for (name, (.., reason, words)) in names.iter().zip(&cases) {
        assert_failed(&team.finished(name), *reason, words);
    }
    team
}

fn server(name: &str, mode: &str) -> Trainer {
    Trainer::new(name, &format!("trainer.py serve {mode}"))
}

#[test]
fn pods_that_do_not_poll_say_why() {
    let idle = ["sh", "-c", "echo step 0; sleep 1000"];
    expect_failures(vec![
        (Trainer::bare("ended", &["echo", "step 0"]), json!({}), Reason::PodNotRunning, "has ended"),
        (Trainer::bare("unset", &idle), json!({}), Reason::VariableNotSet, "Set KINETO_USE_DAEMON=1"),
        (
            Trainer::running("socket-dir", &idle).env("KINETO_IPC_SOCKET_DIR", "/tmp"),
            json!({}),
            Reason::SocketDirSet,
            "Remove that variable",
        ),
        (
            server("sidecar", "serve").container(json!({"name": "dynolog"})),
            json!({}),
            Reason::SocketInUse,
            "its own dynolog",
        ),
        (server("dynolog", "own-daemon"), json!({}), Reason::SocketInUse, "dynolog"),
        (Trainer::running("no-torch", &idle), json!({}), Reason::NotPolling, "is set, but no process polls"),
    ]);
}

#[test]
fn a_process_that_is_busy_idle_or_never_steps_says_so_and_takes_later_requests() {
    let team = expect_failures(vec![
        (server("profiling", "profile").on(1), json!({}), Reason::ProfilerBusy, "torch.profiler"),
        (server("hung", "hang").on(1), json!({}), Reason::NothingRecorded, "normal for an idle server"),
        (server("serving", "").on(1), json!({"iterations": 2}), Reason::NoOptimizerSteps, "Use `duration`"),
    ]);
    team.trace(pod("serving", json!({})));
    team.assert_unharmed("serving");
    team.assert_unharmed("profiling");
    assert_eq!(team.leftovers("hung"), "");
}

#[test]
fn a_process_that_exits_in_any_phase_leaves_no_trace_that_passes_for_whole() {
    let exits = |name, mode| {
        (server(name, mode), json!({"duration": "3s"}), Reason::ProcessExited, "ended before its trace")
    };
    expect_failures(vec![
        exits("warmup", "exit-in-warmup"),
        exits("recording", "exit-in-recording"),
        exits("export", "exit-in-export heavy"),
    ]);
}

#[test]
fn a_process_that_has_ended_or_is_frozen_is_told_from_one_that_never_was() {
    let team = Sandbox::for_pods();
    team.start([
        Trainer::running("a", &["sh", "-c", "python /workloads/trainer.py serve & sleep 1000"]).on(1)
    ]);
    let pid = traces(&team.trace(pod("a", json!({}))))[0].pid;
    let by_pid = pod("a", json!({"target": {"pids": [pid]}}));

    team.exec("a", &format!("kill -STOP {pid}; sleep 9")).run();
    team.expect_failure(by_pid.clone(), Reason::NotPolling, "stopped polling");
    team.exec("a", &format!("kill -KILL {pid}")).run();
    let is_dead =
        format!("[ ! -d /proc/{pid} ] || [ $(grep -cE '^(State:.Z|Threads:.1$)' /proc/{pid}/status) = 2 ]");
    until("the process to die", || team.exec("a", &is_dead).attempt().ok());
    team.expect_failure(by_pid, Reason::ProcessGone, "has ended");
}

#[test]
fn a_trace_folder_that_cannot_take_the_trace_is_named() {
    let polling = |name| Trainer::new(name, "swallower.py");
    let folder = |name, path: &str| polling(name).env("KINETO_ONDEMAND_TRACE_DIR", path);
    let read_only =
        polling("read-only").container(json!({"securityContext": {"readOnlyRootFilesystem": true}}));
    let not_writable = |trainer, words| (trainer, json!({}), Reason::TraceFolderNotWritable, words);
    let team = expect_failures(vec![
        not_writable(read_only, "/tmp is on a read-only file system"),
        not_writable(folder("roots", "/etc"), "gives uid 1000 no right to write"),
        not_writable(folder("injected", "/tmp\nPROFILE_MEMORY=true"), "Name a plainer folder"),
    ]);
    team.assert_unharmed("injected");
    assert!(!team.log("injected").contains("with a config"));
}

#[test]
fn a_file_that_is_not_a_whole_trace_is_never_reported_and_is_removed() {
    let small_disk = json!({"emptyDir": {"medium": "Memory", "sizeLimit": "4Mi"}});
    let team = expect_failures(vec![
        (
            server("full", "fill-disk").on(1).volume("tmp", "/tmp", small_disk),
            json!({"ignoreHeadroom": true}),
            Reason::DiskFull,
            "/tmp is full",
        ),
        (server("cut", "small-files").on(1), json!({}), Reason::TraceCutOff, "ends before the trace does"),
        (server("link", "plant-link").on(1), json!({}), Reason::TraceInvalid, "not a regular file"),
    ]);
    team.expect_failure(pod("full", json!({})), Reason::DiskFull, "/tmp is full");
    assert_eq!(team.times_traced("full"), 1, "the second request is refused beforehand");
    for name in ["full", "cut", "link"] {
        // A file stays for as long as libkineto may write to it.
        until("the pod to be clean", || team.leftovers(name).is_empty().then_some(()));
        team.assert_unharmed(name);
    }
}

#[test]
fn a_dropped_request_is_tried_again_and_only_three_times() {
    let team = Sandbox::for_pods();
    team.start([server("once", "interrupt-once"), Trainer::new("always", "swallower.py")]);
    // On a crowded node, samples would add configs of their own to the count.
    let swallowed = team.request(pod("always", json!({"record": {"memory": true}, "ignoreHeadroom": true})));
    assert!(team.trace(pod("once", json!({"duration": "3s"}))).attempt > 1);
    team.assert_unharmed("once");

    let status = team.finished(&swallowed);
    assert_failed(&status, Reason::RequestDropped, "pod/always pid 1:");
    assert_eq!(status.attempt, 3);
    let log = team.log("always");
    assert!((1..=3).contains(&log.matches("with a config").count()), "{log}");
    team.assert_unharmed("always");
}
