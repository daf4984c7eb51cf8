//! Words for the places in which ranks wait.

use gputrace_analysis::render::{capitalized, counted};
use itertools::Itertools;

use super::blame::Waiters;
use super::rank::Rank;
use super::words::{at, call, form, names};
use crate::digest::activity::Activity;

/// Of culprits that differ, and of places in which ranks wait.
pub const MAX_LINES: usize = 4;

/// A sentence for each place in which ranks wait. Those that wait for a culprit come first.
pub fn wait_lines(waits: &[Waiters<'_>], culprits: &[Rank<'_>], all: usize) -> Vec<String> {
    let blamed = culprits.iter().map(|rank| rank.id()).collect::<std::collections::HashSet<_>>();
    let awaits_culprit =
        |waiters: &Waiters<'_>| waiters.awaited.iter().any(|rank| blamed.contains(&rank.id()));
    let line = |waiters: &Waiters<'_>| {
        let (count, (place, line)) = (waiters.ranks.len(), place_of(&waiters.ranks));
        let who = if count + culprits.len() == all && count > 1 && !culprits.is_empty() {
            format!("the other {count} ranks")
        } else {
            names(&waiters.ranks)
        };
        let wait = form(count, "waits", "wait");
        if awaits_culprit(waiters) && waiters.awaited.len() == culprits.len() {
            return format!(
                "{} not joined {place}, in which {who} {wait},{line}.",
                form(culprits.len(), "It has", "They have")
            )
            .replace(",.", ".");
        }
        let awaited = if waiters.awaited.is_empty() {
            String::new()
        } else {
            format!(" for {}", names(&waiters.awaited))
        };
        format!("{} {wait}{awaited} in {place}{line}.", capitalized(&who))
    };
    let mut lines = waits
        .iter()
        .sorted_by_key(|waiters| !awaits_culprit(waiters))
        .take(MAX_LINES)
        .map(line)
        .collect_vec();
    if waits.len() > MAX_LINES {
        lines.push(format!("Other ranks wait in {} more.", counted(waits.len() - MAX_LINES, "place")));
    }
    lines
}

/// The call in which these ranks wait, and ` at` the line that most of them are at.
pub fn place_of(ranks: &[Rank<'_>]) -> (String, String) {
    let usual = ranks[0].usual();
    let name = match ranks[0].pending() {
        // Ranks at one line each have a peer of their own.
        Some(pending) if pending.kind.is_point_to_point && ranks.len() > 1 => {
            "a send or a receive".to_owned()
        }
        Some(pending) => call(pending),
        None if usual.activity == Activity::Backward => "the backward pass".to_owned(),
        None if usual.activity == Activity::Device => "a wait for the GPU".to_owned(),
        None => usual.call.clone(),
    };
    (name, commonest(ranks.iter().map(|rank| rank.usual().location.as_str())).map(at).unwrap_or_default())
}

/// As [`place_of`], but with the line that issued the call. On a GPU, the host waits at a later one.
pub fn origin_of(ranks: &[Rank<'_>]) -> (String, String) {
    let (name, waiting_line) = place_of(ranks);
    match commonest(ranks.iter().filter_map(|rank| rank.issuing_line())) {
        Some(line) => (name, at(line)),
        None if ranks[0].runs_ahead() && !waiting_line.is_empty() => {
            (name, format!(", with Python waiting{waiting_line}"))
        }
        None => (name, waiting_line),
    }
}

fn commonest<'a>(lines: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    lines.counts().into_iter().max_by_key(|&(line, count)| (count, line)).map(|(line, _)| line)
}
