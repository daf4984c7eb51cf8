//! Users' rights, and the GPUs. Ranks and GPUs are simulated.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;

use gputrace_tests::browser::http;
use gputrace_tests::host::{Host, built, call};
use gputrace_tests::{Program, until};
use serde_json::json;

use crate::rig::{small_host, until_listed};

fn as_user(host: &Host, line: &str) -> Program {
    host.copy(line.split(' ').next().unwrap());
    let mut program = host.command(line);
    program.command.uid(1000).gid(1000);
    program
}

#[test]
fn an_agent_without_root_traces_its_own_users_jobs() {
    let host = Host::enter();
    let _agent = host.serve(as_user(&host, "gputrace-agent --standalone --data-dir=data"), 1778);
    let _rank = host.spawn(as_user(&host, "gputrace-bench trainer"));
    until_listed(&host, "dyno", 1);
    assert!(host.command("dyno gputrace --wait --log-file t.json").run().contains("Verified"));

    let _foreign =
        host.spawn(gputrace_tests::program("env").args(["SLURM_JOB_ID=2", "gputrace-bench", "trainer"]));
    until_listed(&host, "dyno", 2);
    host.command("dyno gputrace --wait --job-id 2 --iterations 1 --log-file t.json")
        .fails_with("cannot verify");

    let _mixed = host.spawn(gputrace_tests::program("gputrace-bench").args(["trainer"]));
    until_listed(&host, "dyno", 3);
    let base = "ACTIVITIES_WARMUP_PERIOD_SECS=0\nACTIVITIES_DURATION_MSECS=100";
    fs::write(host.path("base.conf"), base).unwrap();
    let said = host.command("dyno gputrace --wait --log-file u.json").attempt().unwrap_err();
    assert!(
        ["2 triggered", "Verified", "will be written", "cannot verify"]
            .iter()
            .all(|words| said.contains(words)),
        "{said}"
    );
}

#[test]
fn an_agent_with_root_writes_only_where_the_job_could() {
    let host = small_host();
    let _agent = host.agent("");
    let _rank = host.spawn(as_user(&host, "gputrace-bench trainer"));
    fs::create_dir(host.path("roots")).unwrap();
    until_listed(&host, "dyno", 1);
    host.command("dyno gputrace --wait --log-file roots/t.json").fails_with("Permission denied");
    for name in ["config.json/", "config.json/.", ".profile"] {
        let config = format!("ACTIVITIES_LOG_FILE={}", host.path(name).display());
        assert!(
            call(&json!({"fn": "setKinetOnDemandRequest", "config": config, "pids": [0]}).to_string())
                .contains("must end in .json")
        );
    }
    host.command("dyno gputrace --log-file t.json --profile-start-time 1").fails_with("within the next day");
    host.command("dyno gputrace --wait --log-file t.json").run();
    assert_eq!(host.files("t_")[0].metadata().unwrap().uid(), 1000);
}

#[test]
fn the_gpus_are_listed_exported_and_logged() {
    let host = Host::enter();
    let rank = host.spawn(gputrace_tests::program("env").args(["RANK=0", "gputrace-bench", "trainer"]));
    fs::copy(built("libnvml_stand_in.so"), host.path("libnvidia-ml.so.1")).unwrap();
    let scene =
        json!({"gpus": [{"name": "NVIDIA L4", "processes": [{"pid": rank.0.id(), "memoryMiB": 8192}]}]});
    fs::write(host.path("nvml.json"), scene.to_string()).unwrap();
    let _agent = host.agent(&format!(
        "--gpu-interval=1s --metrics-port=9000 --gpu-driver-dir={}",
        host.path("").display()
    ));

    until("the inventory", || host.command("dyno gpus").run().contains("NVIDIA L4").then_some(()));
    let metrics =
        || http().get("http://127.0.0.1:9000/metrics").call().unwrap().into_body().read_to_string().unwrap();
    until("the process's memory", || metrics().contains(&(8192_u64 << 20).to_string()).then_some(()));
    let logged = || {
        gputrace_tests::program("grep")
            .args(["-rl", "GPU-00000000", "--include=*.csv"])
            .args([host.path("data")])
            .attempt()
    };
    until("the GPU log", || logged().ok());
}

#[test]
fn both_programs_take_every_flag_and_stop_cleanly() {
    let flags = "--standalone --enable_ipc_monitor --node=n --namespace=x --ip=127.0.0.1 --port=1778 --socket-dir=s \
        --ignore-headroom --base-config=base.conf --metrics-ip=127.0.0.1 --metrics-port=9000 --data-dir=data \
        --max-trace-mib=1 --min-free-mib=1 --keep-for=1h30m --keep-mib=1 --gpu-interval=0s --gpu-library=none.so \
        --gpu-driver-dir=s --dcgm-metrics --no-gpu-log --log-level=warn,gputrace_agent=info --log-json";
    for name in ["gputrace-standalone", "gputrace-agent"] {
        let host = Host::enter();
        std::os::unix::fs::symlink(built(name), host.path(name)).unwrap();
        fs::create_dir(host.path("s")).unwrap();
        let run_until_ready = |more: &str, meanwhile: &dyn Fn()| {
            let mut daemon = host.spawn(host.command(&format!("{name} {flags} {more}")));
            until("readiness", || http().get("http://127.0.0.1:9000/readyz").call().ok());
            meanwhile();
            gputrace_tests::program("kill").args([daemon.0.id().to_string()]).run();
            assert!(daemon.0.wait().unwrap().success());
        };
        run_until_ready("", &|| {
            assert!(host.command(&format!("{name} dyno status")).run().contains(r#""status":1"#));
        });
        assert!(host.log().contains(r#""message":"ready""#) && !host.path("s/dynolog").exists());
        run_until_ready("--purge", &|| assert!(!host.path("data").exists()));
    }
}
