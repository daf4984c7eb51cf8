//! Stacks in the file format of speedscope.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::digest::places::{total, working_thread};
use crate::inspection::Inspection;
use crate::interner::Interner;
use crate::reading::Sample;

/// One profile for each thread and sampled child. The threads that do the ranks' work come first, by rank.
pub fn speedscope(inspections: &[Inspection]) -> Value {
    let (mut frames, mut profiles) = (Interner::default(), Vec::new());
    for Inspection { process, reading, .. } in
        inspections.iter().sorted_by_key(|one| (one.process.rank, one.process.pid))
    {
        let owner = process
            .rank
            .map_or_else(|| format!("{} pid {}", process.pod, process.pid), |rank| format!("rank {rank}"));
        let working = working_thread(reading);
        let mut add = |is_working: bool, name: String, samples: &[Sample]| {
            // A thread that came late has fewer samples than the main one, and each stands for as much time.
            let all =
                total(samples).max(reading.threads.first().map_or(0, |main| total(&main.samples))).max(1);
            let weights = samples
                .iter()
                .map(|sample| f64::from(sample.count) * reading.seconds / f64::from(all))
                .collect_vec();
            let stacks = samples.iter().map(|sample| {
                reading.stack(sample).into_iter().map(|frame| frames.index(frame)).collect_vec()
            });
            let profile = json!({
                "type": "sampled", "name": format!("{}, {name}", owner.trim()), "unit": "seconds",
                "startValue": 0, "endValue": weights.iter().sum::<f64>(), "samples": stacks.collect_vec(), "weights": weights,
            });
            profiles.push((!is_working, profile));
        };
        for thread in reading
            .threads
            .iter()
            .filter(|thread| thread.samples.iter().any(|sample| !sample.stack.is_empty()))
        {
            add(
                working.is_some_and(|working| std::ptr::eq(working, thread)),
                format!("thread {}", thread.name),
                &thread.samples,
            );
        }
        for child in &reading.children {
            add(false, format!("process {} ({})", child.pid, child.main.name), &child.main.samples);
        }
    }
    profiles.sort_by_key(|(is_other, _)| *is_other);
    let frames = frames
        .items()
        .iter()
        .map(|frame| json!({"name": frame.function, "file": frame.file, "line": frame.line}));
    json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "name": "gputrace inspection",
        "exporter": concat!("gputrace@", env!("CARGO_PKG_VERSION")),
        "shared": {"frames": frames.collect_vec()},
        "profiles": profiles.into_iter().map(|(_, profile)| profile).collect_vec(),
    })
}
