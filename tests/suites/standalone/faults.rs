//! Dead mounts, a damaged data folder, and a job that ends.

use std::fs;

use gputrace_tests::host::Host;
use gputrace_tests::{program, until};

use crate::rig::{Mount, rank, small_host, until_listed};

/// Simulated ranks take no steps, so such a trace stays open.
const OPEN_TRACE: &str = "dyno gputrace --job-id 1 --iterations 1 --log-file open.json";

fn assert_traced(host: &Host, job: u32) {
    let said = host.command(&format!("dyno gputrace --wait --job-id {job} --log-file t.json")).run();
    assert!(said.contains("Verified"), "{said}");
}

#[test]
fn a_dead_mount_fails_only_the_traces_that_need_it() {
    let host = small_host();
    let _agent = host.agent("");
    let _ranks = [rank(&host, 1, "nfs"), rank(&host, 2, "local")];
    until_listed(&host, "dyno", 2);
    let dead = Mount::dead(&host, "nfs");

    host.command("dyno gputrace --wait --job-id 1 --log-file t.json").fails_with("does not answer");
    host.command("dyno gputrace --job-id 2 --log-file nfs/t.json").fails_with("does not answer");
    assert_traced(&host, 2);

    drop(dead);
    until("the mended folder", || host.command("dyno gputrace --job-id 1 --log-file t.json").attempt().ok());
}

#[test]
fn an_agent_starts_though_an_open_trace_lies_on_a_dead_mount() {
    let host = small_host();
    let agent = host.agent("");
    let _ranks = [rank(&host, 1, "nfs"), rank(&host, 2, "local")];
    until_listed(&host, "dyno", 2);
    host.command(OPEN_TRACE).run();
    drop(agent);

    let _dead = Mount::dead(&host, "nfs");
    let _agent = host.agent("");
    until_listed(&host, "dyno", 2);
    assert_traced(&host, 2);
}

#[test]
fn a_removed_data_folder_is_made_again() {
    let host = small_host();
    let (_agent, _rank) = (host.agent(""), rank(&host, 1, "tmp"));
    until_listed(&host, "dyno", 1);
    fs::remove_dir_all(host.path("data")).unwrap();
    assert_traced(&host, 1);
}

#[test]
fn a_read_only_data_folder_is_named_with_a_remedy() {
    let host = small_host();
    let data = Mount::tmpfs(&host, "data", "rw");
    let agent = host.agent("");
    until_listed(&host, "dyno", 0);
    drop(agent);
    program("mount").args(["-o", "remount,ro"]).args([&data.path]).run();
    let words = format!("cannot write to {}; choose another --data-dir: Read-only", data.path.display());
    host.command("dynolog").fails_with(&words);
}

#[test]
fn an_outcome_on_a_full_disk_outlasts_a_restart() {
    let host = small_host();
    let data = Mount::tmpfs(&host, "data", "size=256k");
    let (agent, rank) = (host.agent(""), rank(&host, 1, "tmp"));
    until_listed(&host, "dyno", 1);
    host.command(OPEN_TRACE).run();
    let journal = || {
        let files = data.path.join(".journal").read_dir().unwrap();
        files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap_or_default()).collect::<String>()
    };
    until("the handover", || journal().contains(r#""handed":""#).then_some(()));
    fs::write(data.path.join("filler"), vec![1; 1 << 20]).unwrap_err();

    drop(rank);
    until("the outcome in the journal", || journal().contains("ProcessExited").then_some(()));
    drop(agent);
    fs::remove_file(data.path.join("filler")).unwrap();
    let _agent = host.agent("");
    until_listed(&host, "dyno", 0);
    assert!(journal().contains("ended before its trace was complete"), "{}", journal());
}

#[test]
fn a_script_that_ends_normally_while_it_records_did_get_the_request() {
    const SCRIPT: &str = "
import glob, os, time, torch
print('ready', flush=True)
end = float('inf')
while time.time() < end:
    torch.ones(8) + 1
    time.sleep(0.02)
    if glob.glob(os.environ['KINETO_ONDEMAND_TRACE_DIR'] + '/gputrace-*.tmp'):
        end = min(end, time.time() + 4)
";
    let host = small_host();
    let _agent = host.agent("--ignore-headroom");
    let mut script = program("python").args(["-c", SCRIPT]);
    let usual = host.pytorch("").command;
    script
        .command
        .current_dir(host.path(""))
        .envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let _script = host.spawn(script);
    until("PyTorch", || host.log().lines().any(|line| line == "ready").then_some(()));
    until_listed(&host, "dyno", 1);
    host.command("dyno gputrace --wait --duration-ms 30000 --log-file t.json").fails_with("ProcessExited");
}
