//! dynolog's RPC, with simulated ranks.

use std::io::Write;
use std::net::TcpStream;

use gputrace_kineto::JobId;
use gputrace_kineto::wire::{Message, NpuStatus, NpuSubject};
use gputrace_tests::host::{GET_STATUS, call, client_socket, reply, send};
use gputrace_tests::{program, until};
use serde_json::{Value, json};

use crate::rig::{small_host, until_listed};

/// As dynolog 0.6.0's `dyno gputrace` writes it.
fn request(file: &std::path::Path, job: i64, window: &str) -> String {
    let config = format!(
        "ACTIVITIES_LOG_FILE={}\n{window}\nPROFILE_REPORT_INPUT_SHAPES=false\nPROFILE_WITH_STACK=false\nPROFILE_WITH_FLOPS=false\nPROFILE_WITH_MODULES=false",
        file.display()
    );
    format!(
        "\n{:#}",
        json!({"fn": "setKinetOnDemandRequest", "config": config, "job_id": job, "pids": [0], "process_limit": 3})
    )
}

/// dynolog's reply, byte for byte.
fn expected(busy: usize, triggered: &[u32], matched: &[u32]) -> String {
    let (triggered, matched) = (json!(triggered), json!(matched));
    format!(
        r#"{{"activityProfilersBusy":{busy},"activityProfilersTriggered":{triggered},"eventProfilersBusy":0,"eventProfilersTriggered":[],"processesMatched":{matched}}}"#
    )
}

#[test]
fn dynos_requests_get_dynologs_replies() {
    const TIMED: &str = "PROFILE_START_TIME=0\nACTIVITIES_DURATION_MSECS=500";
    const STEPS: &str =
        "PROFILE_START_ITERATION=0\nPROFILE_START_ITERATION_ROUNDUP=1\nACTIVITIES_ITERATIONS=5";
    let host = small_host();
    let (_agent, file) = (host.agent(""), host.path("t.json"));
    assert_eq!(call(GET_STATUS), r#"{"status":1}"#);
    assert_eq!(call(r#"{"fn":"getVersion"}"#), json!({"version": env!("CARGO_PKG_VERSION")}).to_string());

    let rank = |_| host.spawn(program("env").args(["SLURM_JOB_ID=7", "gputrace-bench", "trainer"]));
    let ranks: Vec<_> = (0..8).map(rank).collect();
    let pids: Vec<_> = ranks.iter().map(|rank| rank.0.id()).collect();
    until_listed(&host, "dyno", 8);
    assert_eq!(call(&request(&file, 0, TIMED)), expected(0, &[], &[]));
    assert_eq!(call(&request(&file, 7, STEPS)), expected(0, &pids[..3], &pids));
    assert_eq!(call(&request(&file, 7, TIMED)), expected(3, &pids[3..6], &pids));
    until("three files", || (host.files("t_").len() == 3).then_some(()));
}

#[test]
fn bad_calls_are_told_why_and_hold_up_nobody() {
    let host = small_host();
    let _agent = host.agent("");
    let connect = || TcpStream::connect("127.0.0.1:1778").unwrap();
    let mut silent: Vec<_> = (0..300).map(|_| connect()).collect();
    let mut slow = silent.pop().unwrap();
    slow.write_all(&[100, 0, 0, 0, b'{']).unwrap();
    assert_eq!(call(GET_STATUS), r#"{"status":1}"#);

    for length in [i32::MAX, -1, 0] {
        let mut stream = connect();
        stream.write_all(&length.to_ne_bytes()).unwrap();
        assert!(reply(stream).contains("1 to 65536 bytes"));
    }
    for (request, words) in [
        ("{".to_owned(), "not a request of dynolog's"),
        (r#"{"fn":"dcgmProfPause","duration_s":300}"#.into(), "does not offer that call"),
        (r#"{"fn":"setKinetOnDemandRequest"}"#.into(), "missing field"),
        (
            request(&host.path("t.json"), 0, "ACTIVITIES_DURATION_MSECS=soon"),
            "line 2: ACTIVITIES_DURATION_MSECS takes",
        ),
    ] {
        let answer = call(&request);
        assert!(answer.contains("failed: ") && answer.contains(words), "{answer}");
    }
    assert!(call(&request(&host.path("t.txt"), 0, "")).contains(r#""processesMatched":[],"status":"failed"#));
    assert!(host.command("dyno dcgm-pause").run().contains("uses no DCGM"));
    assert!(reply(slow).contains("did not come in time"));
    host.command("dynolog --data-dir=other").fails_with("is dynolog running?");
    host.command("dyno --port 1 status").fails_with("nothing answers at localhost:1");
}

#[test]
fn an_npus_status_shows_once_it_has_arrived() {
    let host = small_host();
    let _agent = host.agent("");
    let status = NpuStatus { state: 1, current_step: 12, start_step: 10, stop_step: 20 };
    let socket = client_socket();
    send(&socket, &Message::Npu { subject: NpuSubject::Trace, status, claimed_pid: 1, job: JobId(0) })
        .unwrap();
    let shown: Value =
        serde_json::from_str(&until("it", || Some(call(GET_STATUS)).filter(|text| text.contains("npu"))))
            .unwrap();
    let steps = json!({"status": 1, "nputrace": "Running", "npumonitor": "Uninitialized", "current_step": 12, "start_step": 10, "stop_step": 20});
    assert_eq!(shown, steps);
    assert!(host.command("dyno ps").run().contains("Running"));
    socket.set_nonblocking(true).unwrap();
    assert!(socket.recv(&mut [0; 64]).is_err(), "it expects no reply");
}
