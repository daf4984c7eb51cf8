//! A trace must not get a pod killed or evicted.

use gputrace_api::Reason;
use gputrace_tests::cluster::Trainer;
use gputrace_tests::{Sandbox, traces, warnings};
use serde_json::{Value, json};

use crate::pod;

fn limited(name: &str, limits: Value) -> Trainer {
    let requests = json!({"memory": "1Mi", "ephemeral-storage": "1Mi"});
    Trainer::new(name, "trainer.py serve")
        .on(1)
        .container(json!({"resources": {"limits": limits, "requests": requests}}))
}

#[test]
fn memory_in_use_stops_a_trace_and_cache_does_not() {
    let team = Sandbox::for_pods();
    let shared = json!({"emptyDir": {"medium": "Memory"}});
    team.start([limited("a", json!({"memory": "800Mi"}))
        .volume("disk", "/disk", json!({"emptyDir": {}}))
        .volume("shm", "/shm", shared)]);
    team.exec("a", "dd if=/dev/zero of=/disk/cache bs=1M count=700 conv=fsync").run();
    assert_eq!(warnings(&team.trace(pod("a", json!({"duration": "5s"})))), [""; 0], "priced by its own rate");

    team.exec("a", &fill_memory_but(800, 60)).run();
    team.expect_failure(pod("a", json!({})), Reason::LowMemory, "are free below the limit of 800 MiB");
    team.trace(pod("a", json!({"ignoreHeadroom": true})));
    team.assert_unharmed("a");
}

#[test]
fn a_request_waits_for_the_memory_that_another_trace_may_take() {
    let team = Sandbox::for_pods();
    let trainer = limited("a", json!({"memory": "800Mi"}));
    team.start_with_second_container(trainer.clone(), trainer);

    // With no sample, its price is the worst case, which is more than the pod's limit.
    let unpriced = json!({"target": {"container": "main"}, "duration": "8s", "ignoreHeadroom": true});
    let first = team.request(pod("a", unpriced));
    team.status_when(&first, "an order", |status| !traces(status).is_empty());
    let second = team.request(pod("a", json!({"target": {"container": "second"}})));
    let waiting = team.until_reason(&second, Reason::WaitingForTurn);
    assert!(waiting.message.contains("Other traces may still take the memory"), "{waiting:#?}");
    team.succeeded(&first);
    team.succeeded(&second);
}

/// A script that fills `/shm` until about `free` MiB are left below the limit.
pub fn fill_memory_but(limit: u32, free: u32) -> String {
    let used = "$(awk '/RssAnon/ { print int($2 / 1024) }' /proc/1/status)";
    format!("dd if=/dev/zero of=/shm/data bs=1M count=$(({limit} - {free} - {used}))")
}

#[test]
fn a_trace_may_not_fill_a_small_volume_that_the_job_writes_to() {
    let team = Sandbox::for_pods();
    let tiny = json!({"emptyDir": {"medium": "Memory", "sizeLimit": "10Mi"}});
    team.start([Trainer::new("tiny-tmp", "flat_out.py").on(1).volume("tmp", "/tmp", tiny)]);
    for spec in [json!({}), json!({"duration": "2s"})] {
        team.expect_failure(
            pod("tiny-tmp", spec),
            Reason::LowEphemeralStorage,
            "are free in the trace folder /tmp",
        );
    }
    team.assert_unharmed("tiny-tmp");
}

#[test]
fn a_trace_file_may_not_near_an_ephemeral_storage_limit() {
    let team = Sandbox::for_pods();
    let small_volume =
        limited("volume", json!({})).volume("tmp", "/tmp", json!({"emptyDir": {"sizeLimit": "10Mi"}}));
    let limit = json!({"ephemeral-storage": "200Mi"});
    // Each place to fill has its own pod. The kubelet measures a layer and a volume at different
    // times, so it would count twice a file that moves from one to the other.
    team.start([
        limited("layer", limit.clone()),
        limited("disk", limit).volume("disk", "/disk", json!({"emptyDir": {}})),
        small_volume,
    ]);
    team.expect_failure(pod("volume", json!({})), Reason::LowEphemeralStorage, "sizeLimit of the volume tmp");

    for (name, file, limit) in
        [("layer", "/tmp/data", "ephemeral-storage limit, 200 MiB"), ("disk", "/disk/data", "the pod's")]
    {
        assert_eq!(warnings(&team.trace(pod(name, json!({})))), [""; 0]);
        team.exec(name, &format!("dd if=/dev/zero of={file} bs=1M count=190")).run();
        team.expect_failure(pod(name, json!({})), Reason::LowEphemeralStorage, limit);
        team.trace(pod(name, json!({"ignoreHeadroom": true})));
        team.assert_unharmed(name);
    }
}
