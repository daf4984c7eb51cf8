//! Orders and withdrawals, given straight to a node in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use clap::{Args, FromArgMatches};
use gputrace_node::artifacts::data_folder::{DataFolder, Place};
use gputrace_node::capture::destination::Destination;
use gputrace_node::capture::kineto::survey::{Choice, choose, matches};
use gputrace_node::change::{Change, Listener};
use gputrace_node::daemon::responder::Served;
use gputrace_node::daemon::socket::Socket;
use gputrace_node::flags::NodeFlags;
use gputrace_node::host::process::from_wire;
use gputrace_node::node::{Mode, Node, Setup};
use gputrace_node::pods::LOCAL_NAMESPACE;
use gputrace_node::processes::holds::Hold;
use gputrace_node::supervisor::Supervisor;
use gputrace_protocol::retention::Retention;
use gputrace_protocol::schedule::start_time;
use gputrace_protocol::storage::TraceInfo;
use gputrace_protocol::{
    Candidate, CaptureKind, Order, Purpose, Reason, RecordOptions, RequestRef, SurveyRequest, TraceEntry,
    TraceState, Window, Withdrawal, WithdrawalCause,
};
use gputrace_tests::host::{Host, read_json};
use gputrace_tests::{Background, program, until};
use jiff::Timestamp;

use crate::rig::{Mount, rank};

/// A node with one simulated rank.
struct Rig {
    node: Node,
    _rank: Background,
    _socket: Served,
}

fn request(uid: &str) -> RequestRef {
    RequestRef { namespace: LOCAL_NAMESPACE.into(), name: "slow".into(), uid: uid.into() }
}

impl Rig {
    fn start(host: &Host, listener: Listener) -> Self {
        let arguments = ["node", "--min-free-mib=0", "--gpu-interval=0s", "--base-config=/dev/null"];
        let flags = NodeFlags::augment_args(clap::Command::new("node")).get_matches_from(arguments);
        let (node, _) = Node::start(Setup {
            name: "node".into(),
            mode: Mode::Standalone,
            flags: NodeFlags::from_arg_matches(&flags).unwrap(),
            folder: DataFolder::new(&host.path("data"), Place::Trusted).unwrap(),
            retention: Retention { age: Duration::MAX, bytes: u64::MAX },
            listener,
            supervisor: Supervisor::new(|error| panic!("{error}")),
        })
        .unwrap();
        let socket = node.responder.serve(Socket::bind(None).unwrap()).unwrap();
        Self { node, _rank: rank(host, 1, "tmp"), _socket: socket }
    }

    /// Waits until the rank polls, and its profiler is free.
    fn candidate(&self) -> Candidate {
        let (census, question) =
            (&self.node.census, SurveyRequest { request: request(""), ..SurveyRequest::default() });
        until("the rank", || {
            let found = matches(&census.take(&census.scan(), &question), &[]).pop()?;
            (!found.is_busy && found.candidate.poll_interval.as_secs() == 1).then_some(found.candidate)
        })
    }

    fn order(&self, uid: &str, attempt: i32) -> Order {
        let (candidate, now, second) = (self.candidate(), Timestamp::now(), Duration::from_secs(1));
        let start = start_time(&[&candidate], Duration::ZERO, now, Duration::ZERO, attempt);
        Order {
            request: request(uid),
            namespace_uid: Some("n1".into()),
            erase_with_request: true,
            description: gputrace_protocol::storage::Description::default(),
            kind: CaptureKind::Trace,
            attempt,
            purpose: Purpose::Trace,
            processes: vec![candidate],
            window: Window::Timed { start, warmup: Duration::ZERO, duration: second / 10 },
            record: RecordOptions::default(),
            whole_steps_after: None,
            ignore_headroom: true,
            awaits_choice: false,
            inspection: None,
            is_planned: false,
            deadline: now + second * 100,
        }
    }

    /// Orders a trace, again while a busy machine makes the rank miss its start.
    fn trace(&self, uid: &str) -> TraceEntry {
        let attempt = |number| {
            self.node.captures.accept(self.order(uid, number), Destination::Status).unwrap();
            self.node.captures.wait_until_settled(uid).unwrap().traces.remove(0)
        };
        (1..10).map(attempt).find(|entry| !entry.retryable).unwrap()
    }
}

#[test]
fn an_order_that_comes_after_its_withdrawal_is_not_taken() {
    let host = Host::enter();
    let rig = Rig::start(&host, Arc::new(drop));
    let (captures, deletion) =
        (&rig.node.captures, |uid| Withdrawal { request: request(uid), cause: WithdrawalCause::Deleted });
    assert_eq!(captures.withdraw(&deletion("late")), None);
    let answer = captures.accept(rig.order("late", 1), Destination::Status).unwrap();
    assert_eq!((answer.attempt, answer.traces, captures.open_requests()), (0, vec![], vec![]));

    let stepless = Order { window: Window::Steps { count: 1, align: 1 }, ..rig.order("other", 1) };
    assert_eq!(captures.accept(stepless, Destination::Status).unwrap().attempt, 1);
    assert_eq!(captures.open_requests(), [request("other")]);
}

#[test]
fn a_trace_that_comes_after_the_choice_is_kept_and_a_second_choice_deletes_nothing() {
    let host = Host::enter();
    let rig = Rig::start(&host, Arc::new(drop));
    let captures = &rig.node.captures;
    let attempt = |number| {
        captures
            .accept(Order { awaits_choice: true, ..rig.order("few", number) }, Destination::Status)
            .unwrap();
        captures.discard("few", &[]).unwrap();
        captures.wait_until_settled("few").unwrap().traces.remove(0)
    };
    let late = (1..10).map(attempt).find(|entry| !entry.retryable).unwrap();
    let after_second = captures.discard("few", &[late.file_name().into()]).unwrap().traces.remove(0);
    assert!(after_second.is_kept() && std::path::Path::new(&late.path).is_file(), "{after_second:?}");
}

#[test]
fn a_sample_that_timed_out_blocks_other_requests_and_not_its_own() {
    let host = Host::enter();
    let rig = Rig::start(&host, Arc::new(drop));
    let (census, id) = (&rig.node.census, from_wire(rig.candidate().process));
    let blocked_since = Some(Timestamp::now() - Duration::from_mins(1));
    let hold = Hold { request: request("own"), memory_cost: 0, blocked_since };
    let _held = census.holds.take(id, CaptureKind::Trace, hold).unwrap();
    // Whether the request is told that the process is blocked, and who holds the processes that it gets.
    let answer_to = |uid| {
        let question = SurveyRequest { request: request(uid), ..SurveyRequest::default() };
        let Choice { candidates, problems } =
            choose(&census.take(&census.scan(), &question), &question.request);
        let is_blocked =
            problems.iter().any(|problem| problem.failure.reason == Reason::BlockedByEarlierTrace);
        (is_blocked, candidates.into_iter().map(|candidate| candidate.held_by).collect::<Vec<_>>())
    };
    until("another request to be refused", || (answer_to("other") == (true, vec![])).then_some(()));
    assert_eq!(answer_to("own"), (false, vec![Some(request("own"))]));
}

#[test]
fn a_waiter_that_panics_frees_its_process_for_the_next_request() {
    let host = Host::enter();
    let is_armed = AtomicBool::new(true);
    // The waiter's thread reports that the process records, and so runs this.
    let listener = move |change| {
        if let Change::Report { report, .. } = change {
            let is_recording = report.traces[0].state == TraceState::Recording;
            assert!(!(is_recording && is_armed.swap(false, Ordering::Relaxed)), "a planted bug");
        }
    };
    let rig = Rig::start(&host, Arc::new(listener));
    assert_eq!(rig.trace("first").reason, Some(Reason::InternalError));

    let stored = rig.trace("second");
    assert_eq!(stored.state, TraceState::Stored, "{stored:?}");
    let info: TraceInfo =
        serde_json::from_value(read_json(format!("{}.info", stored.path).as_ref())).unwrap();
    assert_eq!((info.request.as_deref(), info.namespace_uid.as_deref()), (Some("slow"), Some("n1")));
    assert!(info.erase_with_request && rig.node.store.catalog.folders()[0].erase_with_request);
}

#[test]
fn a_rehearsal_finds_that_the_data_folder_is_read_only() {
    let host = Host::enter();
    let data = Mount::tmpfs(&host, "data", "rw");
    let rig = Rig::start(&host, Arc::new(drop));
    let reasons = || {
        let problems = rig.node.preflight.rehearse(&request("doctor"), &[rig.candidate()]).problems;
        problems.into_iter().map(|problem| problem.reason).collect::<Vec<_>>()
    };
    assert_eq!(reasons(), []);
    program("mount").args(["-o", "remount,ro"]).args([&data.path]).run();
    assert_eq!(reasons(), [Reason::StorageFailed]);
}

#[test]
fn a_sweep_asks_for_a_restart_once_the_mounted_data_folder_is_removed() {
    let host = Host::enter();
    let _data = Mount::bind(&host, "on-node", "data");
    let rig = Rig::start(&host, Arc::new(drop));
    rig.node.sweep(|_| true).unwrap();
    std::fs::remove_dir_all(host.path("on-node")).unwrap();
    assert!(rig.node.sweep(|_| true).unwrap_err().to_string().contains("was removed on the node"));
}
