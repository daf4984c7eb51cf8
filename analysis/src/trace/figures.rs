//! Turns what was collected from a trace into its digest.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::{iter, mem};

use itertools::{Either, Itertools};

use super::calls::Cpu;
use super::collectives::Collectives;
use super::names::{MAX_NAME, Role, shortened};
use super::spans::{Sorted, Span, both, gaps, length, micros, overlaps, union};
use super::steps::OptimizerCalls;
use super::{Collector, CopyTotal};
use crate::digest::{Activity, ActivityKind, Copies, Digest, Gap, Signals, Steps, Summary, Timeline, Window};
use crate::read::Header;

const LISTED_GAPS: usize = 5;
const NAMED_ACTIVITIES: usize = 12;
const TIMELINE_SLICES: i64 = 160;
/// Dispatching an operator from Python and launching its kernel takes tens of microseconds.
const SHORT_GAP: i64 = 200_000;

impl Collector {
    pub(super) fn finish(mut self, header: &Header) -> Digest {
        let on_gpu = [&mut self.compute, &mut self.communication, &mut self.transfers];
        for spans in
            on_gpu.into_iter().chain([&mut self.operators, &mut self.loader, &mut self.syncs, &mut self.gloo])
        {
            spans.seal();
        }
        let stated = header.window.and_then(|(start, length)| Some((start?, start? + length)));
        let extent = self.extent.or(stated).unwrap_or_default();
        let window =
            stated.filter(|stated| stated.0.max(extent.0) < stated.1.min(extent.1)).unwrap_or(extent);
        // An event that never finished can claim to end long after the profiler did.
        let active = (extent.0.max(window.0), extent.1.min(window.1));
        let base = header.base_for(window.0);
        let on_clock =
            |(start, end): Span| Window { start_us: micros(base + start), duration_us: micros(end - start) };

        let groups = mem::replace(&mut self.collectives, Collectives::new(0)).finish(base);
        let optimizers = mem::take(&mut self.optimizers);
        let pieces = mem::take(&mut self.calls).flatten(&self.names);
        let cpu = Cpu { pieces, names: &self.names, operators: &self.operators };
        let (top_kernels, kernel_names) = self.kernels.top(self.limits.names, |_| true);
        let (top_operators, operator_names) =
            self.names.top(self.limits.names, |name| name.kind() == ActivityKind::Operator);
        let label = |text: &Option<String>| {
            text.as_ref().map(|text| shortened(text, MAX_NAME)).filter(|text| !text.is_empty())
        };
        let summary = Summary {
            kernel_count: self.kernel_count,
            event_count: header.events,
            gpu_event_count: header.gpu_events,
            repairs: header.repairs,
            device: label(&header.device),
            window: on_clock(window),
            steps: self.steps(optimizers),
            top_kernels,
            top_operators,
            kernel_names,
            operator_names,
            copies: self.copies.iter().map(|(direction, total)| copies(direction, total)).collect(),
            idle_gaps: self.longest_gaps(&cpu, window.0),
            timeline: self.timeline(active, on_clock(active)),
            ..self.shares()
        };
        Digest {
            rank: header.rank,
            world_size: header.world_size,
            host: label(&header.host),
            summary,
            signals: self.signals(active),
            activities: self.activities(&cpu, active),
            groups,
        }
    }

    fn busy(&self) -> impl Sorted {
        union(self.compute.iter(), union(self.communication.iter(), self.transfers.iter()))
    }

    fn idle(&self) -> impl Sorted {
        gaps(self.busy(), self.gpu_extent.unwrap_or_default())
    }

    /// Compute on the GPU; in a trace with no GPU events, operators outside the data loader.
    fn work(&self, within: Span) -> impl Sorted {
        if self.gpu_extent.is_some() {
            Either::Left(both(self.compute.iter(), iter::once(within)))
        } else {
            Either::Right(both(self.operators.iter(), gaps(self.loader.iter(), within)))
        }
    }

    fn exposed_communication(&self, within: Span) -> impl Sorted {
        both(union(self.communication.iter(), self.gloo.iter()), gaps(self.work(within), within))
    }

    fn loader_stalls(&self, within: Span) -> impl Sorted {
        both(self.loader.iter(), gaps(union(self.busy(), self.gloo.iter()), within))
    }

    fn shares(&self) -> Summary {
        let Some((start, end)) = self.gpu_extent else { return Summary::default() };
        let (span, communication) = (end - start, length(self.communication.iter()));
        Summary {
            span_us: Some(micros(span)),
            idle_percent: percent(length(self.idle()), span),
            compute_percent: percent(length(self.compute.iter()), span),
            communication_percent: percent(communication, span),
            overlap_percent: percent(
                length(both(self.communication.iter(), self.compute.iter())),
                communication,
            ),
            ..Summary::default()
        }
    }

    fn steps(&self, optimizers: OptimizerCalls) -> Option<Steps> {
        // Older traces have each step under two categories.
        let names = self.names.all.iter().enumerate().filter(|(_, name)| name.role == Role::ProfilerStep);
        let chosen = names.max_by_key(|(_, name)| name.time).map(|(place, _)| place);
        let marks = self.profiler_steps.iter().filter(|mark| Some(mark.1) == chosen).map(|mark| mark.0);
        let mut source = "ProfilerStep";
        let mut lengths: Vec<_> = marks.sorted().dedup().map(|(start, end)| end - start).collect();
        if lengths.is_empty() {
            source = "Optimizer.step";
            let marks = optimizers.steps(|| union(self.operators.iter(), self.compute.iter())).marks;
            lengths = marks.iter().tuple_windows().map(|(a, b)| b.0 - a.0).collect();
        }
        lengths.sort_unstable();
        let count = lengths.len();
        Some(Steps {
            source: source.into(),
            count,
            min_us: micros(*lengths.first()?),
            max_us: micros(*lengths.last()?),
            median_us: micros(lengths[(count - 1) / 2].midpoint(lengths[count / 2])),
            mean_us: (lengths.iter().map(|&length| length as f64).sum::<f64>() / count as f64).round() / 1e3,
        })
    }

    fn longest_gaps(&self, cpu: &Cpu<'_>, origin: i64) -> Vec<Gap> {
        let longest =
            self.idle().k_smallest_by_key(LISTED_GAPS, |&(start, end)| (Reverse(end - start), start));
        let explain = |gap: Span| Gap {
            at_us: micros(gap.0 - origin),
            duration_us: micros(gap.1 - gap.0),
            cpu: cpu.during(|| iter::once(gap)).into_iter().next().unwrap_or_default(),
        };
        longest.map(explain).collect()
    }

    fn timeline(&self, within: Span, window: Window) -> Timeline {
        Timeline {
            window,
            percents: [
                length(self.work(within)),
                length(self.exposed_communication(within)),
                length(self.loader_stalls(within)),
            ]
            .map(|time| percent(time, within.1 - within.0).unwrap_or(0.0)),
            compute: slices(self.work(within), within),
            communication: slices(self.exposed_communication(within), within),
            data_loading: slices(self.loader_stalls(within), within),
        }
    }

    fn signals(&self, within: Span) -> Signals {
        let with_role = |role| self.names.all.iter().filter(move |name| name.role == role);
        let short_gaps = || self.idle().filter(|(start, end)| end - start < SHORT_GAP);
        // Within the GPU's span, since the profiler itself syncs when it stops.
        let syncs = || both(self.syncs.iter(), self.gpu_extent.into_iter());
        let gap_starts = self.idle().map(|(start, end)| ((start - 1, start), end - start));
        let sync_time = length(syncs());
        let item = with_role(Role::Item).find(|item| item.time >= sync_time / 2);
        let blocker = item.or_else(|| with_role(Role::Sync).max_by_key(|name| name.time));
        Signals {
            compute_us: micros(length(self.work(within))),
            exposed_communication_us: micros(length(self.exposed_communication(within))),
            data_loader_us: micros(length(self.loader_stalls(within))),
            batches: self.loader.iter().count() as u64,
            syncs: syncs().count() as u64,
            sync_us: micros(sync_time),
            idle_after_sync_us: micros(overlaps(gap_starts, syncs()).map(|(_, gap)| gap).sum()),
            sync_name: blocker.filter(|_| sync_time > 0).map(|name| name.text.clone()).unwrap_or_default(),
            launches: with_role(Role::Launch).map(|name| name.count).sum(),
            short_gaps: short_gaps().count() as u64,
            short_gap_us: micros(length(short_gaps())),
            pageable: copies("HtoD", &self.pageable),
        }
    }

    fn activities(&self, cpu: &Cpu<'_>, within: Span) -> Vec<Activity> {
        // Gloo runs beside the program, so a rank waits in it only while it runs no operator.
        let waiting = || both(self.gloo.iter(), gaps(self.operators.iter(), within));
        let mut all = cpu.during(|| gaps(union(self.busy(), waiting()), within));
        let mut unnamed = BTreeMap::from([
            (ActivityKind::GpuCompute, micros(length(self.compute.iter()))),
            (
                ActivityKind::GpuCopy,
                micros(length(both(self.transfers.iter(), gaps(self.compute.iter(), within)))),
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

fn slices(spans: impl Sorted, (start, end): Span) -> String {
    let edge = |index: i64| {
        start
            + (end - start) / TIMELINE_SLICES * index
            + (end - start) % TIMELINE_SLICES * index / TIMELINE_SLICES
    };
    let slices = || (0..TIMELINE_SLICES).map(|index| (edge(index), edge(index + 1)));
    let mut covered = vec![0; slices().count()];
    for ((start, end), index) in overlaps(slices().zip(0..), spans) {
        covered[index] += end - start;
    }
    let ninths = |(time, (start, end)): (i64, Span)| (time * 9 + (end - start) / 2) / (end - start).max(1);
    covered.into_iter().zip(slices()).map(ninths).join("")
}
