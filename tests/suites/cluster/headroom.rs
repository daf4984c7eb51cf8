//! A trace must not get a pod killed or evicted.

use gputrace_api::Reason;
use gputrace_tests::cluster::Trainer;
use gputrace_tests::{Sandbox, warnings};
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
    assert_eq!(warnings(&team.trace(pod("a", json!({})))), [""; 0]);
    team.expect_failure(pod("a", json!({"duration": "3s"})), Reason::LowMemory, "may take 960 MiB");

    team.exec("a", "dd if=/dev/zero of=/shm/data bs=1M count=400").run();
    team.expect_failure(pod("a", json!({})), Reason::LowMemory, "below the limit of 800 MiB");
    team.trace(pod("a", json!({"ignoreHeadroom": true})));
    team.assert_unharmed("a");
}

#[test]
fn a_trace_file_may_not_near_an_ephemeral_storage_limit() {
    let team = Sandbox::for_pods();
    let small_volume =
        limited("volume", json!({})).volume("tmp", "/tmp", json!({"emptyDir": {"sizeLimit": "100Mi"}}));
    team.start([
        limited("a", json!({"ephemeral-storage": "200Mi"})).volume("disk", "/disk", json!({"emptyDir": {}})),
        small_volume,
    ]);
    team.expect_failure(pod("volume", json!({})), Reason::LowEphemeralStorage, "sizeLimit of the volume tmp");
    assert_eq!(warnings(&team.trace(pod("a", json!({})))), [""; 0]);

    for (file, limit) in [("/tmp/data", "the container's"), ("/disk/data", "the pod's")] {
        team.exec("a", &format!("rm -f /tmp/data; dd if=/dev/zero of={file} bs=1M count=90")).run();
        team.expect_failure(pod("a", json!({})), Reason::LowEphemeralStorage, limit);
    }
    team.trace(pod("a", json!({"ignoreHeadroom": true})));
    team.assert_unharmed("a");
}
