//! Finds where in the program the host's parts of an account were spent.

use std::cmp::Reverse;
use std::iter;

use itertools::{Either, Itertools};

use super::account::Division;
use super::frames::Frame;
use super::host::Host;
use super::names::Name;
use super::roles::Role;
use super::spans::{Coverage, Span, both, gaps, joined, length, micros, overlaps};
use crate::digest::account::{Part, Place};
use crate::read::event::Category;
use crate::text::starts_with_any;

const PLACED_PARTS: [Part; 5] =
    [Part::HostCode, Part::DataLoader, Part::Sync, Part::Allocator, Part::GarbageCollection];
/// A place must hold one part in this many of the accounted time.
const LEAST_FRACTION: i64 = 50;
const PLACES_OF_A_PART: usize = 3;

/// The largest places of each part, the largest first.
pub(super) fn places(host: &Host, division: &Division, window: Span) -> Vec<Place> {
    let least = (window.1 - window.0) / LEAST_FRACTION;
    let time = |part| division.times.get(&part).copied().unwrap_or(0);
    let mut parts = PLACED_PARTS.into_iter().filter(|&part| time(part) > least).peekable();
    if parts.peek().is_none() {
        return Vec::new();
    }
    let users_code = host.calls.flatten(&host.names, |name| name.location.is_some());
    let of_part = |part| {
        // The gap that a sync causes comes after it, but the line to change is the sync's.
        let spans = if part == Part::Sync {
            Either::Left(host.blocked())
        } else {
            Either::Right(division.spans_of(part))
        };
        let spans = both(spans, iter::once(window)).collect_vec();
        let scale = time(part) as f64 / length(spans.iter().copied()).max(1) as f64;
        let owned = overlaps(users_code.iter().copied(), spans.iter().copied())
            .map(|(span, name)| (Some(name), span));
        let outside = gaps(joined(users_code.iter().map(|piece| piece.0), 0), window);
        let by_owner =
            owned.chain(both(outside, spans.iter().copied()).map(|span| (None, span))).into_group_map();
        let sized =
            by_owner.into_iter().map(|(owner, spans)| (Reverse(length(spans.iter().copied())), owner, spans));
        let largest =
            sized.sorted().take(PLACES_OF_A_PART).filter(|(time, ..)| time.0 as f64 * scale > least as f64);
        let place = |(Reverse(time), _, spans): (Reverse<i64>, _, Vec<Span>)| Place {
            part,
            total_us: (micros(time) * scale).round(),
            ..describe(&stack(host, &spans))
        };
        largest.map(place).collect_vec()
    };
    parts.flat_map(of_part).filter(|place| place.key().is_some()).collect()
}

/// The calls that hold at least half of the spans' time, from the outermost in.
fn stack<'a>(host: &'a Host, spans: &[Span]) -> Vec<&'a Name> {
    #[derive(Clone, Copy)]
    struct Tally {
        time: i64,
        /// The sum of its calls' depths, each weighted by its time.
        depth: f64,
        counted_until: i64,
    }
    let coverage = Coverage::of(spans.iter().copied());
    let mut tallies = vec![Tally { time: 0, depth: 0.0, counted_until: i64::MIN }; host.names.all.len()];
    let (mut open_until, mut later) = (Vec::new(), spans.iter().peekable());
    for call in &host.calls.longest {
        while later.next_if(|span| span.1 <= call.span.0).is_some() {}
        if later.peek().is_none_or(|span| span.0 >= call.span.1) {
            continue;
        }
        while open_until.pop_if(|end| *end <= call.span.0).is_some() {}
        open_until.push(call.span.1);
        let tally = &mut tallies[call.name()];
        // A function that calls itself counts once.
        if call.span.1 > tally.counted_until {
            let time = coverage.within((call.span.0.max(tally.counted_until), call.span.1));
            tally.time += time;
            tally.depth += open_until.len() as f64 * time as f64;
            tally.counted_until = call.span.1;
        }
    }
    let half = (length(spans.iter().copied()) / 2).max(1);
    let holding = host.names.all.iter().zip(tallies).filter(|(_, tally)| tally.time >= half);
    let depth = |tally: &Tally| tally.depth / tally.time as f64;
    holding.sorted_by(|a, b| depth(&a.1).total_cmp(&depth(&b.1))).map(|(name, _)| name).collect()
}

fn describe(stack: &[&Name]) -> Place {
    let deepest =
        |category| stack.iter().rposition(|name| name.location.is_some() && name.category == category);
    let owner = deepest(Category::Python).or(deepest(Category::Annotation));
    let says_something =
        |name: &&&Name| !matches!(name.role, Role::ProfilerStep | Role::ServerStep | Role::DataLoader);
    let below = stack[owner.map_or(0, |owner| owner + 1)..].iter().filter(says_something);
    let below = below.map(|name| short_name(&name.text)).filter(|name| !is_plumbing(name)).collect_vec();
    Place {
        location: owner.and_then(|owner| stack[owner].location.clone()),
        calls: below.first().into_iter().chain(below.last()).dedup().map(|&name| name.to_owned()).collect(),
        ..Place::default()
    }
}

/// A function without its file or its brackets.
fn short_name(name: &str) -> &str {
    let built_in = name.strip_prefix("<built-in function ").or(name.strip_prefix("<built-in method "));
    let built_in = built_in.and_then(|rest| rest.split([' ', '>']).next());
    built_in.or(Frame::parse(name).map(|frame| frame.function)).unwrap_or(name)
}

/// Whether a function only passes a call on.
fn is_plumbing(function: &str) -> bool {
    function.starts_with(['_', '<', '(']) || starts_with_any(function, &["wrap", "decorate", "inner"])
}
