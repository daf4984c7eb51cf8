//! A node as most users have it: cgroup v2, the systemd driver and AppArmor. `scripts/vm/run.sh` emulates one.

use gputrace_api::Reason;
use gputrace_tests::cluster::{Process, Trainer, events, on_node, read_trace};
use gputrace_tests::plugin::open_trace;
use gputrace_tests::{Sandbox, traces};
use serde_json::{Value, json};

use crate::pod;

/// One test for all, because PyTorch takes minutes to start under emulation.
#[test]
fn a_confined_pod_is_found_traced_and_inspected_and_its_limits_are_read() {
    let team = Sandbox::for_pods();
    let resources =
        json!({"limits": {"cpu": "1", "memory": "1000Mi"}, "requests": {"cpu": "900m", "memory": "1Mi"}});
    let shared = json!({"emptyDir": {"medium": "Memory"}});
    team.start([Trainer::new("a", "trainer.py serve")
        .container(json!({"resources": resources}))
        .volume("disk", "/disk", json!({"emptyDir": {}}))
        .volume("shm", "/shm", shared)]);
    assert_confined_in_a_systemd_scope(&Process::of_pod(&team.name, "a"));
    let user = team.user("edit");
    let inspect = |name: &str| {
        let verdict = user.plugin(&format!("why pod/a --name {name} --output-dir {name}")).json();
        (open_trace(&user.files(name)[0]), verdict.to_string())
    };

    // The cache of this file fills the limit, and must count as free.
    team.exec("a", "dd if=/dev/zero of=/disk/cache bs=1M count=900 conv=fsync").run();
    let traced = team.trace(pod("a", json!({"duration": "2s"})));
    let trace = read_trace(&traced, &traces(&traced)[0].path);
    assert_ne!(events(&trace, "work of a"), [""; 0]);

    let (inspection, verdict) = inspect("free");
    let Value::Object(memory) = &inspection["surroundings"]["memory"] else { panic!("{inspection}") };
    assert!((10.0..60.0).contains(&memory["limitPercent"].as_f64().unwrap()), "{memory:?}");
    assert!(memory.contains_key("stalledPercent"), "{memory:?}");
    assert!(inspection["reading"].to_string().contains("/workloads/trainer.py"), "{inspection}");
    assert!(!verdict.contains("CpuThrottled"), "{verdict}");

    // With a tighter limit, a busy neighbour in the container uses up the quota of every period.
    let resources = json!({"limits": {"cpu": "300m"}, "requests": {"cpu": "300m"}});
    let resize = json!({"spec": {"containers": [{"name": "main", "resources": resources}]}});
    team.kubectl("patch pod/a --subresource=resize --patch").args([resize.to_string()]).run();
    team.exec("a", "until grep -q '^30000 ' /sys/fs/cgroup/cpu.max; do sleep 1; done").run();
    let neighbour = team.exec("a", "(while :; do :; done) >/dev/null 2>&1 & echo $!").run();
    let (inspection, verdict) = inspect("starved");
    assert_eq!(inspection["surroundings"]["cpuThrottling"]["limitCores"], 0.3);
    assert!(verdict.contains("CpuThrottled"), "{verdict}");
    team.exec("a", &format!("kill {neighbour}")).run();

    team.exec("a", &crate::headroom::fill_memory_but(1000, 60)).run();
    team.expect_failure(pod("a", json!({})), Reason::LowMemory, "are free below the limit of 1000 MiB");
    team.assert_unharmed("a");
}

fn assert_confined_in_a_systemd_scope(process: &Process) {
    let read = |file: &str| on_node(&process.node, &format!("cat /proc/{}/{file}", process.pid)).run();
    assert_eq!(read("attr/apparmor/current"), "cri-containerd.apparmor.d (enforce)");
    let cgroup = read("cgroup");
    assert!(
        cgroup.starts_with("0::/kubepods.slice/") && cgroup.contains(".slice/cri-containerd-"),
        "{cgroup}"
    );
}
