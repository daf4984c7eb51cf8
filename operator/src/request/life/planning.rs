//! From the processes that a request has found to what it orders next: a sample, or the trace.

use std::collections::HashSet;
use std::time::Duration;

use gputrace_protocol::limits::{DEFAULT_DURATION, DEFAULT_GPU_DURATION};
use gputrace_protocol::plan::{self, Extent, Goal, Length, Plan, Wish};
use gputrace_protocol::{Failure, Missing, Order, Purpose, Reason, RecordOptions, Sampling, since};

use super::effect::Effect;
use super::moment::{Moment, Transition};
use super::ordering::{commit, orders, wait};
use super::stage::Stage;
use super::{ending, keeping};
use crate::request::claims::Turn;
use crate::request::plan::{Alignment, Findings, Pick, align, is_one_job};
use crate::request::status::{Setbacks, has_stored_traces, setbacks, stored_traces, warn};

/// The time beside its length that an attempt takes, at most.
const ATTEMPT_OVERHEAD: Duration = Duration::from_secs(15);

pub fn after_claim(moment: Moment<'_>, findings: Findings, turn: Turn) -> Transition {
    let pause = findings.survey_interval();
    if let Err(failure) = keeping::check_room(&moment, &findings, wish(&moment, &findings).length) {
        return ending::fail(moment, vec![Missing::new("", "", failure)]);
    }
    if let Turn::After(other) = turn {
        let awaited = Reason::WaitingForTurn.because(format!("The request {other} comes first"));
        return wait(moment, awaited, Vec::new(), pause);
    }
    if !is_worth_another_attempt(&moment, &findings) {
        return ending::finish_settled(moment);
    }
    // An agent takes no new order until it has let go of the last one's processes.
    let is_held = findings.picks.iter().any(|pick| pick.process.held_by.is_some());
    match findings.sampling {
        Some(Sampling { is_running: false, round }) if !is_held => follow_plan(moment, findings, round + 1),
        None if !is_held || moment.status.attempt == 0 => without_samples(moment, findings),
        _ => moment.rest_in(Stage::Waiting, Vec::new(), pause),
    }
}

/// Whether a new attempt can do better than the traces that the request has. It is true if it has none.
fn is_worth_another_attempt(moment: &Moment<'_>, findings: &Findings) -> bool {
    if !has_stored_traces(&moment.status) {
        return true;
    }
    let picked: HashSet<_> =
        findings.picks.iter().map(|Pick { node, process }| (node, &process.pod, process.pid)).collect();
    let has_cause = match setbacks(&moment.status, moment.spec().iterations) {
        Setbacks::MissedStart => true,
        Setbacks::DifferentSteps => is_one_job(&findings.picks, findings.same_owner),
        Setbacks::None => false,
    };
    // An agent of release 1 would forget its trace if the new attempt failed.
    has_cause
        && findings.sampling.is_some()
        && stored_traces(&moment.status)
            .all(|(entry, trace)| picked.contains(&(&entry.name, &trace.pod, trace.pid)))
}

fn wish(moment: &Moment<'_>, findings: &Findings) -> Wish {
    let spec = moment.spec();
    let default = findings
        .default_duration
        .unwrap_or_else(|| plan::default_duration(findings.picks.iter().map(|pick| &pick.process)));
    let time_left = moment.deadline().map_or(spec.timeout(), |deadline| since(moment.now, deadline));
    let longest_default = (time_left.saturating_sub(ATTEMPT_OVERHEAD) / 2).max(DEFAULT_GPU_DURATION);
    let longest_default = findings.default_duration.unwrap_or(longest_default);
    let (length, warmup) = match spec.length() {
        gputrace_api::Length::Steps(count) => (Length::Steps(count), None),
        gputrace_api::Length::Time { duration, warmup } => (
            match spec.duration {
                Some(_) => Length::Exactly(duration),
                // A short timeout that was enough for the least default must stay enough.
                None => {
                    Length::AtMost(default.min(longest_default).min(moment.facts.policy.max_duration.into()))
                }
            },
            spec.warmup.map(|_| warmup).or(findings.default_warmup),
        ),
    };
    Wish {
        length,
        warmup,
        record: spec.record,
        ignore_headroom: spec.ignore_headroom,
        is_one_job: is_one_job(&findings.picks, findings.same_owner),
        attempt: moment.status.attempt + 1,
        time_left,
    }
}

/// `round` is the number for the next order of samples.
fn follow_plan(mut moment: Moment<'_>, mut findings: Findings, round: i32) -> Transition {
    let (wish, pause) = (wish(&moment, &findings), findings.survey_interval());
    let mut processes: Vec<_> = findings.picks.iter().map(|pick| pick.process.clone()).collect();
    let plan = plan::plan(&wish, &mut processes);
    findings.picks.iter_mut().zip(processes).for_each(|(pick, process)| pick.process = process);
    let has_traces = has_stored_traces(&moment.status);
    match plan {
        Plan::Wait => moment.rest_in(Stage::Waiting, Vec::new(), pause),
        Plan::Sample { processes, extent, goal } => {
            let picks: Vec<_> = processes.into_iter().map(|index| &findings.picks[index]).collect();
            let tries = 1 + picks.iter().map(|pick| pick.process.samples.misses).max().unwrap_or(0);
            let effect = as_samples(orders(&moment, &findings, &picks, extent, tries), round, wish.record);
            // The answers are not read: the next survey shows what came of them.
            wait(moment, awaited(goal), vec![effect], pause)
        }
        Plan::Refuse(_) | Plan::Crowded(_) if has_traces => ending::finish_settled(moment),
        // Near the timeout, the refusal says more than a timeout would.
        Plan::Crowded(_) if wish.time_left > ATTEMPT_OVERHEAD => {
            let awaited =
                Reason::WaitingForTurn.because("Other traces may still take the memory that this one needs");
            wait(moment, awaited, Vec::new(), pause)
        }
        Plan::Trace { extent: Extent::Time { duration, warmup }, .. }
            if has_traces && wish.time_left < duration + warmup + ATTEMPT_OVERHEAD =>
        {
            ending::finish_settled(moment)
        }
        Plan::Trace { extent, warning } => {
            if let Some(warning) = warning {
                warn(&mut moment.status, &warning);
            }
            commit(moment, findings, extent)
        }
        // Each agent writes the refusal into its entry, as it does any other error.
        Plan::Refuse(failure) | Plan::Crowded(failure) => {
            for pick in &mut findings.picks {
                pick.process.refusal.get_or_insert_with(|| failure.clone());
            }
            commit(moment, findings, Extent::Calls { count: 1, align: 1 })
        }
    }
}

fn as_samples(
    orders: impl IntoIterator<Item = (String, Order)>,
    round: i32,
    record: RecordOptions,
) -> Effect {
    let as_sample =
        |(node, order)| (node, Order { attempt: round, purpose: Purpose::Pacing, record, ..order });
    Effect::Order(orders.into_iter().map(as_sample).collect())
}

fn awaited(goal: Goal) -> Failure {
    match goal {
        Goal::Price => {
            Reason::MeasuringCost.because("A short trace measures what a longer one would cost this job")
        }
        Goal::Rhythm => Reason::AligningSteps
            .because("The job's step is being measured, so that every rank records the same whole steps"),
        Goal::FirstStep => Reason::NoOptimizerSteps.with_remedy(
            "The request waits for an optimizer step, and has seen none yet",
            "For a process that does not train, use `duration`.",
        ),
    }
}

/// Goes on as release 1 did, because some agent is still of that release.
fn without_samples(moment: Moment<'_>, findings: Findings) -> Transition {
    let wish = wish(&moment, &findings);
    let count = match wish.length {
        Length::Steps(steps) => steps + 1,
        Length::Exactly(duration) | Length::AtMost(duration) => {
            // With no sample to price it, the longer default for a GPU would often be refused.
            let is_chosen = moment.spec().duration.is_some() || findings.default_duration.is_some();
            let duration = if is_chosen { duration } else { duration.min(DEFAULT_DURATION) };
            let warmup = wish.warmup_for(findings.picks.iter().map(|pick| &pick.process));
            return commit(moment, findings, Extent::Time { duration, warmup });
        }
    };
    let Some(pick) = findings.picks.iter().find(|pick| wish.is_one_job && !pick.process.unsure) else {
        return commit(moment, findings, Extent::Calls { count, align: 1 });
    };
    let slowest_poll = findings.picks.iter().map(|pick| pick.process.poll_interval).max().unwrap_or_default();
    let (measurement, node_time) =
        (findings.measurements.get(&pick.node).copied(), findings.clocks.to_node(&pick.node, moment.now));
    let effects = match align(measurement, slowest_poll + findings.round_trip * 2, wish.time_left, node_time)
    {
        Alignment::Go(align) => return commit(moment, findings, Extent::Calls { count, align }),
        Alignment::Wait => Vec::new(),
        Alignment::Measure { round, align } => {
            let orders = orders(&moment, &findings, &[pick], Extent::Calls { count: 1, align }, 1);
            vec![as_samples(orders, round, RecordOptions::default())]
        }
    };
    wait(moment, awaited(Goal::Rhythm), effects, findings.survey_interval())
}
