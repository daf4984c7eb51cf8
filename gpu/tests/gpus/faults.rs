use std::sync::mpsc;
use std::time::Duration;

use gputrace_gpu::{Health, Sample, Settings, Source, Watcher};
use serde_json::json;

use crate::node::{Node, eventually, inventory_where, sample_where, uuid};

fn impatient(node: &Node) -> Settings {
    Settings { patience: Duration::from_millis(200), ..node.settings() }
}

fn health(sample: &Sample) -> Vec<Health> {
    sample.gpus.iter().map(|gpu| gpu.health).collect()
}

#[test]
fn a_hung_gpu_is_stale_holds_one_thread_and_does_not_stop_the_others() {
    let holder = json!([{"pid": 7}]);
    let node = Node::new(json!({"gpus": [{"processes": holder}, {}]}));
    let watcher = Watcher::start(impatient(&node), drop).unwrap();
    let _dense = watcher.dense();
    sample_where(&watcher, |sample| health(sample) == [Health::Healthy; 2]);

    for temperature in 50..55 {
        node.set(json!({"gpus": [{"processes": holder, "hang": ["power"]}, {"temperature": temperature}]}));
        let sample = sample_where(&watcher, |sample| {
            health(sample) == [Health::Stale, Health::Healthy]
                && sample.gpus[1].temperature_celsius == Some(temperature)
        });
        assert!(sample.stale);
        assert_eq!(sample.held_by(7).count(), 1, "the last figures stay");
    }
    eventually("the hang", || (node.count("hang") > 0).then_some(()));
    assert_eq!(node.count("hang"), 1);
    inventory_where(&watcher, |found| found.message.starts_with("GPU 0: An NVML call does not return"));

    node.set(json!({"gpus": [{}, {}]}));
    sample_where(&watcher, |sample| !sample.stale && health(sample) == [Health::Healthy; 2]);
    inventory_where(&watcher, |found| found.message.is_empty());
}

#[test]
fn a_driver_that_hangs_as_a_whole_makes_every_gpu_stale() {
    let node = Node::new(json!({"gpus": [{}, {}]}));
    let watcher = Watcher::start(impatient(&node), drop).unwrap();
    sample_where(&watcher, |sample| !sample.stale);
    node.set(json!({"gpus": [{}, {}], "hang": ["all"]}));
    eventually("a thread for the library and one for each GPU", || (node.count("hang") == 3).then_some(()));
    for _ in 0..4 {
        let last = watcher.sample().unwrap().time;
        sample_where(&watcher, |sample| sample.time > last);
    }
    assert_eq!((health(&watcher.sample().unwrap()), node.count("hang")), (vec![Health::Stale; 2], 3));
    node.set(json!({"gpus": [{}, {}]}));
    sample_where(&watcher, |sample| !sample.stale);
}

#[test]
fn procfs_stands_in_while_opening_nvml_hangs() {
    let node = Node::new(json!({"gpus": [{}], "hang": ["init"]}));
    node.add_to_procfs("0000:1a:00.0", "Tesla T4", &uuid(0), 0);
    let watcher = Watcher::start(impatient(&node), drop).unwrap();
    let found = inventory_where(&watcher, |found| found.source == Source::Procfs);
    assert!(found.message.contains("does not return"), "{}", found.message);
    node.set(json!({"gpus": [{}]}));
    sample_where(&watcher, |sample| health(sample) == [Health::Healthy]);
    assert_eq!(node.count("init"), 1);
}

#[test]
fn dropping_does_not_wait_for_a_hung_call_and_every_thread_ends() {
    for call in ["temperature", "shutdown"] {
        let node = Node::new(json!({"gpus": [{}]}));
        // The threads own the callback, so the channel closes when the last of them ends.
        let (sender, updates) = mpsc::channel();
        let watcher = Watcher::start(node.settings(), move |update| drop(sender.send(update))).unwrap();
        sample_where(&watcher, |_| true);
        node.set(json!({"gpus": [{}], "hang": [call]}));
        let hung = || eventually("the hang", || (node.count("hang") == 1).then_some(()));
        if call != "shutdown" {
            hung();
        }
        assert!(watcher.sample().is_some() && watcher.inventory().is_some());
        drop(watcher);
        hung();
        assert_eq!(node.count("shutdown"), 0);

        node.set(json!({"gpus": [{}]}));
        eventually("the threads' end", || {
            matches!(updates.try_recv(), Err(mpsc::TryRecvError::Disconnected)).then_some(())
        });
        assert_eq!(node.count("shutdown"), 1);
    }
}

#[test]
fn a_lost_gpu_keeps_its_name_and_tells_its_last_xid() {
    let node = Node::new(json!({"gpus": [{}, {}]}));
    let watcher = node.watch();
    sample_where(&watcher, |_| true);
    node.set(json!({"gpus": [{"lost": true, "xids": [79]}, {"temperature": 60}]}));
    let sample = sample_where(&watcher, |sample| {
        sample.gpus[0].health == Health::Lost && sample.gpus[0].memory.is_none()
    });
    let lost = &sample.gpus[0];
    assert_eq!((&lost.uuid, lost.last_xid, lost.xid_errors), (&uuid(0), Some(79), Some(1)));
    assert_eq!((sample.stale, sample.gpus[1].temperature_celsius), (false, Some(60)));
    let found = inventory_where(&watcher, |found| found.message.contains("fell off the bus"));
    assert_eq!(found.gpus[0].model, "NVIDIA H100 80GB HBM3");
}

#[test]
fn faults_of_the_hardware_count_and_those_of_a_program_do_not() {
    let node = Node::new(json!({"gpus": [
        {"xids": [13, 31], "eccCorrected": 9},
        {"xids": [48, 45]},
        {"remapPending": true},
        {"recoveryAction": 1},
        {"recoveryAction": 2},
        {"eccUncorrected": 1},
        {"remapFailed": true},
        {"fail": {"clock": "ResetRequired", "replays": "NotSupported"}},
        {"fail": {"handle": "NoPermission"}},
    ]}));
    let sample = node.first_sample();
    let expected = [
        (Health::Healthy, ""),
        (Health::Faulty, "XID 48"),
        (Health::Faulty, "waits to be remapped"),
        (Health::Faulty, "asks for a reset"),
        (Health::Faulty, "reboot"),
        (Health::Faulty, "ECC"),
        (Health::Faulty, "remap"),
        (Health::Faulty, "reset"),
        (Health::Unknown, "gpu.privileged"),
    ];
    assert_eq!(health(&sample), expected.map(|(health, _)| health));
    for (gpu, (_, words)) in sample.gpus.iter().zip(expected) {
        assert!(gpu.message.contains(words), "{}", gpu.message);
    }
    assert_eq!((sample.gpus[0].xid_errors, sample.gpus[0].last_xid), (Some(2), Some(31)));
}

#[test]
fn a_panic_on_the_watchers_thread_is_told() {
    let node = Node::without_nvml();
    let watcher = gputrace_gpu::Watcher::start(node.settings(), |_| panic!("a planted bug")).unwrap();
    eventually("the panic", || watcher.has_panicked().then_some(()));
}
