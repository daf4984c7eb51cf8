//! Processes with `TEARDOWN_CUPTI=1`. PyTorch is real, and the GPU and its graphs are simulated.

use gputrace_tests::host::Host;
use gputrace_tests::{Background, program, until};

use crate::rig::{small_host, until_listed};

const TRACE: &str = "dyno gputrace --wait --duration-ms 100 --log-file t.json";

/// Starts a trainer that has made this many memory pools. It holds a plain file named `/dev/nvidia0`.
fn trainer(host: &Host, pools: u32) -> Background {
    let library = host.path("libc10_cuda.so");
    let next_pool = format!("-DNEXT_POOL={}", pools + 1);
    program("cc")
        .args(["-shared", "-fPIC", &next_pool, "tests/workloads/graph_pools.c", "-o"])
        .args([&library])
        .run();
    let python = host.pytorch("").command;
    let script = r#"mount -t tmpfs none /dev && mknod /dev/null c 1 3 && mknod /dev/urandom c 1 9 &&
        touch /dev/nvidia0 && exec "$@" 9</dev/nvidia0"#;
    let mut trainer = program("unshare").args(["--mount", "sh", "-c", script, "sh"]);
    trainer.command.arg(python.get_program()).args(python.get_args());
    trainer.command.envs(python.get_envs().filter_map(|(name, value)| Some((name, value?))));
    trainer.command.env("TEARDOWN_CUPTI", "1").env("LD_PRELOAD", library);
    let trainer = host.spawn(trainer);
    until_listed(host, "dyno", 1);
    trainer
}

#[test]
fn a_process_with_cuda_graphs_is_never_given_a_config() {
    let host = small_host();
    let (_agent, _trainer) = (host.agent(""), trainer(&host, 1));
    host.command(TRACE).fails_with("TeardownWithGraphs");
    assert_eq!(host.files("gputrace-"), [] as [std::path::PathBuf; 0]);
}

#[test]
fn one_without_is_traced_and_its_end_ends_a_wait_for_its_teardown() {
    let host = small_host();
    let (_agent, trainer) = (host.agent(""), trainer(&host, 0));
    let pid = trainer.0.id();
    until("its first step", || host.log().contains("step ").then_some(()));
    assert!(host.command(TRACE).run().contains(&format!("t_{pid}.json")));

    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(std::time::Duration::from_secs(1));
            drop(trainer);
        });
        host.command(TRACE).fails_with("Process");
    });
}
