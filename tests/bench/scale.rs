//! One request for a large job: the real API server, operator and agents, and simulated ranks.
//!
//! Each "node" is a pid namespace with an agent in it, and a "pod" is a network namespace and a
//! cgroup that is named as a kubelet would name it. The ranks have no Python and no flight recorder, so the agents
//! are told to read neither.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use gputrace_api::TraceState;
use gputrace_tests::{Background, Sandbox, kubectl, merged, program, repository, traces, until};
use serde_json::{Value, json};

use crate::figures::{cpu_seconds, megabytes, spread, status_writes};

const RUNS: usize = 5;
/// What libkineto itself needs: the slowest poll, a tick, the warm-up, the trace, and a tick to export.
const OWN_TIME: f64 = 1.0 + 1.0 + 1.0 + 0.5 + 1.0;

/// Takes the node's index, its folder, its pod's cgroup, its first and last rank, and this program.
const NODE: &str = r#"
    mkdir -p "$2/tmp" "$3"
    KINETO_USE_DAEMON=1 KINETO_ONDEMAND_TRACE_DIR=$2/tmp unshare --net sh -c \
        'echo 0 >"$1/cgroup.procs"; for rank in $(seq "$2" "$3"); do RANK=$rank "$4" trainer & done; wait' - "$3" "$4" "$5" "$6" &
    gputrace-agent --node "node-$1" --namespace default --ip 127.0.0.1 --port 0 --metrics-port 0 --no-inspection --data-dir "$2/data" 2>"$2/log"
"#;

pub fn run(nodes: usize, ranks: usize, pods: usize) {
    let (team, state) = (Sandbox::borrow("default"), repository().join(".dev/bench"));
    kubectl("apply --filename=crds").run();
    kubectl("wait --for=condition=Established --filename=crds").run();
    let placed = create_objects(&team, nodes, pods);

    let log = std::fs::File::create(state.join("operator.log")).unwrap();
    let mut start =
        program("gputrace-operator").args(["--namespace=default", "--name=bench", "--metrics-port=0"]);
    let operator = Background(start.command.stderr(log).spawn().unwrap());
    let _nodes: Vec<_> =
        placed.iter().enumerate().map(|(index, uid)| start_node(&state, index, uid, ranks)).collect();
    until("every agent", || {
        (kubectl("get gpunodes --no-headers").run().matches("127.0.0.1").count() == nodes).then_some(())
    });
    std::thread::sleep(Duration::from_secs(10));

    let (mut times, mut writes, mut skews, mut traced, mut bytes) =
        (Vec::new(), Vec::new(), Vec::new(), Vec::new(), 0);
    let (pid, mut cpu, mut ordering) = (operator.0.id(), Vec::new(), Vec::new());
    for _ in 0..RUNS {
        let cpu_before = cpu_seconds(pid);
        let (before, started) = (status_writes(), Instant::now());
        let name = team.request(json!({"target": {"workload": {"kind": "Job", "name": "large"}}}));
        team.status_when(&name, "its orders", |status| status.attempt > 0);
        ordering.push(started.elapsed().as_secs_f64());
        team.kubectl(&format!("wait gtr/{name} --for=condition=Finished --timeout=5m")).run();
        times.push(started.elapsed().as_secs_f64() - OWN_TIME);
        cpu.push(cpu_seconds(pid) - cpu_before);
        std::thread::sleep(Duration::from_secs(4));
        writes.push(status_writes() - before);
        let status = team.status(&name);
        let listed = traces(&status).iter().filter(|trace| trace.state == TraceState::Stored).count();
        traced.push(status.manifest.as_ref().map_or(listed, |manifest| manifest.stored.try_into().unwrap()));
        skews.push(
            status
                .start_skew_microseconds
                .map_or(f64::NAN, |micros| f64::from(i32::try_from(micros).unwrap()) / 1e3),
        );
        bytes = team.kubectl(&format!("get gtr/{name} --show-managed-fields")).json().to_string().len();
        if let Some(reason) = status.reason {
            println!("  {reason}: {}", status.message);
        }
    }
    println!("{nodes} nodes of {ranks} simulated ranks, {pods} pods in the cluster");
    println!("  traces stored in each run: {traced:?}; object: {} kB", bytes / 1000);
    println!("  time on top of the trace's own {OWN_TIME} s: {}", spread(times, "s"));
    println!("  of that, the survey: {}", spread(ordering, "s"));
    println!("  operator's CPU: {}", spread(cpu, "s"));
    println!("  status writes in each run: {writes:?}");
    println!("  start skew: {}", spread(skews, "ms"));
    println!("  operator's peak memory: {:.0} MB", megabytes(pid, "VmHWM"));
}

fn pod(name: &str, more: Value) -> Value {
    let env: Vec<_> = (0..20)
        .map(|index| json!({"name": format!("SETTING_{index}"), "value": "a value of a usual length"}))
        .collect();
    let labels: serde_json::Map<_, _> =
        (0..6).map(|index| (format!("example.com/label-{index}"), json!(name))).collect();
    let spec = json!({"containers": [{"name": "pytorch", "image": "none", "env": env}]});
    merged(
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": labels}, "spec": spec}),
        more,
    )
}

/// Gives the uid of the job's pod on each node. The other pods are in the same namespace, which is the harder case.
fn create_objects(team: &Sandbox, nodes: usize, pods: usize) -> Vec<String> {
    let others: Vec<_> = (nodes..pods).map(|index| pod(&format!("other-{index}"), json!({}))).collect();
    std::thread::scope(|scope| {
        others.chunks(pods / 4 + 1).for_each(|chunk| drop(scope.spawn(|| team.create_all(chunk.to_vec()))));
    });
    team.create_all((0..nodes).map(
        |index| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": format!("node-{index}")}}),
    ));

    let owner = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "large", "uid": "1"}]);
    let place = |index: usize| {
        let name = format!("large-{index}");
        let created = team.apply(&pod(&name, json!({"metadata": {"ownerReferences": owner}, "spec": {"nodeName": format!("node-{index}")}}))).json();
        let container = json!({"name": "pytorch", "image": "none", "imageID": "", "restartCount": 0, "ready": true,
            "state": {"running": {}}, "containerID": format!("containerd://{index:064x}")});
        let status = json!({"status": {"phase": "Running", "containerStatuses": [container]}});
        team.kubectl(&format!("patch pod/{name} --subresource=status --type=merge --patch={status}")).run();
        created["metadata"]["uid"].as_str().unwrap().to_owned()
    };
    (0..nodes).map(place).collect()
}

fn start_node(state: &Path, index: usize, uid: &str, ranks: usize) -> Background {
    let cgroup = PathBuf::from(std::env::var_os("GPUTRACE_BENCH_CGROUP").unwrap())
        .join(format!("pod{uid}/{index:064x}"));
    let mut node = program("unshare")
        .args([
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "bash",
            "-c",
            NODE,
            "-",
            &index.to_string(),
        ])
        .args([state.join(format!("node-{index}")), cgroup])
        .args([index * ranks, (index + 1) * ranks - 1].map(|rank| rank.to_string()))
        .args([std::env::current_exe().unwrap()]);
    // Real ranks poll at all times of the second, and not all at once.
    std::thread::sleep(Duration::from_millis(30));
    Background(node.command.stdin(Stdio::null()).spawn().unwrap())
}
