//! A run's figures over the time that its page has been open. The cluster stores none.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use gputrace_protocol::{LiveWorker, since};
use jiff::Timestamp;
use serde::Serialize;

pub const HISTORY_LENGTH: Duration = Duration::from_mins(5);
const MIN_SAMPLE_INTERVAL: Duration = Duration::from_millis(1500);

/// The recent moments of each run, by the run's uid.
#[derive(Default)]
pub struct History(HashMap<String, VecDeque<Moment>>);

/// A run's figures at one time. Each is its least, median and greatest value over the workers.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Moment {
    pub time: Timestamp,
    pub cpu_percent: Option<[u64; 3]>,
    pub memory_bytes: Option<[u64; 3]>,
    pub gpu_percent: Option<[u64; 3]>,
    pub gpu_memory_bytes: Option<[u64; 3]>,
}

impl History {
    /// Adds the figures of this moment, if there are any, and gives the run's history.
    pub fn record(&mut self, run: &str, workers: Option<&[LiveWorker]>) -> Vec<Moment> {
        let time = Timestamp::now();
        self.0.retain(|_, moments| {
            moments.retain(|moment| since(moment.time, time) <= HISTORY_LENGTH);
            !moments.is_empty()
        });
        let moments = self.0.entry(run.to_owned()).or_default();
        if let Some(workers) = workers
            .filter(|_| moments.back().is_none_or(|last| since(last.time, time) >= MIN_SAMPLE_INTERVAL))
        {
            let spread = |figure: fn(&LiveWorker) -> Option<u64>| {
                let mut values: Vec<_> = workers.iter().filter_map(figure).collect();
                values.sort_unstable();
                let (least, most) = (*values.first()?, *values.last()?);
                Some([least, values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]), most])
            };
            moments.push_back(Moment {
                time,
                cpu_percent: spread(LiveWorker::cpu),
                memory_bytes: spread(|live| live.memory_bytes),
                gpu_percent: spread(LiveWorker::gpu_use),
                gpu_memory_bytes: spread(LiveWorker::gpu_memory),
            });
        }
        moments.iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_number_lies_between_the_middle_two() {
        for (percents, expected) in
            [(&[93, 20][..], [20, 56, 93]), (&[93, 20, 30], [20, 30, 93]), (&[7], [7; 3])]
        {
            let workers: Vec<_> = percents
                .iter()
                .map(|&percent| LiveWorker { cpu_percent: Some(percent), ..LiveWorker::default() })
                .collect();
            assert_eq!(History::default().record("run", Some(&workers))[0].cpu_percent, Some(expected));
        }
    }
}
