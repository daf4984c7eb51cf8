//! Ranks, places and times in words.

use gputrace_analysis::render::{capitalized, time};
use gputrace_analysis::{Finding, FindingKind};
use itertools::Itertools;

use super::rank::{Pending, Rank};
use crate::digest::activity::Activity;
use crate::digest::places::Place;
use crate::rank_set::RankSet;

/// What one check has to say.
#[derive(Default)]
pub struct Statement {
    pub verdict: String,
    pub headline: String,
    pub details: Vec<String>,
    pub findings: Vec<Finding>,
}

/// As `rank 17`, `ranks 0-3, 7` or `pid 12 in server-0`.
pub fn names(ranks: &[Rank<'_>]) -> String {
    match (ranks.iter().map(|rank| rank.number()).collect::<Option<Vec<_>>>(), ranks) {
        (Some(numbers), _) => numbered(&numbers),
        (None, [rank]) if rank.process.pod.is_empty() => format!("pid {}", rank.process.pid),
        (None, [rank]) => format!("pid {} in {}", rank.process.pid, rank.process.pod),
        (None, _) => format!("{} processes", ranks.len()),
    }
}

/// As `ranks 8-15, which are all those on gpu-1,` if they are that, in a job on several nodes.
pub fn names_with_node(some: &[Rank<'_>], all: &[Rank<'_>]) -> String {
    let node = some.iter().map(|rank| &rank.digest().process.node).all_equal_value().ok();
    let is_whole = |node: &&String| {
        (2..all.len()).contains(&some.len())
            && all.iter().filter(|rank| rank.process.node == **node).count() == some.len()
    };
    match node.filter(is_whole) {
        Some(node) => format!("{}, which are all those on {node},", names(some)),
        None => names(some),
    }
}

pub fn numbered(numbers: &[i32]) -> String {
    let noun = if numbers.iter().all_equal() { "rank" } else { "ranks" };
    format!("{noun} {}", numbers.iter().copied().collect::<RankSet>())
}

/// As `Rank 17, in llama-2 on gpu-07,`. It leaves out what the ranks do not share.
pub fn subject_with_place(ranks: &[Rank<'_>]) -> String {
    let name = capitalized(&names(ranks));
    let place = whereabouts(ranks);
    if place.is_empty() || ranks[0].number().is_none() { name } else { format!("{name}, {place},") }
}

/// As `in llama-2 on gpu-07`.
pub fn whereabouts(ranks: &[Rank<'_>]) -> String {
    let shared = |word: &str, field: fn(&Rank<'_>) -> String| {
        ranks
            .iter()
            .map(field)
            .all_equal_value()
            .ok()
            .filter(|name| !name.is_empty())
            .map(|name| format!("{word} {name}"))
    };
    [shared("in", |rank| rank.process.pod.clone()), shared("on", |rank| rank.process.node.clone())]
        .into_iter()
        .flatten()
        .join(" ")
}

/// One of two forms, by the number of its subject.
pub fn form<'a>(count: usize, singular: &'a str, plural: &'a str) -> &'a str {
    if count == 1 { singular } else { plural }
}

/// As ` at train.py:120 in main`, or nothing.
pub fn at(location: &str) -> String {
    if location.is_empty() { String::new() } else { format!(" at {location}") }
}

/// As `reading a file at data.py:41 in read_shard`, for this many ranks.
pub fn doing(place: &Place, count: usize) -> String {
    let words = if count == 1 {
        place.activity.words().to_owned()
    } else {
        place.activity.words().replace(" its ", " their ")
    };
    if place.activity == Activity::Exiting {
        return format!("{words}, perhaps after an exception, and cannot exit{}", at(&place.location));
    }
    words + &at(&place.location)
}

/// A sentence on the child or thread that a rank may be waiting for there. `whose` is as `Its`.
pub fn helper(whose: &str, rank: Rank<'_>, place: &Place) -> Option<String> {
    let helper = rank.helper.as_ref().filter(|_| place.activity.may_wait_for_helper())?;
    Some(format!("{whose} {} is {}{}.", helper.name, helper.activity.words(), at(&helper.location)))
}

/// As `all_reduce #8812`, with its group unless that is the default one.
pub fn call(Pending { call, kind, group }: Pending<'_>) -> String {
    let group = match group.description.as_str() {
        _ if group.is_default() => String::new(),
        "" | "undefined" => format!(" of group {}", group.name),
        description => format!(" of group {description}"),
    };
    format!("{} #{}{group}", kind.operation, call.number)
}

/// As `4.2 s` or `5m12s`.
pub fn duration(seconds: f64) -> String {
    let (minutes, rest) = ((seconds.round() / 60.0).floor(), seconds.round() % 60.0);
    match seconds {
        ..1.0 => time(seconds * 1e6),
        ..10.0 => format!("{seconds:.1} s"),
        ..59.5 => format!("{seconds:.0} s"),
        ..3599.5 => format!("{minutes}m{rest:02}s"),
        _ => format!("{}h{:02}m", (minutes / 60.0).floor(), minutes % 60.0),
    }
}

pub fn finding(kind: FindingKind, title: &str, evidence: String, next_step: &str) -> Finding {
    Finding { kind, title: title.to_owned(), evidence, next_step: next_step.to_owned(), ..Finding::default() }
}

/// Notes which ranks a finding concerns, and the line.
pub fn concerning(finding: Finding, ranks: &[Rank<'_>], location: &str) -> Finding {
    let names = ranks.iter().map(|&rank| names(&[rank])).collect_vec();
    let location = Some(location.to_owned()).filter(|location| !location.is_empty());
    Finding { location, ..finding }.about(names.iter().map(String::as_str))
}
