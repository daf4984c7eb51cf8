//! Jobs under a real Slurm of one node. `make test-long` runs this.

use std::fs;

use gputrace_tests::host::{Host, built, read_json};
use gputrace_tests::{Background, Program, program, repository, until};
use serde_json::json;

use crate::rig::{small_host, until_listed};

/// A controller and one node, which end when this is dropped.
struct Slurm<'a> {
    host: &'a Host,
    daemons: Vec<Background>,
}

impl<'a> Slurm<'a> {
    fn start(host: &'a Host) -> Self {
        // Slurm resolves no name on a machine whose only address is 127.0.0.1.
        program("ip").args("address add 10.77.0.1/32 dev lo".split(' ')).run();
        let folder = host.path("").display().to_string();
        let name = program("hostname").args(["--short"]).run();
        let settings = format!(
            "ClusterName=test\nSlurmctldHost={name}(127.0.0.1)\nSlurmUser=root\nAuthType=auth/none\nCredType=cred/none\n\
             ProctrackType=proctrack/linuxproc\nSelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\n\
             StateSaveLocation={folder}state\nSlurmdSpoolDir={folder}spool\nSlurmctldPidFile={folder}controller.pid\nSlurmdPidFile={folder}node.pid\n\
             SlurmdParameters=config_overrides\nNodeName={name} NodeAddr=127.0.0.1 CPUs=4\nPartitionName=all Nodes=ALL Default=YES\n"
        );
        fs::write(host.path("slurm.conf"), settings).unwrap();
        let mut slurm = Self { host, daemons: Vec::new() };
        slurm.daemons =
            ["exec slurmctld -D", "exec slurmd -D"].map(|daemon| host.spawn(slurm.shell(daemon))).into();
        until("the node", || {
            assert!(!host.log().contains("fatal:"));
            (slurm.shell("sinfo --noheader --format=%t").attempt().ok()? == "idle").then_some(())
        });
        slurm
    }

    /// A user's shell on the node, with Slurm's programs and `dyno`.
    fn shell(&self, script: &str) -> Program {
        let (mut shell, home) = (program("bash").args(["-ec", script]), self.host.path(""));
        let path = format!("{}:{}:/usr/sbin", home.display(), std::env::var("PATH").unwrap());
        shell
            .command
            .current_dir(&home)
            .env("HOME", &home)
            .env("PATH", path)
            .env("SLURM_CONF", self.host.path("slurm.conf"));
        shell
    }
}

impl Drop for Slurm<'_> {
    fn drop(&mut self) {
        let _ = self.shell("scancel --signal=KILL --full --partition=all").attempt();
    }
}

#[test]
fn one_of_two_jobs_is_traced_with_the_examples_commands_and_its_hang_is_found() {
    let host = small_host();
    let (_agent, slurm) = (host.agent(""), Slurm::start(&host));
    // This machine is one node, and has no GPU.
    let example = fs::read_to_string(repository().join("examples/standalone/train.sbatch")).unwrap();
    fs::write(host.path("train.sbatch"), example.replace("#SBATCH --gpus-per-node=8\n", "")).unwrap();
    fs::copy(repository().join("tests/workloads/slurm_train.py"), host.path("train.py")).unwrap();
    let [other, job] =
        [(); 2].map(|()| slurm.shell("sbatch --parsable --nodes=1 --ntasks-per-node=2 train.sbatch").run());
    for job in [&other, &job] {
        until("a step", || {
            fs::read_to_string(host.path(&format!("slurm-{job}.out"))).ok()?.contains("step 20").then_some(())
        });
    }
    until_listed(&host, "dyno", 4);

    let commands: Vec<_> = example.lines().filter_map(|line| line.strip_prefix("#   ")).collect();
    let said = slurm.shell(&commands.join("\n").replace("=JOB", &format!("={job}"))).run();
    let mut ranks: Vec<_> =
        host.files("trace-").iter().map(|file| read_json(file)["distributedInfo"]["rank"].as_i64()).collect();
    ranks.sort_unstable();
    assert_eq!(ranks, [Some(0), Some(1)], "{said}");

    slurm.shell(&format!("mkfifo stall{job}")).run();
    let why = |job: &str| program(built("gputrace-standalone")).args(["why", "--job-id", job]).json();
    let report = until("the hang", || Some(why(&job)).filter(|report| report["hang"].is_object()));
    let culprit = &report["hang"]["culprits"][0];
    assert_eq!(
        [&report["ranks"], &culprit["rank"], &culprit["location"]],
        [&json!(2), &json!(1), &json!("train.py:15 in read_shard")],
        "{report}"
    );
    assert!(why(&other)["hang"].is_null());

    let page = fs::read_to_string(repository().join("docs/why.md")).unwrap();
    let recipe =
        page.split("```sh\n").find(|block| block.starts_with("srun")).unwrap().split("```").next().unwrap();
    let said = slurm.shell(&recipe.replace("JOB", &job)).run();
    assert_eq!(said.matches("Rank 1 holds it up").count(), 2, "by the node, and by `analyze`: {said}");
}
