//! The made-up inspection of a rank in a job that has been hung for five minutes, with a full flight recorder.

use gputrace_inspect::{
    Call, CallKind, Frame, GpuState, Group, History, Inspection, Process, Reading, Recorder, Sample, Scope,
    Surroundings, Thread, Wait,
};

use super::job::Job;

/// Where the culprit stands.
pub const HUNG_LINE: &str = "data.py:41 in read_shard";
const NOW_US: i64 = 1_800_000_000_000_000;
const SILENCE_US: i64 = 312_000_000;
const CALLS: i64 = 1000;
const CALLS_IN_A_STEP: i64 = 100;
const STEP_US: i64 = 500_000;
const DEPTH: i32 = 24;

pub(super) fn inspection(job: &Job, node: usize, rank: usize) -> Inspection {
    let (is_culprit, number) = (rank == job.culprit, i32::try_from(rank).unwrap());
    let outer = (0..DEPTH)
        .map(|depth| Frame::new("/app/trainer/loop.py", &format!("Trainer.level_{depth}"), 10 + depth));
    let innermost = if is_culprit {
        Frame::new("/app/data.py", "read_shard", 41)
    } else {
        Frame::new("/app/train.py", "main", 120)
    };
    let frames: Vec<_> = outer.chain([innermost]).collect();
    let wait = if is_culprit { Wait::FileRead } else { Wait::Running };
    let sample = Sample {
        stack: (0..frames.len()).collect(),
        wait,
        is_collecting: false,
        holds_gil: false,
        count: 500,
    };
    let reading = Reading {
        ended_us: NOW_US,
        seconds: 5.0,
        rank: Some(number),
        frames,
        threads: vec![Thread { samples: vec![sample], ..Thread::default() }],
        recorder: Recorder::Read(history(job, is_culprit)),
        ..Reading::default()
    };
    let process = Process {
        node: Job::node_name(node),
        pod: Job::pod_name(node),
        container: "pytorch".into(),
        pid: 100 + number,
        scope: Scope::Job,
        processes: job.ranks,
        ..Process::default()
    };
    let gpu = GpuState {
        index: i64::from(process.pid % 8),
        utilization_percent: Some(if is_culprit { 0.0 } else { 100.0 }),
        ..GpuState::default()
    };
    Inspection::new(process, Surroundings { gpus: vec![gpu], ..Surroundings::default() }, reading)
}

fn history(job: &Job, is_culprit: bool) -> History {
    let last = i32::try_from(job.ranks).unwrap() - 1;
    let members = serde_json::from_value(serde_json::json!([[0, 1, job.ranks]])).unwrap();
    let kind = |bucket| CallKind {
        operation: "all_reduce".into(),
        shape: vec![6_553_600 + bucket],
        ..CallKind::default()
    };
    let call = |index: i64| Call {
        kind: (index % CALLS_IN_A_STEP).try_into().unwrap(),
        number: index.cast_unsigned() + 1,
        issued_us: NOW_US - SILENCE_US - (CALLS - index) * STEP_US / CALLS_IN_A_STEP,
        is_finished: index < CALLS,
    };
    History {
        groups: vec![Group {
            backend: "nccl".into(),
            name: "0".into(),
            description: "default_pg".into(),
            members,
        }],
        kinds: (0..CALLS_IN_A_STEP).map(kind).collect(),
        calls: (0..CALLS + i64::from(!is_culprit)).map(call).collect(),
        highest_rank: Some(last),
        ..History::default()
    }
}
