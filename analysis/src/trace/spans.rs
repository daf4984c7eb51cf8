//! Sets of time intervals, packed to a few bytes each, and arithmetic on them.

use std::{iter, mem};

use itertools::{Either, Itertools};

/// A start and an end, in nanoseconds.
pub(crate) type Span = (i64, i64);

/// Spans in order, none touching another.
pub(crate) trait Sorted: Iterator<Item = Span> {}
impl<T: Iterator<Item = Span>> Sorted for T {}

const RUN: usize = 16 << 10;
/// What a set that need not be exact may take.
const COARSE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Spans {
    recent: Vec<Span>,
    /// Each is sorted, and holds the distances from edge to edge as LEB128.
    runs: Vec<Box<[u8]>>,
    /// Gaps up to this length are closed. None keeps the set exact.
    tolerance: Option<i64>,
}

impl Spans {
    /// A set that stays small by closing its shortest gaps.
    pub fn coarse() -> Self {
        Self { tolerance: Some(0), ..Self::default() }
    }

    pub fn add(&mut self, (start, end): Span) {
        match self.recent.last_mut() {
            _ if start == end => {}
            Some(last) if (last.0..=last.1).contains(&start) => last.1 = last.1.max(end),
            _ => self.recent.push((start, end)),
        }
        if self.recent.len() == RUN {
            self.seal();
        }
    }

    /// Must come between the last `add` and `iter`.
    pub fn seal(&mut self) {
        if self.recent.is_empty() {
            return;
        }
        self.recent.sort_unstable();
        self.runs.push(pack(joined(self.recent.drain(..), self.tolerance.unwrap_or(0))));
        while let Some(tolerance) = self.tolerance
            && self.runs.iter().map(|run| run.len()).sum::<usize>() > COARSE_BYTES
        {
            let tolerance = tolerance.saturating_mul(2).max(250);
            self.runs = vec![pack(joined(self.iter(), tolerance))];
            self.tolerance = Some(tolerance);
        }
    }

    pub fn iter(&self) -> impl Sorted {
        union_of(self.runs.iter().map(|run| unpack(run)))
    }
}

fn pack(spans: impl Sorted) -> Box<[u8]> {
    let (mut bytes, mut previous) = (Vec::new(), 0_i64);
    for edge in spans.flat_map(<[i64; 2]>::from) {
        let mut distance = edge.wrapping_sub(previous).cast_unsigned();
        previous = edge;
        while distance >= 0x80 {
            bytes.push(distance.to_le_bytes()[0] | 0x80);
            distance >>= 7;
        }
        bytes.push(distance.to_le_bytes()[0]);
    }
    bytes.as_slice().into()
}

fn unpack(run: &[u8]) -> impl Sorted {
    let (mut bytes, mut edge) = (run.iter(), 0_i64);
    let mut next_edge = move || {
        let (mut distance, mut shift) = (0, 0);
        loop {
            let byte = bytes.next()?;
            distance |= u64::from(byte & 0x7f) << shift;
            shift += 7;
            if *byte < 0x80 {
                edge = edge.wrapping_add(distance.cast_signed());
                return Some(edge);
            }
        }
    };
    iter::from_fn(move || Some((next_edge()?, next_edge()?)))
}

/// Joins spans that come in order of their start.
pub(super) fn joined(spans: impl Iterator<Item = Span>, tolerance: i64) -> impl Sorted {
    spans.coalesce(move |a, b| if b.0 - a.1 <= tolerance { Ok((a.0, a.1.max(b.1))) } else { Err((a, b)) })
}

pub(super) fn union(a: impl Sorted, b: impl Sorted) -> impl Sorted {
    joined(a.merge(b), 0)
}

pub(super) fn union_of<S: Sorted>(sets: impl Iterator<Item = S>) -> impl Sorted {
    // Mostly there is one, which needs no merging.
    match sets.exactly_one() {
        Ok(only) => Either::Left(only),
        Err(sets) => Either::Right(joined(sets.kmerge(), 0)),
    }
}

pub(super) fn both(a: impl Sorted, b: impl Sorted) -> impl Sorted {
    overlaps(a.map(|span| (span, ())), b).map(|(span, ())| span)
}

/// The parts of the labelled spans that lie in `b`.
pub(super) fn overlaps<T: Copy>(
    a: impl Iterator<Item = (Span, T)>,
    b: impl Sorted,
) -> impl Iterator<Item = (Span, T)> {
    let (mut a, mut b) = (a.peekable(), b.peekable());
    iter::from_fn(move || {
        loop {
            let (&(x, label), &y) = (a.peek()?, b.peek()?);
            if x.1 < y.1 {
                a.next();
            } else {
                b.next();
            }
            let shared = (x.0.max(y.0), x.1.min(y.1));
            if shared.0 < shared.1 {
                return Some((shared, label));
            }
        }
    })
}

/// The parts of `within` that the spans leave free.
pub(super) fn gaps(spans: impl Sorted, within: Span) -> impl Sorted {
    let edges =
        iter::once((within.0, within.0)).chain(both(spans, iter::once(within))).chain([(within.1, within.1)]);
    edges.tuple_windows().map(|(a, b)| (a.1, b.0)).filter(|gap| gap.0 < gap.1)
}

pub(super) fn length(spans: impl Iterator<Item = Span>) -> i64 {
    spans.map(|(start, end)| end - start).sum()
}

/// A set of spans that answers questions in any order of time.
pub(super) struct Coverage {
    /// Each span, and the length of all before it.
    spans: Vec<(Span, i64)>,
}

impl Coverage {
    pub fn of(spans: impl Sorted) -> Self {
        let with_total =
            |total: &mut i64, span: Span| Some((span, mem::replace(total, *total + span.1 - span.0)));
        Self { spans: spans.scan(0, with_total).collect() }
    }

    /// The last span that begins at or before `time`.
    fn latest(&self, time: i64) -> Option<(Span, i64)> {
        self.spans[..self.spans.partition_point(|(span, _)| span.0 <= time)].last().copied()
    }

    pub fn contains(&self, time: i64) -> bool {
        self.latest(time).is_some_and(|(span, _)| time <= span.1)
    }

    /// The last moment up to `time` that is covered.
    pub fn last_covered(&self, time: i64) -> Option<i64> {
        self.latest(time).map(|(span, _)| span.1.min(time))
    }

    /// How much of `span` is covered.
    pub fn within(&self, span: Span) -> i64 {
        let until = |time| self.latest(time).map_or(0, |(span, before)| before + span.1.min(time) - span.0);
        until(span.1) - until(span.0)
    }
}

/// Joins spans that come in any order.
pub(super) fn in_order(spans: impl Iterator<Item = Span>) -> impl Sorted {
    joined(spans.filter(|span| span.0 < span.1).sorted_unstable(), 0)
}

/// The edges of `count` equal slices.
pub(super) fn slices((start, end): Span, count: i64) -> impl Iterator<Item = Span> {
    let edge = move |index| start + (end - start) / count * index + (end - start) % count * index / count;
    (0..count).map(move |index| (edge(index), edge(index + 1)))
}

pub(super) fn extend(hull: &mut Option<Span>, span: Span) {
    *hull = Some(hull.map_or(span, |hull| (hull.0.min(span.0), hull.1.max(span.1))));
}

pub(super) fn micros(nanos: i64) -> f64 {
    // In two parts, because an epoch time in nanoseconds does not fit a float.
    if nanos.abs() < 1 << 53 {
        nanos as f64 / 1e3
    } else {
        (nanos / 1000) as f64 + (nanos % 1000) as f64 / 1e3
    }
}
