use std::sync::mpsc;
use std::time::Duration;

use gputrace_gpu::{GpuHealthSummary, Health, Recording, Sample, Settings, Throttle, Update, Watcher};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::node::{MIB, Node, eventually, uuid};

fn busy_gpu() -> Value {
    json!({"utilization": 93, "memoryUtilization": 41, "temperature": 71, "powerWatts": 612, "smClockMHz": 1755,
        "throttle": ["PowerCap"], "eccCorrected": 3, "processes": [{"pid": 7, "memoryMiB": 8192, "utilization": 90}]})
}

/// A pid, its memory in MiB, its utilization, and its MIG instance.
type Share = (i32, Option<u64>, Option<u32>, Option<i64>);

fn shares(sample: &Sample) -> Vec<Share> {
    let all = sample.processes().map(|(_, own)| own);
    all.map(|own| {
        (own.pid, own.memory_bytes.map(|bytes| bytes / MIB), own.utilization_percent, own.gpu_instance)
    })
    .collect()
}

#[test]
fn a_sample_has_every_figure() {
    let sample = Node::new(json!({"gpus": [busy_gpu()]})).first_sample();
    let expected = json!({
        "index": 0, "uuid": uuid(0), "time": sample.gpus[0].time, "health": "Healthy", "message": "",
        "utilizationPercent": 93, "memoryBusyPercent": 41, "encoderPercent": 0, "decoderPercent": 0,
        "memory": {"totalBytes": 81920 * MIB, "usedBytes": 8192 * MIB, "freeBytes": 73728 * MIB, "reservedBytes": 0},
        "temperatureCelsius": 71, "memoryTemperatureCelsius": 76, "powerMilliwatts": 612_000,
        "powerLimitMilliwatts": 700_000, "energyMillijoules": 5_000_000, "smClockMhz": 1755, "memoryClockMhz": 2619,
        "throttle": 4, "eccCorrected": 3, "eccUncorrected": 0, "remappedRowsCorrected": 0,
        "remappedRowsUncorrected": 0, "remapFailed": false, "pcieReplays": 0, "xidErrors": 0, "lastXid": null, "mig": [],
        "processes": [{"pid": 7, "name": "python", "memoryBytes": 8192 * MIB, "utilizationPercent": 90,
            "gpuInstance": null, "computeInstance": null}],
    });
    assert_eq!(json!(sample.gpus[0]), expected);
    assert!(!sample.stale);
}

#[test]
fn each_call_fails_alone() {
    let cases: [(&str, &[&str]); 12] = [
        ("utilization", &["memoryBusyPercent", "utilizationPercent"]),
        ("codec", &["decoderPercent", "encoderPercent"]),
        ("memory", &["memory"]),
        ("temperature", &["temperatureCelsius"]),
        ("power", &["powerLimitMilliwatts", "powerMilliwatts"]),
        ("energy", &["energyMillijoules"]),
        ("clock", &["memoryClockMhz", "smClockMhz"]),
        ("throttle", &["throttle"]),
        ("ecc", &["eccCorrected", "eccUncorrected"]),
        (
            "fields",
            &["memoryTemperatureCelsius", "remapFailed", "remappedRowsCorrected", "remappedRowsUncorrected"],
        ),
        ("events", &["xidErrors"]),
        ("processes", &["processes"]),
    ];
    let gpus = cases.map(|(call, _)| {
        let mut gpu = busy_gpu();
        gpu["fail"] = json!({call: "NotSupported", "serial": "Unknown", "mig": "NotSupported"});
        gpu
    });
    let sample = Node::new(json!({"gpus": gpus})).first_sample();
    assert_eq!(sample.gpus.len(), cases.len());
    for (gpu, (call, expected)) in sample.gpus.iter().zip(cases) {
        let fields = json!(gpu);
        let empty =
            fields.as_object().unwrap().iter().filter(|(name, value)| value.is_null() && *name != "lastXid");
        let mut missing: Vec<_> = empty.map(|(name, _)| name).collect();
        missing.sort();
        assert_eq!(missing, expected, "{call}");
        assert_eq!(gpu.health, Health::Healthy, "{call}");
    }
}

#[test]
fn an_idle_process_shows_what_it_allocated_and_no_utilization_error() {
    let gpu = json!({"memoryUtilization": 0, "processes": [{"pid": 7, "memoryMiB": 8192}]});
    assert_eq!(shares(&Node::new(json!({"gpus": [gpu]})).first_sample()), [(7, Some(8192), Some(0), None)]);
}

#[test]
fn processes_of_every_kind_are_listed_once_under_their_host_pids() {
    let own = std::process::id();
    let node = Node::new(json!({"gpus": [
        {"processes": [
            {"pid": 0, "memoryMiB": 9},
            {"pid": 1, "memoryMiB": 100, "utilization": 30},
            {"pid": 1, "memoryMiB": 100, "kind": "graphics"},
            {"pid": 2, "memoryMiB": 200, "kind": "mps"},
            {"pid": 3, "kind": "graphics"},
        ]},
        {"processes": [{"pid": own, "memoryMiB": 5}], "fail": {"processUtilization": "NotSupported"}},
    ]}));
    let (sample, own) = (node.first_sample(), own.cast_signed());
    let expected = [
        (1, Some(100), Some(30), None),
        (2, Some(200), Some(0), None),
        (3, None, Some(0), None),
        (own, Some(5), None, None),
    ];
    assert_eq!(shares(&sample), expected);
    assert_eq!(sample.held_by(own).last().unwrap().0.uuid, uuid(1));
    assert_eq!(sample.held_by(-1).count(), 0);
}

#[test]
fn mig_instances_tell_what_their_gpu_refuses_to() {
    let mig = json!([
        {"slot": 1, "gpuInstance": 5, "processes": [{"pid": 7, "memoryMiB": 1000}]},
        {"slot": 4, "gpuInstance": 9, "processes": [{"pid": 8, "memoryMiB": 2000}]},
    ]);
    for fail in [json!({}), json!({"memory": "NoPermission", "processes": "NoPermission"})] {
        let sample = Node::new(json!({"gpus": [{"mig": mig, "fail": fail}]})).first_sample();
        assert_eq!(shares(&sample), [(7, Some(1000), None, Some(5)), (8, Some(2000), None, Some(9))]);
        let gpu = &sample.gpus[0];
        assert_eq!((gpu.health, gpu.memory.unwrap().used_bytes), (Health::Healthy, 3000 * MIB));
        assert_eq!(gpu.mig[1].memory.unwrap().used_bytes, 2000 * MIB);
    }
}

#[test]
fn throttle_reasons_have_the_bits_of_the_header() {
    let gpus = Throttle::REASONS.map(|reason| json!({"throttle": [reason]}));
    let sample = Node::new(json!({"gpus": gpus})).first_sample();
    let read: Vec<_> = sample.gpus.iter().flat_map(|gpu| gpu.throttle.unwrap().reasons()).collect();
    assert_eq!(read, Throttle::REASONS);
}

#[test]
fn every_sample_is_announced_but_an_unchanged_inventory_is_not_repeated() {
    let node = Node::new(json!({"gpus": [{}]}));
    let (sender, updates) = mpsc::channel();
    let watcher = Watcher::start(node.settings(), move |update| drop(sender.send(update))).unwrap();
    assert!(matches!(updates.recv().unwrap(), Update::Inventory(_)));
    let as_sample = |update| match update {
        Update::Sample(sample) => sample,
        Update::Inventory(again) => panic!("{again:?}"),
    };
    let announced: Vec<_> = updates.iter().take(6).map(as_sample).collect();
    assert!(announced.is_sorted_by_key(|sample| sample.time) && watcher.sample().is_some());
}

#[test]
fn a_guard_records_its_window_for_its_gpus() {
    let node = Node::new(json!({"gpus": [{"throttle": ["Idle"]}, {}, {}]}));
    let watcher =
        Watcher::start(Settings { interval: Duration::from_hours(1), ..node.settings() }, drop).unwrap();
    let (guard, other) = (watcher.dense(), watcher.dense());
    let wanted = [uuid(0), uuid(1)];
    let once = |seen: fn(&GpuHealthSummary) -> bool| {
        eventually("dense samples", || {
            let recording = guard.record(Timestamp::MIN, Timestamp::MAX, &wanted);
            recording.gpus.get(1).is_some_and(|series| seen(&series.summary)).then_some(recording)
        })
    };
    once(|summary| summary.samples >= 3);
    drop(other);
    let hot = json!({"temperature": 91, "smClockMHz": 345, "throttle": ["HardwareThermal", "Idle"]});
    node.set(json!({"gpus": [{"throttle": ["Idle"]}, hot, {}]}));
    let recording =
        once(|summary| summary.max_temperature_celsius == Some(91) && summary.min_sm_clock_mhz == Some(345));

    assert_eq!(recording.gpus.len(), 2);
    assert_eq!(recording.gpus[0].summary.throttled_percent, Some(0));
    let worst = recording.worst().unwrap();
    assert_eq!((worst.index, worst.summary.max_sm_clock_mhz), (1, Some(1980)));
    assert_eq!(worst.summary.throttle_reasons, ["HardwareThermal"]);
    assert_eq!(serde_json::from_value::<Recording>(json!(recording)).unwrap(), recording);

    let moment = worst.points[0].time;
    assert_eq!(guard.record(moment, moment, &wanted).gpus[1].points[0], worst.points[0]);
    assert_eq!(guard.record(Timestamp::MIN, moment - Duration::from_secs(1), &wanted).gpus[1].points, []);
    drop(guard);
    let again = watcher.dense().record(Timestamp::MIN, Timestamp::MAX, &wanted);
    assert!(!again.gpus[1].points.contains(&worst.points[0]));
}

#[test]
fn a_traces_samples_have_the_instant_power_where_the_gpu_gives_it() {
    let node =
        Node::new(json!({"gpus": [{"powerWatts": 300, "instantPowerWatts": 650}, {"powerWatts": 300}]}));
    let watcher = gputrace_gpu::Watcher::start(node.settings(), drop).unwrap();
    let (dense, uuids) = (watcher.dense(), [0, 1].map(crate::node::uuid));
    let power = crate::node::eventually("a point of each GPU", || {
        let recording = dense.record(jiff::Timestamp::MIN, jiff::Timestamp::MAX, &uuids);
        let power: Vec<_> =
            recording.gpus.iter().filter_map(|gpu| gpu.points.first()?.power_milliwatts).collect();
        (power.len() == 2).then_some(power)
    });
    assert_eq!(power, [650_000, 300_000]);
}
