//! Real PyTorch, through `dynolog` and `dyno`.

use gputrace_tests::cluster::events;
use gputrace_tests::host::{Host, read_json};
use gputrace_tests::until;

use crate::rig::{small_host, until_listed};

fn until_stepping(host: &Host) {
    until("a step", || host.log().contains("step 20").then_some(()));
}

#[test]
fn rays_two_commands_give_a_trace() {
    let host = Host::enter();
    let _agent = host.serve(host.command("dynolog --enable_ipc_monitor --port 65406"), 65406);
    let trainer = host.spawn(host.pytorch(""));
    let dyno = |pid: u32| {
        host.command(&format!(
            "dyno --port 65406 gputrace --pids {pid} --log-file F.json --process-limit 1 --iterations 3"
        ))
    };
    until_stepping(&host);
    until_listed(&host, "dyno --port 65406", 1);
    assert!(dyno(999_999).run().contains("No processes were matched"));
    assert!(!dyno(trainer.0.id()).run().contains("No processes were matched"));

    // Ray takes the first file that appears, so that must be whole.
    let file = until("the file", || host.files("F").pop());
    assert_eq!(file, host.path(&format!("F_{}.json", trainer.0.id())));
    assert_eq!(events(&read_json(&file), "Optimizer.step").len(), 3);
}

#[test]
fn wait_gives_verified_files_or_the_reason_and_the_base_config_gives_the_defaults() {
    let host = small_host();
    let _agent = host.agent("");
    let trainer = host.spawn(host.pytorch("serve"));
    until_stepping(&host);
    until_listed(&host, "dyno", 1);
    let dyno = |flags: &str| host.command(&format!("dyno gputrace --wait {flags}"));
    let has_shapes = || {
        let said = dyno("--log-file t.json").run();
        let file = host.path(&format!("t_{}.json", trainer.0.id()));
        assert!(said.contains(&format!("Verified trace files:\n    {}", file.display())), "{said}");
        assert!(!events(&read_json(&file), "aten::mm").is_empty());
        read_json(&file).to_string().contains("Input Dims")
    };
    assert!(!has_shapes());
    std::fs::write(host.path("base.conf"), "PROFILE_REPORT_INPUT_SHAPES=true").unwrap();
    assert!(has_shapes());

    dyno("--log-file /none/t.json").fails_with("Choose another --log-file");
    dyno("--log-file u.json --job-id 9").fails_with("No processes were matched");
    dyno("--log-file u.json --iterations 2").fails_with("NoOptimizerSteps");
    assert_eq!(
        [host.files("u"), host.files("gputrace-"), host.files(".")].concat(),
        [""; 0].map(std::path::PathBuf::from)
    );
}

#[test]
fn a_socket_folder_is_served_also_after_a_kill() {
    let host = small_host();
    let flag = format!("--socket-dir={}", host.path("s").display());
    host.command(&format!("dynolog --data-dir=data {flag}")).fails_with("which is no folder");
    std::fs::create_dir(host.path("s")).unwrap();
    let agent = host.agent(&flag);
    let mut python = host.pytorch("serve");
    python.command.env("KINETO_IPC_SOCKET_DIR", host.path("s"));
    let mut trainer = host.spawn(python);
    until_stepping(&host);
    drop(agent);

    let _agent = host.agent(&flag);
    until_listed(&host, "dyno", 1);
    host.command("dyno gputrace --wait --log-file t.json").run();
    assert!(!events(&read_json(&host.files("t_")[0]), "aten::mm").is_empty());
    assert_eq!(trainer.0.try_wait().unwrap(), None);
}
