//! A pod that its CPU limit holds back.

use gputrace_tests::Sandbox;
use gputrace_tests::cluster::Trainer;
use serde_json::json;

#[test]
fn a_cpu_limit_is_found_only_while_it_throttles_and_a_download_gives_the_same_verdict() {
    let team = Sandbox::for_pods();
    let resources = json!({"limits": {"cpu": "500m"}, "requests": {"cpu": "10m"}});
    team.start([Trainer::two_ranks("a", "200").container(json!({"resources": resources}))]);
    let user = team.user("edit");
    let trace = |name: &str| {
        user.plugin(&format!("run pod/a --duration 3s --name {name} --output-dir {name}-files")).run();
        team.status(name).summary.unwrap()
    };
    let is_throttled = |summary: &gputrace_api::summary::Summary| {
        summary.findings.iter().any(|found| found.kind == "CpuThrottled")
    };
    let free = trace("free");
    assert!(!is_throttled(&free), "{free:?}");

    team.exec("a", "(while :; do :; done) >/dev/null 2>&1 &").run();
    let starved = trace("starved");
    assert!(is_throttled(&starved), "{starved:?}");
    let offline = user.plugin("analyze starved-files").json();
    assert_eq!(offline["verdict"], starved.verdict);
    assert_eq!(offline["traces"][0]["cpuThrottling"]["limitCores"], 0.5);

    let step = |sides: &str| user.plugin(&format!("diff {sides}")).json()["step"].take();
    assert!(step("free gtr/starved")["afterUs"].as_f64().unwrap() > 200_000.0);
    assert_eq!(step("free gtr/starved"), step("free-files starved-files"));
    user.plugin("diff free absent").fails_with("has none of that name");
}
