//! gputrace's own share of a request's time, and an agent's memory on a full node.

use std::io::{BufRead, BufReader};
use std::thread::sleep;
use std::time::Duration;

use gputrace_tests::browser::{http, start};
use gputrace_tests::cluster::{self, Process, Trainer, nodes, on_node};
use gputrace_tests::{Sandbox, kubectl, until};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::figures::spread;

const RUNS: u32 = 12;
const PODS: usize = 110;

pub fn run() {
    let team = Sandbox::for_pods();
    cluster::install(json!({"logging": {"json": true, "level": "info,gputrace_agent::capture=debug"}}));
    team.start([Trainer::new("a", "trainer.py")]);
    team.trace(json!({"target": {"pod": "a"}}));
    let agent = Process::agent(&nodes()[0]);

    // Through a proxy, so that kubectl's own start is not counted.
    let (_proxy, address) =
        start(kubectl("proxy --port=0"), |line| Some(line.rsplit(' ').next()?.to_owned()));
    let url =
        format!("http://{address}/apis/gputrace.dev/v1alpha1/namespaces/{}/gputracerequests", team.name);
    let measure = |index| {
        sleep(Duration::from_secs(1) * index / RUNS);
        let name = format!("share-{index}");
        let watch = http()
            .get(format!("{url}?watch=1&resourceVersion=0&fieldSelector=metadata.name={name}"))
            .call()
            .unwrap();
        let applied = Timestamp::now();
        let manifest = Sandbox::manifest(&name, json!({"target": {"pod": "a"}})).to_string();
        http().post(&url).content_type("application/json").send(manifest).unwrap();
        let mut changes = BufReader::new(watch.into_body().into_reader()).lines();
        changes.find(|change| change.as_ref().unwrap().contains(r#""phase":"Succeeded""#)).unwrap().unwrap();
        let succeeded = Timestamp::now();
        let log = kubectl(&format!("--namespace=gputrace logs {} --tail=20", agent.pod)).run();
        let when = |words| {
            let line: Value =
                serde_json::from_str(log.lines().rfind(|line| line.contains(words)).unwrap()).unwrap();
            line["timestamp"].as_str().unwrap().parse::<Timestamp>().unwrap()
        };
        [when("waits for a poll").duration_since(applied), succeeded.duration_since(when("is complete"))]
            .map(|time| time.as_secs_f64() * 1e3)
    };
    let times: Vec<_> = (0..RUNS).map(measure).collect();
    println!(
        "from apply until the config waits: {}",
        spread(times.iter().map(|time| time[0]).collect(), "ms")
    );
    println!(
        "from the whole file until Succeeded: {}",
        spread(times.iter().map(|time| time[1]).collect(), "ms")
    );
    println!("both: {}", spread(times.iter().map(|time| time[0] + time[1]).collect(), "ms"));

    let running = || {
        kubectl(&format!(
            "get pods --all-namespaces --no-headers --field-selector=spec.nodeName={},status.phase=Running",
            nodes()[0]
        ))
        .run()
        .lines()
        .count()
    };
    // With a test pod's usual request for CPU, they would not all fit on two cores.
    let idle_pod = |index| {
        let pod = Trainer::running(&format!("idle-{index}"), &["sleep", "1000"]);
        pod.container(json!({"resources": {"requests": {"cpu": "1m"}}})).0
    };
    team.create_all((running()..PODS).map(idle_pod));
    until("a full node", || (running() >= PODS).then_some(()));
    sleep(Duration::from_secs(15));
    let memory = on_node(&agent.node, &format!("grep VmRSS /proc/{}/status", agent.pid)).run();
    println!("an agent with {PODS} pods that set the variable: {memory}");
}
