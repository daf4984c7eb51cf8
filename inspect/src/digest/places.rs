//! Reduces samples to places: the user's own line, and what was done there.

use gputrace_analysis::SampledLine;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::activity::Activity;
use crate::frame::{Frame, deepest_users};
use crate::reading::{Reading, Sample, Thread, Wait};

const MAX_PLACES: usize = 48;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Place {
    /// The deepest frame of the user's own code, or else the deepest of all. Empty without stacks.
    pub location: String,
    pub activity: Activity,
    /// What the kernel most often had it wait for there.
    pub wait: Wait,
    /// The innermost library function that was most often below it, as `barrier`.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub call: String,
    pub samples: u32,
}

/// The thread that does the job's work. That is not the main one under Ray, or in many servers.
pub fn working_thread(reading: &Reading) -> Option<&Thread> {
    let count = |thread: &Thread, test: &dyn Fn(&[&Frame]) -> bool| {
        total(thread.samples.iter().filter(|sample| test(&reading.stack(sample))))
    };
    let has_own_code = |thread: &Thread| count(thread, &|stack| deepest_users(stack).is_some()) > 0;
    let in_torch =
        |thread: &Thread| count(thread, &|stack| stack.iter().any(|frame| frame.path_in_torch().is_some()));
    let (main, others) = reading.threads.split_first()?;
    if reading.issues_collectives(main) || has_own_code(main) && in_torch(main) > 0 {
        return Some(main);
    }
    // A thread that lived for one request does not speak for its process.
    let lasting = || {
        others
            .iter()
            .filter(|thread| has_own_code(thread) && total(&thread.samples) * 2 >= total(&main.samples))
    };
    let by_evidence = lasting()
        .filter(|thread| reading.issues_collectives(thread) || in_torch(thread) > 0)
        .max_by_key(|thread| (reading.issues_collectives(thread), in_torch(thread)));
    let is_exiting = main.samples.first().is_some_and(|usual| activity(reading, usual) == Activity::Exiting);
    by_evidence.or(lasting().next().filter(|_| !has_own_code(main) && !is_exiting)).or(Some(main))
}

pub fn total<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> u32 {
    samples.into_iter().fold(0, |all, sample| all.saturating_add(sample.count))
}

fn activity(reading: &Reading, sample: &Sample) -> Activity {
    Activity::of(&reading.stack(sample), sample.wait, sample.is_collecting)
}

pub fn location(stack: &[&Frame]) -> String {
    deepest_users(stack)
        .map(|index| &stack[index])
        .or(stack.last())
        .map(|frame| frame.location())
        .unwrap_or_default()
}

/// The commonest first.
pub fn places(reading: &Reading, samples: &[Sample]) -> Vec<Place> {
    let by_place = samples
        .iter()
        .into_group_map_by(|sample| (location(&reading.stack(sample)), activity(reading, sample)));
    let place = |((location, activity), samples): (_, Vec<&Sample>)| {
        let usual = samples.iter().max_by_key(|sample| sample.count);
        let (stack, wait) = usual.map(|usual| (reading.stack(usual), usual.wait)).unwrap_or_default();
        let call = stack.last().filter(|frame| !frame.is_users()).map(|frame| frame.name().to_owned());
        Place { location, activity, wait, call: call.unwrap_or_default(), samples: total(samples) }
    };
    let all = by_place.into_iter().map(place);
    all.sorted_by(|a, b| (b.samples, &a.location, a.activity).cmp(&(a.samples, &b.location, b.activity)))
        .take(MAX_PLACES)
        .collect()
}

/// The lines at which a process was found, to be kept beside its trace.
pub fn sampled_lines(reading: &Reading) -> Vec<SampledLine> {
    let places = working_thread(reading).map(|thread| places(reading, &thread.samples)).unwrap_or_default();
    let line = |Place { location, activity, samples, .. }| SampledLine {
        location,
        samples,
        waits_for_others: activity.waits_for_others(),
    };
    places.into_iter().filter(|place| !place.location.is_empty()).map(line).collect()
}
