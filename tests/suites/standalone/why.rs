//! `why` on one machine, with no daemon.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use gputrace_tests::host::{Host, built};
use gputrace_tests::{Background, Program, program, until};
use serde_json::{Value, json};

/// A function with a hostile name blocks on a FIFO.
const HOSTILE: &str = r#"import os
def train():
    os.mkfifo(f"fifo{os.getpid()}")
    open(f"fifo{os.getpid()}")
train.__code__ = train.__code__.replace(co_qualname="\x1b[2J\ntrain")
train()"#;

fn python(host: &Host, source: &str) -> Background {
    let mut python = program("python").args(["-c", source]);
    python.command.current_dir(host.path(""));
    let process = host.spawn(python);
    until("the script", || host.path(&format!("fifo{}", process.0.id())).exists().then_some(()));
    process
}

fn why(processes: &[&Background], flags: &str) -> Program {
    let pids: Vec<_> = processes.iter().map(|process| process.0.id().to_string()).collect();
    program(built("gputrace-standalone"))
        .args(["why", "--pids", &pids.join(",")])
        .args(flags.split_whitespace())
}

/// The folders in `/proc` of a process's children, once both have confined themselves.
fn readers_of(parent: u32) -> Vec<PathBuf> {
    let is_reader = |folder: &PathBuf| {
        let status = fs::read_to_string(folder.join("status")).unwrap_or_default();
        status.contains(&format!("PPid:\t{parent}\n"))
            && status.contains("Seccomp:\t2")
            && status.contains("NoNewPrivs:\t1")
    };
    until("two confined readers", || {
        let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        Some(all.filter(is_reader).collect::<Vec<_>>()).filter(|readers| readers.len() == 2)
    })
}

#[test]
fn a_stuck_process_is_named_in_plain_text_and_is_never_woken() {
    let host = Host::enter();
    let stuck = python(&host, HOSTILE);
    let switches = || {
        let status = fs::read_to_string(format!("/proc/{}/status", stuck.0.id())).unwrap();
        status
            .contains("State:\tS")
            .then(|| status.lines().filter(|line| line.contains("ctxt_switches")).collect::<String>())
    };
    let before = until("its sleep", switches);
    let said = why(&[&stuck], "--duration 3500ms").run();
    assert!(
        said.contains("holds it up.\n")
            && said.contains("is reading a file at <string>:4 in \u{fffd}[2J\u{fffd}train"),
        "{said}"
    );
    assert_eq!(switches(), Some(before));
    why(&[&stuck], "--job-id 7").fails_with("No PyTorch process has those pids and that job id");
    why(&[&stuck], "--duration 11m").fails_with("from 1ms to 10m");
}

#[test]
fn a_reader_is_confined_and_one_that_dies_or_sticks_costs_only_its_own_answer() {
    let host = Host::enter();
    let processes = [python(&host, HOSTILE), python(&host, HOSTILE)];
    for (signal, words) in [("-KILL", "it ended with signal: 9"), ("-STOP", "gave no answer in time")] {
        let mut command = why(&[&processes[0], &processes[1]], "--duration 3s --output json").command;
        let running = command
            .env("AWS_SECRET_ACCESS_KEY", "secret")
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let reader = readers_of(running.id()).remove(0);
        let read = |name: &str| fs::read_to_string(reader.join(name)).unwrap();
        let limit = read("limits").lines().find(|line| line.starts_with("Max data size")).unwrap().to_owned();
        assert!(
            read("status").contains("CapEff:\t0000000000080002") && limit.contains(" 67108864 "),
            "{}",
            read("status")
        );
        assert_eq!(read("environ"), "");
        program("kill").args([signal.as_ref(), reader.file_name().unwrap()]).run();

        let output = running.wait_with_output().unwrap();
        let report: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((output.status.code(), &report["ranks"]), (Some(1), &json!(1)), "{report}");
        assert!(report["errors"][0].as_str().unwrap().contains(words), "{report}");
    }
}

#[test]
fn another_users_process_is_refused_with_the_remedy() {
    let host = Host::enter();
    let stuck = python(&host, HOSTILE);
    host.copy("gputrace-standalone");
    let mut command = host.command(&format!("gputrace-standalone why --pids {}", stuck.0.id()));
    std::os::unix::process::CommandExt::uid(&mut command.command, 1000);
    command.fails_with("sudo");
}

/// On a GPU every collective returns at once, as this one does.
#[test]
fn the_line_that_issued_an_unfinished_call_is_read_from_the_recorder() {
    const JOB: &str = r#"import os, time, torch, torch.distributed as dist
rank = int(os.fork() == 0)
dist.init_process_group("gloo", "file://" + os.path.abspath("store"), rank=rank, world_size=2)
def 交換(loss):
    for _ in range(1):
        work = dist.all_reduce(
            loss, async_op=True)
    return work
if rank == 0:
    work = 交換(torch.ones(1))
    os.mkfifo(f"fifo{os.getpid()}")
    work.wait()
parent = os.getppid()
while os.getppid() == parent:
    time.sleep(0.1)"#;
    let host = Host::enter();
    let job = python(&host, JOB);
    why(&[&job], "--duration 100ms --output-dir").args([host.path("")]).run();
    let name = format!("_pid{}.inspection.json.gz", job.0.id());
    let file = host.files("").into_iter().find(|file| file.to_string_lossy().ends_with(&name)).unwrap();
    let inspection = gputrace_inspect::read_inspection(&file).unwrap();
    let lines = &inspection.reading.recorder.history().unwrap().unfinished_lines;
    assert_eq!(lines.values().collect::<Vec<_>>(), ["<string>:6 in 交換"]);
}
