//! Made-up ranks.

use crate::*;

pub const NOW_US: i64 = 1_800_000_000_000_000;
const TORCH: &str = "/usr/lib/python3.12/site-packages/torch";

/// Reads `FILE:LINE FUNCTION` frames, root first and separated by ` > `. `torch/` stands for the package.
pub fn frames(text: &str) -> Vec<Frame> {
    let frame = |text: &str| {
        let (place, function) = text.split_once(' ').unwrap();
        let (file, line) = place.split_once(':').unwrap();
        let file = match file.split_once('/') {
            Some(("torch", rest)) => format!("{TORCH}/{rest}"),
            Some(("python", rest)) => format!("/usr/lib/python3.12/{rest}"),
            Some(("", _)) => file.to_owned(),
            _ => format!("/app/{file}"),
        };
        Frame::new(&file, function, line.parse().unwrap())
    };
    text.split(" > ").map(frame).collect()
}

pub const READING: &str = "train.py:100 main > data.py:41 read_shard";
pub const AT_ITEM: &str = "train.py:120 main";
pub const IN_ALL_REDUCE: &str = "train.py:130 main > torch/distributed/distributed_c10d.py:9 all_reduce";
pub const IN_BACKWARD: &str = "train.py:110 main > torch/autograd/graph.py:5 _engine_run_backward";
pub const IN_FORWARD: &str =
    "train.py:105 main > torch/nn/modules/module.py:1 _call_impl > model.py:7 forward";

#[derive(Clone)]
pub struct Made(pub Inspection);

/// A rank of a job with eight on each node, sampled for 5 s.
pub fn rank(number: i32) -> Made {
    let (pod, node) = (format!("llama-{}", number / 8), format!("gpu-{}", number / 8));
    let process = Process { pod, node, pid: 10 + number, scope: Scope::Job, ..Process::default() };
    let reading = Reading {
        ended_us: NOW_US,
        seconds: 5.0,
        rank: Some(number),
        threads: vec![Thread::default()],
        ..Reading::default()
    };
    Made(Inspection::new(process, Surroundings::default(), reading))
}

impl Made {
    pub fn seen(mut self, stack: &str, wait: Wait, count: u32) -> Self {
        let reading = &mut self.0.reading;
        let first = reading.frames.len();
        reading.frames.extend(frames(stack));
        reading.threads[0].samples.push(Sample {
            stack: (first..reading.frames.len()).collect(),
            wait,
            is_collecting: false,
            holds_gil: stack != AT_ITEM,
            count,
        });
        self
    }

    pub fn standing(self, stack: &str, wait: Wait) -> Self {
        self.seen(stack, wait, 500)
    }

    pub fn with(mut self, change: impl FnOnce(&mut Inspection)) -> Self {
        change(&mut self.0);
        self
    }

    pub fn on_gpu(self, utilization_percent: f64) -> Self {
        let gpu = GpuState {
            index: i64::from(self.0.process.pid % 8),
            utilization_percent: Some(utilization_percent),
            power_watts: Some(70.0),
            ..GpuState::default()
        };
        self.with(|made| made.surroundings.gpus = vec![gpu])
    }

    /// Records a call in the group of this name and these members, this many seconds ago.
    pub fn issued(
        mut self,
        group: (&str, &[i32]),
        operation: &str,
        seconds_ago: f64,
        is_finished: bool,
    ) -> Self {
        let recorder = &mut self.0.reading.recorder;
        let mut history = recorder.history().cloned().unwrap_or_default();
        let description = if group.0 == "0" { "default_pg" } else { group.0 }.to_owned();
        let group = Group {
            backend: "nccl".into(),
            name: group.0.into(),
            description,
            members: group.1.iter().copied().collect(),
        };
        history.highest_rank = history.highest_rank.max(group.members.iter().last());
        let group = place_in(&mut history.groups, group);
        let number = 1 + history.entries().filter(|(_, kind, _)| kind.group == group).count() as u64;
        let kind = CallKind {
            group,
            operation: operation.into(),
            shape: vec![64, 64],
            is_point_to_point: operation.starts_with("recv"),
            thread: Some(0),
        };
        let issued_us =
            NOW_US - i64::try_from(std::time::Duration::from_secs_f64(seconds_ago).as_micros()).unwrap();
        history.calls.push(Call { kind: place_in(&mut history.kinds, kind), number, issued_us, is_finished });
        history.issued_meanwhile += u64::from(seconds_ago < 5.0);
        *recorder = Recorder::Read(history);
        self
    }

    /// Records ten steps of this length with one `all_reduce` each, of which the last was this long ago.
    pub fn stepped(self, group: (&str, &[i32]), step: f64, seconds_ago: f64) -> Self {
        (0..10).rev().fold(self, |made, back| {
            made.issued(group, "all_reduce", seconds_ago + step * f64::from(back), true)
        })
    }
}

fn place_in<T: PartialEq>(all: &mut Vec<T>, item: T) -> usize {
    all.iter().position(|known| *known == item).unwrap_or_else(|| {
        all.push(item);
        all.len() - 1
    })
}

/// One digest for each node, through JSON.
pub fn digests(ranks: impl IntoIterator<Item = Made>) -> Vec<Digest> {
    let all: Vec<_> = ranks.into_iter().map(|made| made.0).collect();
    all.chunk_by(|a, b| a.process.node == b.process.node)
        .map(|node| through_json(&Digest::of(node)))
        .collect()
}

fn through_json(digest: &Digest) -> Digest {
    serde_json::from_str(&serde_json::to_string(digest).unwrap()).unwrap()
}

/// As the operator analyzes a large job.
pub fn from_outlines(digests: &[Digest]) -> Report {
    let mut outlines = Outlines::default();
    digests.iter().rev().for_each(|digest| outlines.add(through_json(&digest.clone().outline())));
    let mut outlines = outlines.into_digest();
    let wanted = nodes_needing_detail(&outlines);
    let mut all: Vec<_> =
        digests.iter().filter(|digest| wanted.contains(&digest.ranks[0].process.node)).cloned().collect();
    outlines.remove_nodes_of(&all);
    all.push(outlines);
    analyze(&all)
}

/// The verdict from whole digests. If the job does not move, it asserts that their outlines alone give the same.
#[track_caller]
pub fn verdict(ranks: impl IntoIterator<Item = Made>) -> Report {
    let digests = digests(ranks);
    let report = analyze(&digests);
    if report.motion != Motion::Moving {
        let outlines: Vec<_> = digests.into_iter().map(|digest| through_json(&digest.outline())).collect();
        assert_eq!(Report { profile: report.profile.clone(), ..analyze(&outlines) }, report);
    }
    report
}

/// Each culprit's rank and location. It fails if the job is not called hung.
#[track_caller]
pub fn culprits(report: &Report) -> Vec<(i32, &str)> {
    assert!(report.hang.is_some(), "{report:#?}");
    report
        .hang
        .iter()
        .flat_map(|hang| &hang.culprits)
        .map(|culprit| (culprit.rank.unwrap(), culprit.location.as_str()))
        .collect()
}

pub fn world(size: i32) -> Vec<i32> {
    (0..size).collect()
}
