#![no_main]

#[path = "../../node/src/host/cgroup.rs"]
#[allow(dead_code, reason = "only the parsers are called")]
mod cgroup;

libfuzzer_sys::fuzz_target!(|text: &str| {
    assert!(cgroup::parse(text).iter().all(|found| found.pod_uid.replace('-', "").len() == 32));
    assert!(cgroup::controlling(text, "memory").is_none_or(|(_, path)| text.contains(path)));
});
