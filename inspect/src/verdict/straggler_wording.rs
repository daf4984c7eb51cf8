//! Words for the ranks that slow a job down.

use gputrace_analysis::FindingKind;
use gputrace_analysis::render::{
    COLLECTOR_ADVICE, CPU_ADVICE, LOADER_ADVICE, capitalized, cpu_trouble, time,
};
use gputrace_analysis::statistics::{median, rounded};
use itertools::Itertools;

use super::rank::Rank;
use super::stragglers::{Pattern, Slow};
use super::words::{
    Statement, at, concerning, doing, finding, form, helper, names, names_with_node, whereabouts,
};
use crate::digest::activity::Activity;
use crate::report::Straggler;

const MAX_STRAGGLERS: usize = 16;
const MAX_LINES: usize = 4;

/// How much a typical rank suffers from a lack of CPU, in percent.
struct Usual {
    throttled: f64,
    waiting_for_a_core: f64,
}

fn throttled(rank: &Rank<'_>) -> f64 {
    rank.surroundings.cpu_throttling.map_or(0.0, |cpu| cpu.periods_percent)
}

/// `slow` is not empty, and has the worst first.
pub fn word(slow: &[Slow<'_>], ranks: &[Rank<'_>], step: Option<f64>) -> (Statement, Vec<Straggler>) {
    let is_slow = |rank: &&Rank<'_>| slow.iter().take(MAX_STRAGGLERS).any(|one| one.rank.id() == rank.id());
    let others = || ranks.iter().filter(|rank| !is_slow(rank));
    let usual = Usual {
        throttled: median(others().map(throttled)).unwrap_or(0.0),
        waiting_for_a_core: median(others().map(|rank| rank.cpu_wait_percent)).unwrap_or(0.0),
    };
    let (worst, all) = (&slow[0], slow.iter().map(|one| one.rank).collect_vec());
    let cost = |one: &Slow<'_>| match (step, one.pattern) {
        (Some(step), Pattern::Steady) => {
            format!("{} of each step of {}", time(one.share * step * 1e6), time(step * 1e6))
        }
        (_, Pattern::Periodic) => format!("{:.0}% of the time, at some of the steps", one.share * 100.0),
        _ => format!("{:.0}% of the time", one.share * 100.0),
    };
    let who = format!(
        "{} {} the job down",
        capitalized(&names_with_node(&all, ranks)),
        form(all.len(), "slows", "slow")
    );
    let headline = format!("{who}, by {}.", cost(worst));
    let clause = match (starved(worst.rank, &usual), worst.place) {
        (Some(_), _) => format!(": {} short of CPU", form(all.len(), "it is", "they are")),
        (None, Some(place)) if all.len() == 1 => format!(": it is {}", doing(place, 1)),
        (None, Some(place)) => format!(": {} is {}", names(&[worst.rank]), doing(place, 1)),
        (None, None) => String::new(),
    };
    let line = |one: &Slow<'_>| {
        let place = Some(whereabouts(&[one.rank])).filter(|_| one.rank.number().is_some());
        let cost = (all.len() > 1).then(|| format!("costs the others {}", cost(one)));
        let facts = [place.map(|place| format!("is {place}")), cost].into_iter().flatten().join(", and ");
        let subject = if facts.is_empty() {
            String::new()
        } else {
            format!("{} {facts}. ", capitalized(&names(&[one.rank])))
        };
        subject + &cause(one, &usual)
    };
    let details = slow.iter().take(MAX_LINES).map(line).collect_vec();

    let (kind, title) = match worst.pattern {
        Pattern::Steady => (FindingKind::Straggler, "The others wait for a slow rank"),
        Pattern::Periodic => (FindingKind::PeriodicStall, "One rank holds the others up at some steps"),
        Pattern::Stage => (FindingKind::PipelineImbalance, "One stage has more work than the others"),
    };
    let found = gputrace_analysis::Finding {
        percent: Some(rounded(worst.share * 100.0)),
        ..finding(kind, title, details.join(" "), advice(worst, &usual))
    };
    let findings = vec![concerning(found, &all, location(worst))];
    let straggler = |one: &Slow<'_>| Straggler {
        rank: one.rank.number(),
        pod: one.rank.process.pod.clone(),
        node: one.rank.process.node.clone(),
        delay_us: (one.share * one.rank.seconds * 1e6).round(),
        delay_percent: rounded(one.share * 100.0),
        delay_per_step_us: step.map(|step| (one.share * step * 1e6).round()),
        location: location(one).to_owned(),
        cause: cause(one, &usual),
    };
    let verdict = format!("{who}, by {}{clause}.", cost(worst));
    (
        Statement { verdict, headline, details, findings },
        slow.iter().take(MAX_STRAGGLERS).map(straggler).collect(),
    )
}

fn location<'a>(one: &Slow<'a>) -> &'a str {
    one.place.map_or("", |place| &place.location)
}

/// A sentence on a rank that gets less CPU than the others, and what to do.
fn starved(rank: Rank<'_>, usual: &Usual) -> Option<(String, &'static str)> {
    let is_throttled = throttled(&rank) >= 2.0 * usual.throttled;
    if let Some(cpu) = rank.surroundings.cpu_throttling.filter(|cpu| cpu.is_severe() && is_throttled) {
        return Some((cpu_trouble(&cpu), CPU_ADVICE));
    }
    (rank.cpu_wait_percent >= 10.0 + 2.0 * usual.waiting_for_a_core).then(|| {
        let sentence = format!("It waited for a free core for {:.0}% of the time.", rank.cpu_wait_percent);
        (sentence, "Check its node's load, and give its pod a larger CPU request.")
    })
}

fn cause(one: &Slow<'_>, usual: &Usual) -> String {
    let place = one.place.map(|place| {
        format!("It spends more time than the others {}{}.", place.activity.words(), at(&place.location))
    });
    let parts = [
        starved(one.rank, usual).map(|found| found.0),
        place,
        one.place.and_then(|place| helper("Its", one.rank, place)),
    ];
    let cause = parts.into_iter().flatten().join(" ");
    if cause.is_empty() {
        "It comes late to the collectives, and no one line stands out.".to_owned()
    } else {
        cause
    }
}

fn advice(one: &Slow<'_>, usual: &Usual) -> &'static str {
    match (starved(one.rank, usual), one.place.map(|place| place.activity)) {
        (Some((_, advice)), _) => advice,
        (_, Some(Activity::Loader)) => LOADER_ADVICE,
        (_, Some(Activity::GarbageCollection)) => COLLECTOR_ADVICE,
        (_, Some(Activity::Checkpoint)) => "Save in the background, or on all ranks at once.",
        _ if one.pattern == Pattern::Stage => "Move layers from this stage to the others.",
        (_, Some(_)) => "Look at that line for work that only this rank does, or for larger inputs.",
        (_, None) => {
            "Run it again with a --duration of several steps, or take a trace with kubectl gputrace run."
        }
    }
}
