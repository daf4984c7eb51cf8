//! Real pods and a real agent on simulated GPUs.

use gputrace_api::Reason;
use gputrace_tests::browser::{Browser, dashboard};
use gputrace_tests::cluster::{self, Process, Trainer, nodes, on_node};
use gputrace_tests::plugin::User;
use gputrace_tests::{Sandbox, gpus, kubectl, traces, until};
use serde_json::{Value, json};

use crate::pod;

fn inventory(node: &str) -> Value {
    kubectl(&format!("get gpunode/{node}")).json()["status"]["inventory"].take()
}

#[test]
fn four_pods_that_share_a_gpu_each_show_their_own_memory() {
    let (team, other, node) = (Sandbox::create().with_workloads(), Sandbox::create(), &nodes()[1]);
    gpus::install(node, &json!([{"name": "NVIDIA A100-SXM4-80GB"}, {"name": "NVIDIA L4"}]));
    cluster::install(gpus::values(json!({"dcgmMetrics": true, "labelNodes": true})));
    let (user, stranger) = (team.user("edit"), other.user("edit"));
    let names = ["a", "b", "c", "d"];
    let forked =
        Trainer::running("forked", &["sh", "-c", "python /workloads/bulk.py 1 1 & exec sleep 1000"]).on(1);
    let sharing = |name| Trainer::new(name, "bulk.py 1 1").on(1);
    team.start(names.map(sharing).into_iter().chain([forked, sharing("elsewhere").on(0)]));
    let pid = |name| Process::of_pod(&team.name, name).pid.parse::<u32>().unwrap();
    let processes: Vec<_> = names
        .iter()
        .zip(1..)
        .map(|(name, gib)| json!({"pid": pid(name), "memoryMiB": gib * 1024, "name": "=1+1"}))
        .collect();
    let mut scene = json!([
        {"name": "NVIDIA A100-SXM4-80GB", "processes": processes, "temperature": 91, "throttle": ["HardwareThermal"]},
        {"name": "NVIDIA L4", "processes": [{"pid": pid("forked"), "memoryMiB": 1}]},
    ]);
    gpus::set(node, &scene);

    until("the inventory", || {
        (inventory(node)["acceleratorTypes"] == json!(["A100-80GB-SXM4", "L4"])).then_some(())
    });
    assert_eq!(inventory(&nodes()[0])["gpuCount"], 0);
    let memory = |live: Value| {
        let workers = live["workers"].as_array().unwrap().iter();
        workers
            .filter_map(|worker| Some(worker["gpuShares"][0]["ownMemoryBytes"].as_u64()? >> 30))
            .collect::<Vec<_>>()
    };
    until("each pod's own memory", || (memory(user.plugin("top").json()) == [1, 2, 3, 4, 0]).then_some(()));
    let agent = Process::agent(node);
    for metric in ["gputrace_gpu_container_memory_used_bytes", "DCGM_FI_DEV_FB_USED"] {
        let text = agent.metrics();
        let line = text.lines().find(|line| line.starts_with(metric) && line.contains(r#"pod="c""#)).unwrap();
        assert!(
            [3072.0, 3_221_225_472.0].contains(&line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()),
            "{line}"
        );
    }
    assert!(user.plugin("nodes").run().contains("a,b,c,d"));
    let foreign = stranger.plugin("nodes -o json").run();
    assert!(
        foreign.contains("tenants") && !foreign.contains("forked") && !foreign.contains("=1+1"),
        "{foreign}"
    );

    team.run_when("c", |run| run.gpu_count == 1);
    let path = until("the GPU log", || user.plugin("runs c --gpu-log logs").attempt().ok());
    let log = std::fs::read_to_string(user.path(&path)).unwrap();
    let blocks: Vec<Vec<_>> = log.split("\n\n").map(|block| block.lines().collect()).collect();
    assert_eq!((blocks.len(), blocks[0].len(), blocks[1].len()), (3, 2, 2), "{log}");
    assert!(
        blocks[1][1].starts_with(&format!("{},'=1+1,", pid("c"))) && blocks[1][1].ends_with(",3072"),
        "{log}"
    );

    in_the_browser(&user);

    let traced = team.trace(pod("a", json!({})));
    let samples = on_node(node, &format!("cat /proc/1/root{}.gpus", traced.trace_path)).run();
    assert!(
        serde_json::from_str::<Value>(&samples).unwrap()["gpus"][0]["points"].as_array().unwrap().len() >= 2
    );
    assert!(traced.summary.unwrap().findings.iter().any(|finding| finding.kind == "GpuThrottled"));
    assert_eq!(
        team.finished(&team.request(pod("forked", json!({})))).reason,
        Some(Reason::GpuProcessNotPolling)
    );
    let by_type = team.trace(json!({"target": {"acceleratorType": "a100", "selector": {"matchLabels": {"test": "trainer"}}, "processLimit": 4}}));
    assert_eq!(traces(&by_type).iter().map(|trace| trace.pod.as_str()).collect::<Vec<_>>(), names);
    assert_eq!(
        team.trace(json!({"target": {"acceleratorType": "L4", "processLimit": 1}})).nodes[0].name,
        *node
    );
    team.expect_failure(
        pod("elsewhere", json!({"target": {"acceleratorType": "L4"}})),
        Reason::NoProcessMatched,
        "type L4",
    );

    the_label_follows_the_declared_count(node);

    (scene[0]["hang"], scene[1]["lost"]) = (json!(["all"]), json!(true));
    gpus::set(node, &scene);
    until("both faults", || {
        Some(user.plugin("nodes").run()).filter(|text| text.contains("Stale") && text.contains("Lost"))
    });
    team.trace(pod("b", json!({})));
}

fn in_the_browser(user: &User) {
    let ((_server, url), browser) = (dashboard(user.plugin("ui")), Browser::start(&user.path("logs")));
    browser.open(&format!("{url}nodes"));
    assert!(browser.until_shown("a, b, c, d").contains("throttled"));
    browser.look("nodes");
    browser.click("Runs");
    browser.click("c");
    assert!(browser.until_shown("Ranks by GPU use").contains("3.00 GiB"));
    browser.look("run-on-gpus");
}

fn the_label_follows_the_declared_count(node: &str) {
    let label = || {
        kubectl(&format!("get node/{node}")).json()["metadata"]["labels"]["gputrace.dev/accelerator-type"]
            .take()
    };
    until("the label", || (label() == "mixed").then_some(()));
    kubectl(&format!(
        "--as=system:serviceaccount:gputrace:gputrace-operator patch node/{node} --patch={}",
        json!({"metadata": {"labels": {"a": "b"}}})
    ))
    .fails_with("only the label");
    let declare = |count: &str| {
        kubectl(&format!("annotate --overwrite node/{node} gputrace.dev/gpu-count{count}")).run()
    };
    declare("=3");
    until("the error", || {
        inventory(node)["message"].as_str().filter(|text| text.contains("more than the 2")).map(drop)
    });
    declare("=0");
    until("no label", || label().is_null().then_some(()));
    declare("-");
}
