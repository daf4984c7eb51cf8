//! The child process or other thread that a rank may be waiting for.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::places::location;
use crate::frame::deepest_users;
use crate::reading::{Reading, Thread, Wait};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Helper {
    /// As `child process 57 (pt_data_worker)`.
    pub name: String,
    /// Empty for a program that is not Python.
    pub location: String,
    pub activity: Activity,
}

/// The threads beside the working one that have run the user's own code.
pub fn other_threads<'a>(reading: &'a Reading, working: &'a Thread) -> impl Iterator<Item = &'a Thread> {
    let has_own_code =
        |thread: &Thread| thread.samples.iter().any(|sample| deepest_users(&reading.stack(sample)).is_some());
    reading.threads.iter().filter(move |thread| !std::ptr::eq(*thread, working) && has_own_code(thread))
}

impl Helper {
    /// Idle loaders and pools have no frame of the user's, so whoever has one is at work, or stuck.
    pub fn of(reading: &Reading, working: &Thread) -> Option<Self> {
        let waits_for_program = working
            .samples
            .first()
            .is_some_and(|usual| matches!(usual.wait, Wait::Child | Wait::Pipe | Wait::Poll | Wait::Sleep));
        let children = reading
            .children
            .iter()
            .map(|child| (format!("child process {} ({})", child.pid, child.main.name), &child.main));
        let child = Self::likeliest(reading, children)
            .filter(|child| !child.location.is_empty() || waits_for_program);
        child.or_else(|| {
            Self::likeliest(
                reading,
                other_threads(reading, working).map(|thread| (format!("thread {}", thread.name), thread)),
            )
        })
    }

    fn likeliest<'a>(reading: &Reading, threads: impl Iterator<Item = (String, &'a Thread)>) -> Option<Self> {
        let at_usual_place = |(name, thread): (String, &Thread)| {
            let places = thread.samples.iter().filter_map(|sample| {
                let stack = reading.stack(sample);
                let libraries = if stack.is_empty() { &[] } else { &stack[deepest_users(&stack)? + 1..] };
                Some(((location(&stack), Activity::of_wait(libraries, sample.wait)), u64::from(sample.count)))
            });
            let ((location, activity), count) =
                places.into_grouping_map().sum().into_iter().max_by(|a, b| (a.1, &a.0).cmp(&(b.1, &b.0)))?;
            // Each kind of helper has an idle state, which explains nothing.
            let is_idle = matches!(activity, Activity::Requests | Activity::Queue | Activity::Child);
            (!is_idle).then_some((Self { name, location, activity }, count))
        };
        let weight = |(helper, count): &(Self, u64)| {
            (
                !helper.location.is_empty(),
                !matches!(helper.activity, Activity::Lock | Activity::Sleep),
                *count,
            )
        };
        threads.filter_map(at_usual_place).max_by_key(weight).map(|(helper, _)| helper)
    }
}
