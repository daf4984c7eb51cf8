//! Plans a trace of whole training steps.
//!
//! libkineto counts the calls of any optimizer, so samples must first show how many of them make a
//! step, and how long that takes. It cannot stop a trace by calls, and such a one blocks a process
//! that does not step. So the first samples are by time.

use std::time::Duration;

use gputrace_kineto::TICK;

use super::affording::{self, Affordable};
use super::terms::{Extent, Goal, Member, Plan, Wish, attach_time, timed_sample};
use crate::candidate::Candidate;
use crate::headroom::{Budget, spoken};
use crate::reason::{Failure, Reason};
use crate::sample::{Rhythm, Sample, Samples};

/// The lengths of the samples by time. All but two are only for a job that cannot afford one by calls.
const TIMED_SAMPLES: [Duration; 5] = [
    Duration::from_millis(300),
    Duration::from_secs(3),
    Duration::from_secs(12),
    Duration::from_secs(48),
    Duration::from_mins(2),
];
/// A sample by calls lasts as long as the calls take, which is not known. It needs room for this long.
const ROOM_FOR_CALLS: Duration = Duration::from_mins(2);
/// With more calls or samples than these and no pattern, each call counts as a step.
const MAX_SAMPLED_CALLS: u32 = 512;
const MAX_SAMPLES: u32 = 10;
/// With this many launches of a CUDA graph and no sign of training, the steps are inside the graph.
const TELLING_GRAPH_LAUNCHES: u32 = 3;
/// A sample this long with no sign of training suggests that the process does not train.
const TELLING_LENGTH: Duration = Duration::from_secs(1);
const MAX_ALIGN: u32 = 1_000_000;

/// Gives every process the rhythm of the first that has one. A process keeps its own count of calls.
pub(super) fn share_rhythm(processes: &mut [Candidate]) {
    let Some(shared) = processes.iter().find_map(|process| process.samples.rhythm) else { return };
    for process in processes {
        // It was sampled before the job began to step.
        process.refusal.take_if(|refusal| refusal.reason == Reason::NoOptimizerSteps);
        let own = process.samples.rhythm.unwrap_or(shared);
        process.samples.rhythm = Some(Rhythm { calls_per_step: own.calls_per_step, ..shared });
    }
}

/// `refused` is the number of the request's processes that are not among the members.
pub(super) fn plan(wish: &Wish, count: u32, members: &[Member<'_>], refused: usize) -> Plan {
    if let Some(plan) = find_rhythm(wish, members, refused) {
        return plan;
    }
    let steps = members.iter().filter_map(|(_, process)| Some(process.samples.rhythm?.step));
    let (Some(fastest), Some(slowest)) = (steps.clone().min(), steps.max()) else {
        return Plan::Trace { extent: Extent::Calls { count: count + 1, align: 1 }, warning: None };
    };
    let poll = members.iter().map(|(_, process)| process.poll_interval).max().unwrap_or_default().max(TICK);
    // One step may come before the start, one warms up, and one marks the end of the last.
    let needed = slowest * (count + 3) + poll + attach_time(members.iter().map(|(_, process)| *process));
    let Some(spare) = wish.time_left.checked_sub(needed) else {
        return Plan::Refuse(too_long(count, slowest, needed, wish.time_left));
    };
    match affording::check(wish, slowest * (count + 1), members) {
        Affordable::Yes => {
            let align = if wish.is_one_job { alignment(fastest, poll, wish.attempt, spare) } else { 1 };
            Plan::Trace { extent: Extent::Steps { count, align }, warning: None }
        }
        Affordable::Unknown(sample) => sample,
        Affordable::No { budget, fits } => {
            let instead = match times(fits.unwrap_or_default(), slowest) {
                steps @ 2.. => {
                    format!("With steps of {}, iterations: {} would fit", spoken(slowest), steps - 1)
                }
                _ => affording::advice(fits),
            };
            Plan::Refuse(budget.refusal(slowest * (count + 1), &instead))
        }
    }
}

fn too_long(count: u32, step: Duration, needed: Duration, time_left: Duration) -> Failure {
    let [step, needed, time_left] = [step, needed, time_left].map(spoken);
    Reason::Timeout.with_remedy(
        format!(
            "A step takes {step}, so a trace of {count} would take {needed}, and {time_left} of the timeout were left"
        ),
        "Nothing was started: apply a new request with fewer iterations, or a longer timeout.",
    )
}

/// The number of steps at whose multiples the ranks may start.
///
/// Each rank is told to aim at the same step, but the aim may be off by a step or by a part of
/// a poll. Ranks part ways if a multiple falls in between, so multiples must be rare by comparison.
fn alignment(step: Duration, poll: Duration, attempt: i32, spare: Duration) -> u32 {
    let period = (poll * 2).max(step.min(poll) * 10) * attempt.unsigned_abs();
    times(period.min(spare / 2), step).clamp(1, MAX_ALIGN)
}

fn times(whole: Duration, part: Duration) -> u32 {
    (whole.as_nanos() / part.as_nanos().max(1)).try_into().unwrap_or(u32::MAX)
}

/// The next move towards every worker's rhythm, if there is one to make.
fn find_rhythm(wish: &Wish, members: &[Member<'_>], refused: usize) -> Option<Plan> {
    let has_sure_workers = members.iter().any(|(_, process)| !process.unsure);
    let lacks_rhythm = |(_, process): &&Member<'_>| {
        process.samples.rhythm.is_none()
            && !(process.unsure && has_sure_workers)
            && may_yet_show_rhythm(&process.samples)
    };
    let mut lacking: Vec<_> = members.iter().filter(lacks_rhythm).copied().collect();
    // The one that has come furthest goes on, or else the one that polls next.
    lacking.sort_by_key(|(_, process)| {
        (
            std::cmp::Reverse(process.samples.longest.map(|sample| sample.length)),
            -process.samples.misses,
            process.next_poll,
        )
    });
    let (_, first) = *lacking.first()?;
    // One rank speaks for its job. Once one has failed, the rest need not fail one by one.
    if wish.is_one_job && refused == 0 {
        lacking.truncate(1);
    }
    Some(next_sample(wish, first, &lacking))
}

fn may_yet_show_rhythm(samples: &Samples) -> bool {
    // The calls were counted but not recorded, as when the base config leaves annotations out.
    let hides_calls = |sample: Sample| sample.is_by_calls && sample.optimizer_calls == 0;
    samples.taken < MAX_SAMPLES
        && samples
            .latest
            .is_none_or(|sample| sample.optimizer_calls < MAX_SAMPLED_CALLS && !hides_calls(sample))
}

fn next_sample(wish: &Wish, first: &Candidate, lacking: &[Member<'_>]) -> Plan {
    let (latest, longest) =
        (first.samples.latest.unwrap_or_default(), first.samples.longest.unwrap_or_default());
    let goal =
        if longest.length.is_zero() || latest.optimizer_calls > 0 { Goal::Rhythm } else { Goal::FirstStep };
    let has_looked = latest.is_by_calls || longest.length * 2 > TIMED_SAMPLES[1];
    if has_looked && steps_in_a_graph(&longest) {
        return Plan::Refuse(Reason::NoOptimizerSteps.with_remedy(
            "The process replays a CUDA graph and calls no optimizer outside it, so libkineto cannot count its steps",
            "Use `duration` in place of `iterations`.",
        ));
    }
    let room = affording::room(wish, lacking);
    if has_looked && room.as_ref().is_none_or(|room| room.longest >= wish.time_left.min(ROOM_FOR_CALLS)) {
        let extent = Extent::Calls { count: next_call_count(&latest), align: 1 };
        return Plan::Sample { processes: lacking.iter().map(|(index, _)| *index).collect(), extent, goal };
    }
    let is_next = |&length: &Duration| length >= longest.length * 2 && length < wish.time_left;
    let Some(wanted) = TIMED_SAMPLES.into_iter().find(is_next) else {
        let cause = format!(
            "No whole training step was seen in {}, and no longer sample could follow",
            spoken(longest.length)
        );
        let remedy = "Use `duration`, or a longer timeout if its steps are longer than that.";
        return Plan::Refuse(Reason::NoOptimizerSteps.with_remedy(cause, remedy));
    };
    match room {
        Some(room) if room.longest_sample.is_zero() || room.longest_sample < longest.length * 2 => {
            Plan::Refuse(no_room_for_more(&room.budget, &longest, wanted.max(room.longest)))
        }
        room => timed_sample(lacking, room.map_or(wanted, |room| wanted.min(room.longest_sample)), goal),
    }
}

/// Refuses a request whose `longest` sample held no whole step, when one of the `wanted` length does not fit.
///
/// More room would not help a process that does not train, so the limit is not the reason then.
fn no_room_for_more(budget: &Budget<'_>, longest: &Sample, wanted: Duration) -> Failure {
    let advice = affording::advice_on_duration(budget);
    if longest.length < TELLING_LENGTH || shows_training(longest) {
        return budget.refusal(wanted, &format!("No whole step was seen in less. {advice}"));
    }
    Reason::NoOptimizerSteps.with_remedy(
        format!(
            "The process ran no backward pass and no optimizer in {}, and a longer sample does not fit. {}",
            spoken(longest.length),
            budget.shortage(wanted)
        ),
        &format!(
            "Use `duration` in place of `iterations`. {advice}. If it trains in longer steps, raise the limit."
        ),
    )
}

fn steps_in_a_graph(sample: &Sample) -> bool {
    sample.graph_launches >= TELLING_GRAPH_LAUNCHES && !shows_training(sample)
}

fn shows_training(sample: &Sample) -> bool {
    sample.optimizer_calls > 0 || sample.has_backward_pass
}

/// Two calls show two steps of a job with one optimizer. Calls with no backward pass among them were
/// all of one step, so more of them cost little.
fn next_call_count(latest: &Sample) -> u32 {
    match latest {
        Sample { is_by_calls: false, .. } => 2,
        Sample { has_backward_pass: true, optimizer_calls, .. } => optimizer_calls * 2 + 1,
        Sample { optimizer_calls, .. } => optimizer_calls.max(&2) * 4,
    }
}
