//! A bounded index of the longest CPU events, which answers what the CPU was doing at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

use super::names::{Name, Names};
use super::spans::{Sorted, Span, Spans, both, length, micros, overlaps};
use crate::digest::summary::{Activity, ActivityKind};

const MAX_CALLS: usize = 64 << 10;
const MAX_THREADS: usize = 4096;
/// A thread works if it has at least this fraction of the busiest thread's events.
const WORKER_FRACTION: u64 = 20;

#[derive(Clone, Copy)]
pub(super) struct Call {
    pub span: Span,
    name: u32,
    pub thread: u32,
}

impl Call {
    /// Its place in the host's names.
    pub fn name(&self) -> usize {
        self.name as usize
    }
}

#[derive(Default)]
pub(super) struct Calls {
    /// After `finish`, in order of their start, and a caller before what it calls.
    pub longest: Vec<Call>,
    /// Calls up to this length were dropped. Their time goes to whatever called them.
    pub floor: i64,
    /// Each thread's events other than Python's. Threads with few mostly sleep, and would explain any gap.
    events: HashMap<u32, u64>,
    /// The latest thread, and its events that are not yet in `events`.
    run: (u32, u64),
}

impl Calls {
    pub fn add(&mut self, span: Span, name: usize, thread: u32, is_work: bool) {
        if is_work {
            if self.run.0 != thread {
                self.end_run(thread);
            }
            self.run.1 += 1;
        }
        if span.1 - span.0 > self.floor {
            self.longest.push(Call { span, name: u32::try_from(name).unwrap_or(0), thread });
        }
        if self.longest.len() == MAX_CALLS {
            // The median of a sample is near enough, and keeps the calls in the order in which they came.
            let mut lengths: Vec<_> =
                self.longest.iter().step_by(31).map(|call| call.span.1 - call.span.0).collect();
            let middle = lengths.len() / 2;
            self.floor = *lengths.select_nth_unstable(middle).1;
            self.longest.retain(|call| call.span.1 - call.span.0 > self.floor);
        }
    }

    fn end_run(&mut self, next: u32) {
        let (thread, count) = std::mem::replace(&mut self.run, (next, 0));
        if count > 0 && (self.events.len() < MAX_THREADS || self.events.contains_key(&thread)) {
            *self.events.entry(thread).or_default() += count;
        }
    }

    /// Drops the threads that do not work, but for the one that takes the steps.
    pub fn finish(&mut self, main_thread: Option<u32>) {
        self.end_run(0);
        let most = self.events.values().copied().max().unwrap_or(0);
        self.events
            .retain(|&thread, &mut count| count * WORKER_FRACTION >= most || Some(thread) == main_thread);
        self.longest.retain(|call| self.events.contains_key(&call.thread));
        // A trace holds long runs that are in order, which a stable sort makes use of.
        self.longest.sort_by_key(|call| (call.span.0, Reverse(call.span.1)));
    }

    /// Gives each moment to one of the wanted calls: the data loader if it runs, or else the call that began last.
    pub fn flatten(&self, names: &Names, wanted: impl Fn(&Name) -> bool) -> Vec<(Span, usize)> {
        let is_wanted: Vec<_> = names.all.iter().map(wanted).collect();
        let is_loader: Vec<_> =
            names.all.iter().map(|name| name.kind() == ActivityKind::DataLoader).collect();
        let calls = self.longest.iter().enumerate().filter(|(_, call)| is_wanted[call.name()]);
        let mut pieces = Vec::new();
        let mut open = BinaryHeap::<(bool, usize)>::new();
        let mut now = i64::MIN;
        for next in calls.map(Some).chain([None]) {
            let until = next.map_or(i64::MAX, |(_, call)| call.span.0);
            while let Some(call) = open.peek().map(|&(_, index)| &self.longest[index]).filter(|_| now < until)
            {
                let end = call.span.1.min(until);
                if end > now {
                    pieces.push(((now, end), call.name()));
                    now = end;
                }
                if call.span.1 <= now {
                    open.pop();
                }
            }
            now = until;
            open.extend(next.map(|(index, call)| (is_loader[call.name()], index)));
        }
        pieces
    }
}

pub(super) struct Cpu<'a> {
    pub pieces: Vec<(Span, usize)>,
    pub names: &'a Names,
    /// All operators, also those too short for the index.
    pub operators: &'a Spans,
}

impl Cpu<'_> {
    /// What the CPU did in the given times, longest first.
    pub fn during<T: Sorted>(&self, times: impl Fn() -> T) -> Vec<Activity> {
        let first =
            times().next().map_or(0, |first| self.pieces.partition_point(|(span, _)| span.1 <= first.0));
        let pieces = || overlaps(self.pieces[first..].iter().copied(), times());
        let mut by_name = HashMap::<usize, i64>::default();
        for ((start, end), name) in pieces() {
            *by_name.entry(name).or_default() += end - start;
        }
        let unnamed = length(times()) - by_name.values().sum::<i64>();
        let named_operators = length(both(pieces().map(|(span, _)| span), self.operators.iter()));
        let short_operators = length(both(times(), self.operators.iter())) - named_operators;

        let named = by_name.into_iter().map(|(name, time)| {
            let name = &self.names.all[name];
            (name.kind(), name.text.as_str(), time)
        });
        let rest = [
            (ActivityKind::Operator, "", short_operators),
            (ActivityKind::Untraced, "", unnamed - short_operators),
        ];
        let mut all: Vec<_> = named.chain(rest).filter(|&(_, _, time)| time > 0).collect();
        all.sort_unstable_by_key(|&(kind, name, time)| (Reverse(time), kind, name));
        all.into_iter()
            .map(|(kind, name, time)| Activity { kind, name: name.into(), total_us: micros(time) })
            .collect()
    }
}
