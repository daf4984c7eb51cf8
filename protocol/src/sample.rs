//! What the short traces before a request's real one have shown of a process.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A trace that was only measured, and not kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sample {
    pub length: Duration,
    /// It lasted for a number of optimizer calls, and not for a time.
    pub is_by_calls: bool,
    pub file_bytes: u64,
    /// How much the process's memory grew.
    pub memory_bytes: u64,
    /// The process's use of CPU meanwhile, in percent of one core.
    pub cpu_percent: u32,
    /// How long its threads waited for a core meanwhile, in the same unit.
    pub waiting_percent: u32,
    /// Calls of any optimizer's `step()`.
    pub optimizer_calls: u32,
    pub has_backward_pass: bool,
    /// Launches of a CUDA graph.
    pub graph_launches: u32,
}

/// A process's training steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Rhythm {
    pub step: Duration,
    /// How often a step calls an optimizer. libkineto counts these calls, and knows no steps.
    pub calls_per_step: u32,
    /// When one step ended.
    pub step_end: Timestamp,
}

impl Rhythm {
    /// How many steps are expected to end after `from`, up to `to`.
    pub fn steps_between(&self, from: Timestamp, to: Timestamp) -> u32 {
        let step = i128::try_from(self.step.as_nanos()).unwrap_or(i128::MAX).max(1);
        let number = |time: Timestamp| time.duration_since(self.step_end).as_nanos().div_euclid(step);
        (number(to) - number(from)).max(0).try_into().unwrap_or(u32::MAX)
    }
}

/// One request's samples of one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Samples {
    pub longest: Option<Sample>,
    /// The sample by time that wrote the most in a second. A longer one may have met a pause.
    pub densest: Option<Sample>,
    pub latest: Option<Sample>,
    pub rhythm: Option<Rhythm>,
    pub taken: u32,
    /// How many were dropped, or began too late.
    pub misses: i32,
}

impl Samples {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The same, with its times by another clock.
    #[must_use]
    pub fn with_times(self, convert: impl Fn(Timestamp) -> Timestamp) -> Self {
        Self {
            rhythm: self.rhythm.map(|rhythm| Rhythm { step_end: convert(rhythm.step_end), ..rhythm }),
            ..self
        }
    }

    pub fn add(&mut self, sample: Sample, rhythm: Option<Rhythm>) {
        // A sample of whole steps says more of a trace by steps than a longer one from before them.
        let says_more = |longest: &Sample| {
            longest.length > sample.length && (rhythm.is_none() || longest.optimizer_calls > 0)
        };
        self.longest = self.longest.filter(says_more).or(Some(sample));
        let density =
            |sample: &Sample| u128::from(sample.file_bytes) * 1000 / sample.length.as_millis().max(1);
        self.densest =
            self.densest.into_iter().chain((!sample.is_by_calls).then_some(sample)).max_by_key(density);
        (self.latest, self.rhythm, self.taken) = (Some(sample), rhythm.or(self.rhythm), self.taken + 1);
    }
}

/// How far a request's sampling has come on one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sampling {
    /// The number of the latest order for samples, or 0.
    pub round: i32,
    pub is_running: bool,
}
