//! What a process's flight recorder says of how far it has come.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::history::{Call, History, seconds_between};
use crate::rhythm::Rhythm;

/// The newest calls that a digest keeps.
const MAX_CALLS: usize = 1000;
/// A digest keeps the calls of the sampled time, and of at least this many steps.
const LEAST_STEPS: f64 = 6.0;
/// An unfinished call has failed or was abandoned once this many later ones of its group have finished.
const OVERTAKEN: usize = 8;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Progress {
    /// The time since its last call.
    pub silent_seconds: f64,
    pub rhythm: Option<Rhythm>,
    /// Its oldest unfinished call. A GPU's host can be hundreds of calls ahead of that.
    pub pending: Option<Call>,
    /// The user's line that issued that call, if it is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_line: Option<String>,
    /// By the index of a group: the number of the last collective before its first unfinished one.
    pub finished: BTreeMap<usize, u64>,
    /// With only the latest calls.
    pub history: History,
    /// Present only in an outline, whose history has few calls or none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dropped: Option<DroppedCalls>,
}

/// What a rank's calls have shown, before they were dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DroppedCalls {
    pub has_left_its_order: bool,
    pub has_point_to_point: bool,
}

impl Progress {
    pub fn of(history: &History, ended_us: i64, sampled_seconds: f64) -> Option<Self> {
        let newest = history.calls.last()?.issued_us;
        let (mut later_finished, mut finished, mut pending) = (BTreeMap::new(), BTreeMap::new(), None);
        for (call, kind, _) in history.entries().rev() {
            let overtakers: &mut usize = later_finished.entry(kind.group).or_default();
            if call.is_finished {
                *overtakers += 1;
            } else if *overtakers < OVERTAKEN {
                pending = Some(*call);
                if !kind.is_point_to_point {
                    finished.insert(kind.group, call.number.saturating_sub(1));
                }
            }
            if !kind.is_point_to_point {
                finished.entry(kind.group).or_insert(call.number);
            }
        }
        let rhythm = Rhythm::of(history);
        let kept_seconds =
            sampled_seconds.max(LEAST_STEPS * rhythm.and_then(|rhythm| rhythm.step_seconds).unwrap_or(0.0));
        let recent = history
            .calls
            .iter()
            .rev()
            .take(MAX_CALLS)
            .take_while(|call| seconds_between(call.issued_us, newest) <= kept_seconds);
        let calls = history.calls[history.calls.len() - recent.count()..].to_vec();
        Some(Self {
            silent_seconds: seconds_between(newest, ended_us).max(0.0),
            rhythm,
            pending,
            pending_line: pending.and_then(|call| history.unfinished_lines.get(&call.issued_us).cloned()),
            finished,
            history: History { calls, unfinished_lines: BTreeMap::new(), ..history.clone() },
            dropped: None,
        })
    }

    /// Whether its unfinished call follows one after which it has so far always made another.
    pub fn has_left_its_order(&self) -> bool {
        let (Some(pending), None) = (self.pending, self.dropped) else {
            return self.dropped.is_some_and(|calls| calls.has_left_its_order);
        };
        let earlier = self
            .history
            .calls
            .iter()
            .take_while(|&&call| call != pending)
            .map(|call| call.kind)
            .collect_vec();
        let after_last = earlier.iter().tuple_windows().filter(|(kind, _)| Some(*kind) == earlier.last());
        let usual = after_last.map(|(_, &next)| next).collect_vec();
        usual.len() > 1 && !usual.contains(&pending.kind)
    }

    pub fn has_point_to_point(&self) -> bool {
        self.dropped.is_some_and(|calls| calls.has_point_to_point)
            || self.history.entries().any(|(_, kind, _)| kind.is_point_to_point)
    }
}
