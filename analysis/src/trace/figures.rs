//! The figures of a whole trace, over all of its GPUs together.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::iter;

use itertools::{Either, Itertools};

use super::calls::Cpu;
use super::device::{CopyTotal, Device};
use super::host::Host;
use super::roles::Role;
use super::spans::{Sorted, Span, both, gaps, length, micros, overlaps, slices, union};
use crate::digest::summary::{Activity, ActivityKind, Copies, Gap, Signals, Summary, Timeline, Window};

const LISTED_GAPS: usize = 5;
const NAMED_ACTIVITIES: usize = 12;
const TIMELINE_SLICES: i64 = 160;
/// Dispatching an operator from Python and launching its kernel takes tens of microseconds.
const SHORT_GAP: i64 = 200_000;

pub(super) struct Figures<'a> {
    pub device: &'a Device,
    pub host: &'a Host,
}

impl Figures<'_> {
    fn compute(&self) -> impl Sorted {
        self.device.on_any_gpu(|gpu| &gpu.compute)
    }

    fn communication(&self) -> impl Sorted {
        self.device.on_any_gpu(|gpu| &gpu.communication)
    }

    fn idle(&self) -> impl Sorted {
        gaps(self.device.busy(), self.device.extent.unwrap_or_default())
    }

    /// Compute on the GPU; in a trace with no GPU events, operators outside the data loader.
    fn work(&self, within: Span) -> impl Sorted {
        if self.device.extent.is_some() {
            Either::Left(both(self.compute(), iter::once(within)))
        } else {
            Either::Right(both(self.host.operators.iter(), gaps(self.host.spans(Role::DataLoader), within)))
        }
    }

    fn exposed_communication(&self, within: Span) -> impl Sorted {
        both(union(self.communication(), self.host.spans(Role::Gloo)), gaps(self.work(within), within))
    }

    fn loader_stalls(&self, within: Span) -> impl Sorted {
        both(
            self.host.spans(Role::DataLoader),
            gaps(union(self.device.busy(), self.host.spans(Role::Gloo)), within),
        )
    }

    pub fn shares(&self) -> Summary {
        let Some((start, end)) = self.device.extent else { return Summary::default() };
        let (span, communication) = (end - start, length(self.communication()));
        Summary {
            span_us: Some(micros(span)),
            idle_percent: percent(length(self.idle()), span),
            compute_percent: percent(length(self.compute()), span),
            communication_percent: percent(communication, span),
            overlap_percent: percent(length(both(self.communication(), self.compute())), communication),
            copies: self.device.copies.iter().map(|(direction, total)| copies(direction, total)).collect(),
            ..Summary::default()
        }
    }

    pub fn longest_gaps(&self, cpu: &Cpu<'_>, origin: i64) -> Vec<Gap> {
        let longest =
            self.idle().k_smallest_by_key(LISTED_GAPS, |&(start, end)| (Reverse(end - start), start));
        let explain = |gap: Span| Gap {
            at_us: micros(gap.0 - origin),
            duration_us: micros(gap.1 - gap.0),
            cpu: cpu.during(|| iter::once(gap)).into_iter().next().unwrap_or_default(),
        };
        longest.map(explain).collect()
    }

    pub fn timeline(&self, within: Span, window: Window) -> Timeline {
        Timeline {
            window,
            percents: [
                length(self.work(within)),
                length(self.exposed_communication(within)),
                length(self.loader_stalls(within)),
            ]
            .map(|time| percent(time, within.1 - within.0).unwrap_or(0.0)),
            compute: digits(self.work(within), within),
            communication: digits(self.exposed_communication(within), within),
            data_loading: digits(self.loader_stalls(within), within),
        }
    }

    pub fn signals(&self, within: Span) -> Signals {
        let with_role = |role| self.host.names.with_role(role);
        let short_gaps = || self.idle().filter(|(start, end)| end - start < SHORT_GAP);
        // Within the GPU's span, since the profiler itself syncs when it stops.
        let syncs = || both(self.host.syncs(), self.device.extent.into_iter());
        let gap_starts = self.idle().map(|(start, end)| ((start - 1, start), end - start));
        let sync_time = length(syncs());
        let item = with_role(Role::Item).find(|item| item.time >= sync_time / 2);
        let blocker = item.or_else(|| with_role(Role::Sync).max_by_key(|name| name.time));
        Signals {
            compute_us: micros(length(self.work(within))),
            exposed_communication_us: micros(length(self.exposed_communication(within))),
            data_loader_us: micros(length(self.loader_stalls(within))),
            batches: self.host.spans(Role::DataLoader).count() as u64,
            syncs: syncs().count() as u64,
            sync_us: micros(sync_time),
            idle_after_sync_us: micros(overlaps(gap_starts, syncs()).map(|(_, gap)| gap).sum()),
            sync_name: blocker.filter(|_| sync_time > 0).map(|name| name.text.clone()).unwrap_or_default(),
            launches: with_role(Role::Launch).map(|name| name.count).sum(),
            short_gaps: short_gaps().count() as u64,
            short_gap_us: micros(length(short_gaps())),
            pageable: copies("HtoD", &self.device.pageable),
        }
    }

    pub fn activities(&self, cpu: &Cpu<'_>, within: Span) -> Vec<Activity> {
        // Gloo runs beside the program, so a rank waits in it only while it runs no operator.
        let waiting = || both(self.host.spans(Role::Gloo), gaps(self.host.operators.iter(), within));
        let mut all = cpu.during(|| gaps(union(self.device.busy(), waiting()), within));
        let mut unnamed = BTreeMap::from([
            (ActivityKind::GpuCompute, micros(length(self.compute()))),
            (
                ActivityKind::GpuCopy,
                micros(length(both(
                    self.device.on_any_gpu(|gpu| &gpu.transfers),
                    gaps(self.compute(), within),
                ))),
            ),
        ]);
        let mut kept = Vec::new();
        for activity in all.drain(..) {
            if kept.len() < NAMED_ACTIVITIES && !activity.name.is_empty() {
                kept.push(activity);
            } else {
                *unnamed.entry(activity.kind).or_default() += activity.total_us;
            }
        }
        let unnamed = unnamed.into_iter().filter(|&(_, time)| time > 0.0);
        kept.extend(unnamed.map(|(kind, time)| Activity {
            kind,
            name: String::new(),
            total_us: time.round(),
        }));
        kept.sort_by(|a, b| b.total_us.total_cmp(&a.total_us));
        kept
    }
}

fn copies(direction: &str, total: &CopyTotal) -> Copies {
    Copies {
        direction: direction.into(),
        count: total.count,
        bytes: total.bytes,
        total_us: micros(total.time),
    }
}

/// To two decimals, exactly, with a tie going to the even digit.
fn percent(part: i64, whole: i64) -> Option<f64> {
    let (scaled, whole) = (i128::from(part) * 10_000, i128::from(whole));
    let (quotient, rest) = (scaled.checked_div(whole)?, scaled % whole);
    Some((quotient + i128::from(2 * rest + quotient % 2 > whole)) as f64 / 100.0)
}

/// For each slice, the ninths of it that the spans cover.
fn digits(spans: impl Sorted, within: Span) -> String {
    let slices = || slices(within, TIMELINE_SLICES);
    let mut covered = vec![0; slices().count()];
    for ((start, end), index) in overlaps(slices().zip(0..), spans) {
        covered[index] += end - start;
    }
    let ninths = |(time, (start, end)): (i64, Span)| (time * 9 + (end - start) / 2) / (end - start).max(1);
    covered.into_iter().zip(slices()).map(ninths).join("")
}
