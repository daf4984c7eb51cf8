//! Finds a trace's whole steps, as the GPU took them.

use itertools::Itertools;

use super::device::Device;
use super::host::Host;
use super::launches::Launches;
use super::optimizers::OptimizerCalls;
use super::repetition;
use super::roles::Role;
use super::spans::{Span, joined, micros, union};
use crate::digest::summary::Steps;
use crate::statistics::{deviation, typical_deviation};

const MAX_EDGES: usize = 64;

#[derive(Default)]
pub(super) struct WholeSteps {
    source: &'static str,
    spans: Vec<Span>,
}

impl WholeSteps {
    pub fn find(
        host: &Host,
        device: &Device,
        launches: &Launches,
        optimizers: OptimizerCalls,
        active: Span,
    ) -> Self {
        let between = |starts: Vec<i64>| starts.into_iter().tuple_windows().collect_vec();
        let has_optimizer = optimizers.count() > 0;
        let (mut source, mut spans) = ("ProfilerStep", profiler_steps(host));
        // A server that runs under `torch.profiler` may be one long ProfilerStep.
        let served = server_steps(host);
        if served.len() > spans.len() {
            (source, spans) = ("Server", served);
        }
        if spans.is_empty() {
            let work = || union(host.operators.iter(), device.on_any_gpu(|gpu| &gpu.compute));
            let starts = optimizers.steps(work).marks.iter().map(|mark| mark.0).collect();
            (source, spans) = ("Optimizer.step", between(starts));
        }
        spans.retain(|span| !launches.is_past_the_end(span.1));
        // The CPU may run steps ahead of the GPU, so its marks time only the queueing.
        for span in &mut spans {
            *span = (launches.on_gpu(span.0), launches.on_gpu(span.1));
        }
        if spans.is_empty() && !has_optimizer {
            (source, spans) = ("Repetition", between(repetition::starts(host, launches, active)));
        }
        spans.retain(|span| span.0 < span.1);
        Self { source, spans }
    }

    pub fn figures(&self) -> Option<Steps> {
        let lengths = self.spans.iter().map(|(start, end)| end - start).sorted_unstable().collect_vec();
        let (count, in_micros) = (lengths.len(), lengths.iter().map(|&length| micros(length)).collect_vec());
        Some(Steps {
            source: self.source.into(),
            count,
            min_us: *in_micros.first()?,
            max_us: *in_micros.last()?,
            median_us: micros(lengths[(count - 1) / 2].midpoint(lengths[count / 2])),
            mean_us: (lengths.iter().map(|&length| length as f64).sum::<f64>() / count as f64).round() / 1e3,
            long_count: in_micros.iter().filter(|&&length| length > 1.25 * in_micros[count / 2]).count(),
            deviation_us: deviation(&in_micros),
            typical_deviation_us: typical_deviation(&in_micros),
        })
    }

    pub fn longest(&self) -> Option<i64> {
        self.spans.iter().map(|(start, end)| end - start).max()
    }

    /// The time to account for: the whole steps, unless something longer than a step lies outside them.
    pub fn window(&self, active: Span) -> Span {
        let (Some(first), Some(last)) = (self.spans.first(), self.spans.last()) else { return active };
        let longest = self.longest().unwrap_or(0);
        let outside = (first.0 - active.0).max(active.1 - last.1);
        let whole = (first.0.max(active.0), last.1.min(active.1));
        let is_chosen = self.source == "ProfilerStep";
        if whole.0 < whole.1 && (is_chosen || outside <= longest + longest / 2) { whole } else { active }
    }

    /// Where steps begin, and where the last ends.
    pub fn edges(&self) -> impl Iterator<Item = i64> {
        let starts = self.spans.iter().step_by(self.spans.len().div_ceil(MAX_EDGES).max(1));
        starts.map(|span| span.0).chain(self.spans.last().map(|span| span.1))
    }
}

fn profiler_steps(host: &Host) -> Vec<Span> {
    // Older traces have each step under two categories.
    let names = host.names.all.iter().enumerate().filter(|(_, name)| name.role == Role::ProfilerStep);
    let chosen = names.max_by_key(|(_, name)| name.time).map(|(place, _)| place);
    let marks = host.marks.iter().filter(|mark| Some(mark.1) == chosen).map(|mark| mark.0);
    let mut marks = marks.sorted().dedup().collect_vec();
    // A profiler that stops just after `step()` has begun one more.
    if let [.., before, last] = marks[..]
        && last.1 - last.0 < (before.1 - before.0) / 20
        && !host.operators.iter().any(|span| span.0 >= last.0)
    {
        marks.pop();
    }
    marks
}

/// A server marks only its model's run, so a step lasts until the next mark.
fn server_steps(host: &Host) -> Vec<Span> {
    let marks = host.marks.iter().filter(|mark| host.names.all[mark.1].role == Role::ServerStep);
    // One mark may lie inside another, and two that follow each other may overlap by a rounding.
    let marks = joined(marks.map(|mark| mark.0).sorted(), -2000).collect_vec();
    marks.iter().map(|mark| mark.0).chain(marks.last().map(|mark| mark.1)).tuple_windows().collect()
}
