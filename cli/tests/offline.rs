//! `analyze`, `merge` and `diff`, as a user runs them.
#![cfg(test)]

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

fn command(folder: &Path, arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kubectl-gputrace"));
    command.current_dir(folder).args(arguments.split(' ')).env("KUBECONFIG", folder.join("none"));
    command
}

/// Whether it succeeded, and what it wrote to each stream.
fn run(folder: &Path, arguments: &str) -> (bool, String, String) {
    let Output { status, stdout, stderr } = command(folder, arguments).output().unwrap();
    (status.success(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

/// A folder `job` of three traces with sidecars, in which rank 2 computes for twice as long.
fn job() -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    fs::create_dir_all(root.path().join("job/.gputrace")).unwrap();
    for rank in 0..3 {
        let work = if rank == 2 { 800 } else { 400 };
        let step = |at| {
            [
                json!({"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#1", "ts": at, "dur": 1000}),
                json!({"ph": "X", "cat": "kernel", "name": "gemm\u{1b}[2J", "ts": at, "dur": work}),
                json!({"ph": "X", "cat": "kernel", "name": "ncclDevKernel_AllReduce", "ts": at + work, "dur": 900 - work}),
            ]
        };
        let events: Vec<_> = (0..8000).step_by(1000).flat_map(step).collect();
        let path = root.path().join(format!("job/{rank}.json"));
        fs::write(&path, json!({"traceEvents": events}).to_string()).unwrap();
        fs::write(gputrace_analysis::sidecar_path(&path), json!({"rank": rank, "node": "gpu-1"}).to_string())
            .unwrap();
    }
    root
}

#[test]
fn analyze_prints_a_table_json_or_a_page() {
    let root = job();
    let (ok, table, errors) = run(root.path(), "analyze job");
    assert!(ok && errors.is_empty() && !table.contains('\u{1b}'), "{errors}");
    let verdict = table.lines().last().unwrap();
    assert!(verdict.starts_with("Rank 2 on gpu-1 is the straggler"), "{verdict}");

    let report: Value = serde_json::from_str(&run(root.path(), "analyze job job/0.json -o json").1).unwrap();
    assert_eq!(report["traces"].as_array().unwrap().len(), 3);
    assert_eq!(
        (&report["traces"][0]["file"], &report["traces"][0]["kernelCount"]),
        (&json!("job/0.json"), &json!(16))
    );
    assert_eq!(report["stragglers"][0]["rank"], 2);

    assert_eq!(run(root.path(), "analyze job --html report.html").1.trim_end(), verdict);
    assert!(fs::read_to_string(root.path().join("report.html")).unwrap().contains(verdict));
}

#[test]
fn an_empty_trace_of_a_rank_is_named_and_a_deleted_one_is_not() {
    let root = job();
    fs::remove_file(root.path().join("job/1.json")).unwrap();
    assert!(!run(root.path(), "analyze job").1.contains("recorded nothing"));
    fs::write(root.path().join("job/1.json"), r#"{"traceEvents": []}"#).unwrap();
    assert!(
        run(root.path(), "analyze job")
            .1
            .ends_with("Rank 1 recorded nothing: idle, between steps or stuck\n")
    );
}

#[test]
fn a_bad_file_is_named_with_its_cause_and_hides_no_other() {
    let root = job();
    fs::create_dir(root.path().join("folder")).unwrap();
    for (name, content) in [("empty", ""), ("cut", r#"{"traceEvents": [{"ph"#), ("config", r#"{"a": 1}"#)] {
        fs::write(root.path().join(name), content).unwrap();
    }
    let cases = [
        ("empty", "is empty"),
        ("cut", "cut off"),
        ("config", "not a trace"),
        ("folder", "no traces"),
        ("absent", "No such file"),
    ];
    for (name, cause) in cases {
        for arguments in [format!("analyze {name}"), format!("merge {name}"), format!("diff job {name}")] {
            let (ok, output, errors) = run(root.path(), &arguments);
            assert!(
                !ok && output.is_empty()
                    && errors.starts_with(&format!("error: {name}: "))
                    && errors.contains(cause),
                "{arguments}: {errors}"
            );
        }
        let (ok, output, errors) = run(root.path(), &format!("analyze {name} job"));
        assert!(!ok && output.contains("is the straggler") && errors.contains(cause));
    }
    assert!(!root.path().join("merged.json.gz").exists());
}

#[test]
fn merge_writes_gzip_and_takes_filters() {
    let root = job();
    assert!(run(root.path(), "merge job --ranks 0,2-5 --categories kernel --from 0 --to 0.95ms").0);
    let mut text = String::new();
    flate2::read::GzDecoder::new(fs::File::open(root.path().join("merged.json.gz")).unwrap())
        .read_to_string(&mut text)
        .unwrap();
    let merged: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(
        merged["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").count(),
        4
    );

    let refusals = [
        ("--ranks 9", "no trace"),
        ("--from 1s", "no event"),
        ("--from 5", "unit"),
        ("-o job/0.json", "also one of"),
    ];
    for (arguments, message) in refusals {
        let (ok, _, errors) = run(root.path(), &format!("merge job {arguments}"));
        assert!(!ok && errors.contains(message), "{arguments}: {errors}");
    }
}

#[test]
fn a_merged_trace_is_no_rank_and_no_output_replaces_a_trace() {
    let root = job();
    assert!(run(root.path(), "merge job -o job/all.json.gz").0);
    let report: Value = serde_json::from_str(&run(root.path(), "analyze job -o json").1).unwrap();
    assert_eq!(report["traces"].as_array().unwrap().len(), 3);

    fs::write(root.path().join("a.pt.trace.json"), "mine").unwrap();
    for arguments in ["analyze --html a.pt.trace.json job", "merge -o a.pt.trace.json job"] {
        let (ok, _, errors) = run(root.path(), arguments);
        assert!(!ok && errors.contains("a trace, and stays"), "{errors}");
    }
    assert_eq!(fs::read(root.path().join("a.pt.trace.json")).unwrap(), b"mine");
}

#[test]
fn diff_says_what_got_slower() {
    let root = job();
    let (ok, text, _) = run(root.path(), "diff job/0.json job/2.json");
    assert!(ok && text.contains("+100%  gemm") && !text.contains('\u{1b}'), "{text}");
    let diff: Value =
        serde_json::from_str(&run(root.path(), "diff job/0.json job/2.json -o json").1).unwrap();
    assert_eq!(diff["kernels"][0]["after"], 800.0);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let root = job();
    for arguments in ["analyze job", "analyze job -o json", "merge job -o -", "diff job job"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = command(root.path(), arguments).stdout(writer).output().unwrap();
        assert!(output.status.success(), "{arguments}: {output:?}");
    }
}

#[test]
fn a_merge_that_a_signal_ends_leaves_no_file() {
    let root = job();
    let event = json!({"ph": "X", "cat": "kernel", "name": "gemm", "ts": 0, "dur": 1}).to_string();
    let long = format!(r#"{{"traceEvents": [{}]}}"#, vec![event; 100_000].join(","));
    fs::write(root.path().join("job/long.json"), long).unwrap();
    for copy in 0..20 {
        fs::hard_link(root.path().join("job/long.json"), root.path().join(format!("job/long{copy}.json")))
            .unwrap();
    }
    fs::create_dir(root.path().join("out")).unwrap();
    let files = || fs::read_dir(root.path().join("out")).unwrap().count();
    for (signal, status) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let mut merge = command(root.path(), "merge job -o out/all.json.gz").spawn().unwrap();
        while files() == 0 {
            assert_eq!(merge.try_wait().unwrap(), None);
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        kill_process(Pid::from_child(&merge), signal).unwrap();
        let ended = merge.wait().unwrap();
        assert_eq!((files(), ended.code()), (0, Some(status)));
    }
}

#[test]
fn diff_fails_only_past_its_limit() {
    let root = job();
    for (name, step, marks) in [("fast", 1000, 8), ("slow", 1200, 8), ("stepless", 1000, 0)] {
        let mark = |index| json!({"ph": "X", "cat": "user_annotation", "name": "ProfilerStep#1", "ts": index * step, "dur": step});
        let work = json!({"ph": "X", "cat": "kernel", "name": "gemm", "ts": 1, "dur": 8 * step - 1});
        let events: Vec<_> = (0..marks).map(mark).chain([work]).collect();
        fs::write(root.path().join(format!("{name}.json")), json!({"traceEvents": events}).to_string())
            .unwrap();
    }
    let cases = [
        ("fast.json slow.json", 0),
        ("fast.json slow.json --fail-over 10%", 3),
        ("fast.json slow.json --fail-over 25", 0),
        ("slow.json fast.json --fail-over 10%", 0),
        ("fast.json stepless.json --fail-over 10%", 1),
        ("fast.json slow.json --fail-over much", 2),
    ];
    for (arguments, status) in cases {
        let output = command(root.path(), &format!("diff {arguments}")).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{arguments}");
    }
    let (ok, _, errors) = run(root.path(), "diff fast.json nightly");
    assert!(
        !ok && errors.contains("nightly: No such file or folder, and it cannot be read as a request"),
        "{errors}"
    );
}

#[test]
fn diff_fails_on_a_new_hang_and_still_names_what_it_could_not_read() {
    let root = tempfile::tempdir().unwrap();
    let cases = Path::new(env!("CARGO_MANIFEST_DIR")).join("../analysis/tests/cases");
    for (side, case) in [("before", "ok-straggler"), ("after", "27-nccl-hang")] {
        fs::create_dir(root.path().join(side)).unwrap();
        for name in (0..4).map(|rank| format!("rank{rank}.json.gz")) {
            fs::copy(cases.join(case).join(&name), root.path().join(side).join(name)).unwrap();
        }
    }
    fs::write(root.path().join("after/damaged.json"), "{").unwrap();
    let output = command(root.path(), "diff before after --fail-over 10%").output().unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(3), "{errors}");
    assert!(errors.contains("damaged.json") && errors.ends_with("The job now looks hung.\n"), "{errors}");
}

#[test]
fn the_dashboard_shows_a_job_whole_though_each_node_has_its_own_folder() {
    let root = job();
    for (rank, node) in [(0, "a"), (1, "a"), (2, "b")] {
        let (from, to) = (
            root.path().join(format!("job/{rank}.json")),
            root.path().join(format!("job/{node}/{rank}.json")),
        );
        fs::create_dir_all(to.with_file_name(".gputrace")).unwrap();
        fs::rename(gputrace_analysis::sidecar_path(&from), gputrace_analysis::sidecar_path(&to)).unwrap();
        fs::rename(from, to).unwrap();
    }
    let mut ui = command(root.path(), "ui . --no-browser").stdout(Stdio::piped()).spawn().unwrap();
    let url = BufReader::new(ui.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (address, token) = url.trim_start_matches("http://").split_once('/').unwrap();
    let id = hex::encode(&Sha256::digest("./job/a")[..8]);
    let (mut browser, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    write!(
        browser,
        "GET /{token}api/traces/disk/{id} HTTP/1.1\r\nhost: {address}\r\nconnection: close\r\n\r\n"
    )
    .unwrap();
    browser.read_to_string(&mut answer).unwrap();
    ui.kill().unwrap();
    ui.wait().unwrap();
    assert!(answer.contains("Rank 2 on gpu-1 is the straggler"), "{answer}");
}
