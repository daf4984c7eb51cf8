//! Marks the workers that stand apart from their job's others.

use gputrace_api::gateway::MIN_COMPARED_WORKERS;
use gputrace_gpu::Health;
use gputrace_protocol::LiveWorker;

/// A figure by which a worker can stand apart.
struct Figure {
    name: &'static str,
    read: fn(&LiveWorker) -> Option<u64>,
    /// The least difference from the median that counts, in the figure's unit.
    min_difference: u64,
    /// The same, in percent of the median. Both must be reached.
    min_percent: u64,
}

const FIGURES: [Figure; 4] = [
    Figure { name: "CPU", read: LiveWorker::cpu, min_difference: 30, min_percent: 50 },
    Figure { name: "memory", read: |live| live.memory_bytes, min_difference: 256 << 20, min_percent: 50 },
    Figure { name: "GPU use", read: LiveWorker::gpu_use, min_difference: 25, min_percent: 0 },
    Figure { name: "GPU memory", read: LiveWorker::gpu_memory, min_difference: 512 << 20, min_percent: 25 },
];

/// Notes in each of a job's workers how it stands apart from the others, if it does.
pub fn mark_outliers(job: &mut [&mut LiveWorker]) {
    for Figure { name, read, min_difference, min_percent } in FIGURES {
        let mut values: Vec<_> = job.iter().filter_map(|live| read(live)).collect();
        values.sort_unstable();
        let Some(&median) = values.get(values.len() / 2).filter(|_| values.len() >= MIN_COMPARED_WORKERS)
        else {
            continue;
        };
        let is_apart = |value: u64| value.abs_diff(median) >= min_difference.max(median / 100 * min_percent);
        // Two halves that differ have no odd one.
        if values.iter().filter(|&&value| is_apart(value)).count() * 2 >= values.len() {
            continue;
        }
        for live in job.iter_mut() {
            if let Some(value) = read(live).filter(|&value| is_apart(value)) {
                live.outliers.push(format!("{} {name}", if value < median { "low" } else { "high" }));
            }
        }
    }
    // A whole job at its power cap is as it should be.
    let is_throttled = |live: &LiveWorker| live.gpu_shares.iter().any(|gpu| gpu.throttled);
    let is_rare = job.iter().filter(|live| is_throttled(live)).count() * 2 < job.len();
    for live in job {
        if is_rare && is_throttled(live) {
            live.outliers.push("GPU throttled".into());
        }
        if let Some(gpu) = live.gpu_shares.iter().find(|gpu| gpu.health != Health::Healthy) {
            live.outliers.push(format!("GPU {:?}", gpu.health));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn marks(cpu: &[u32]) -> Vec<String> {
        let mut job: Vec<_> =
            cpu.iter().map(|&cpu| LiveWorker { cpu_percent: Some(cpu), ..LiveWorker::default() }).collect();
        mark_outliers(&mut job.iter_mut().collect::<Vec<_>>());
        job.iter().map(|live| live.outliers.concat()).collect()
    }

    #[test]
    fn only_a_minority_that_is_far_off_is_marked() {
        assert_eq!(marks(&[100, 95, 3, 110]), ["", "", "low CPU", ""]);
        assert_eq!(marks(&[5, 9, 100]), ["", "", "high CPU"]);
        assert!(
            [&[1, 2, 9][..], &[1, 100], &[1, 1, 100, 100]].iter().all(|cpu| marks(cpu).concat().is_empty())
        );
    }
}
