//! Tells training steps from the calls of `optimizer.step()`, of which a step may have several.
//!
//! DeepSpeed and Megatron call it once for each group of parameters, Muon beside AdamW, and a GAN
//! once for each network.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::spans::{Sorted, Span, joined, overlaps};

const MAX_CALLS: usize = 64 << 10;
/// They take 8 bytes each. With more, steps are told as in a trace that has none.
const MAX_BACKWARD_NODES: usize = 512 << 10;
/// Without a backward pass, a gap may lie inside a step if the longest gap is this many times as long.
const SHORT_GAP_RATIO: i64 = 10;
/// Without a backward pass, calls that go on for a shorter time may all belong to one step. In nanoseconds.
const CONVINCING_TIME: i64 = 1_400_000_000;

#[derive(Default)]
pub(crate) struct OptimizerCalls {
    /// Each with a number that stands for its optimizer's name.
    calls: Vec<(Span, usize)>,
    /// When each node of a backward pass began.
    backward: Vec<i64>,
}

/// The call with which a step's updates begin.
#[derive(Clone, Copy)]
struct FirstCall {
    span: Span,
    /// The backward nodes since the first call before it, or since the trace began.
    backward_nodes: usize,
}

/// The training steps of a trace.
#[derive(Default)]
pub(crate) struct TrainingSteps {
    /// One call of each step, always the same one.
    pub marks: Vec<Span>,
    /// How often a typical step calls an optimizer, if the trace has enough steps to be sure.
    pub calls_per_step: Option<usize>,
}

impl OptimizerCalls {
    pub fn add_call(&mut self, span: Span, optimizer: usize) {
        if self.calls.len() < MAX_CALLS {
            self.calls.push((span, optimizer));
        }
    }

    pub fn add_backward_node(&mut self, start: i64) {
        if self.backward.len() < MAX_BACKWARD_NODES {
            self.backward.push(start);
        }
    }

    pub fn count(&self) -> usize {
        self.calls.len()
    }

    pub fn has_backward_pass(&self) -> bool {
        !self.backward.is_empty()
    }

    /// Finds the steps. `work` gives the times at which the process ran operators or kernels.
    pub fn steps<W: Sorted>(mut self, work: impl Fn() -> W) -> TrainingSteps {
        if self.backward.len() == MAX_BACKWARD_NODES {
            self.backward.clear();
        }
        self.backward.sort_unstable();
        self.calls.sort_unstable();
        self.calls.dedup();
        let mut by_optimizer = BTreeMap::<_, Vec<_>>::new();
        for &(span, optimizer) in &self.calls {
            by_optimizer.entry(optimizer).or_default().push(span);
        }
        let first_calls = |spans: Vec<Span>| {
            // An optimizer that wraps another of its name marks each call twice.
            let calls: Vec<_> = joined(spans.into_iter(), -1).collect();
            let time = calls.iter().map(|(start, end)| i128::from(end - start)).sum::<i128>();
            let firsts = if self.has_backward_pass() {
                self.after_backward(&calls)
            } else {
                after_work(&calls, work())
            };
            (firsts, time)
        };
        let best =
            by_optimizer.into_values().map(first_calls).max_by_key(|(firsts, time)| (firsts.len(), *time));
        let Some((mut firsts, _)) = best else { return TrainingSteps::default() };

        let takes_turns = takes_turns(&firsts);
        let is_sure = takes_turns || self.is_convincing(&firsts);
        if takes_turns {
            firsts = firsts.into_iter().step_by(2).collect();
        }
        let marks: Vec<_> = firsts.iter().map(|first| first.span).collect();
        TrainingSteps { calls_per_step: self.calls_per_step(&marks).filter(|_| is_sure), marks }
    }

    /// The first call, and each that follows a backward pass. One with a closure has its pass inside it.
    fn after_backward(&self, calls: &[Span]) -> Vec<FirstCall> {
        let (mut firsts, mut nodes_before) = (Vec::new(), 0);
        for &span in calls {
            let nodes = self.backward.partition_point(|&start| start < span.1);
            if nodes > nodes_before || firsts.is_empty() {
                firsts.push(FirstCall { span, backward_nodes: nodes - nodes_before });
            }
            nodes_before = nodes;
        }
        firsts
    }

    /// Whether more steps would show the same pattern.
    fn is_convincing(&self, firsts: &[FirstCall]) -> bool {
        match firsts {
            [first, _, .., last] if !self.has_backward_pass() => {
                last.span.0 - first.span.0 >= CONVINCING_TIME
            }
            // Passes of one size, or too many for two that take turns to go unnoticed.
            [.., before, last] if self.has_backward_pass() => {
                before.backward_nodes == last.backward_nodes || firsts.len() > 4
            }
            _ => false,
        }
    }

    /// The median over the steps. The trace may begin among the calls of its first step, so ties go to the larger.
    fn calls_per_step(&self, marks: &[Span]) -> Option<usize> {
        let calls_before = |mark: &Span| self.calls.partition_point(|(span, _)| span.0 < mark.0);
        let counts = marks.iter().map(calls_before).tuple_windows().map(|(from, to)| to - from);
        let counts: Vec<_> = counts.sorted().collect();
        counts.get(counts.len() / 2).copied()
    }
}

/// The first call, and each that follows work or a long gap.
fn after_work(calls: &[Span], work: impl Sorted) -> Vec<FirstCall> {
    let gaps: Vec<Span> = calls.iter().tuple_windows().map(|(before, call)| (before.1, call.0)).collect();
    let longest = gaps.iter().map(|(start, end)| end - start).max().unwrap_or(0);
    let mut ends_a_step: Vec<_> =
        gaps.iter().map(|(start, end)| end - start >= longest / SHORT_GAP_RATIO).collect();
    for (_, index) in overlaps(gaps.into_iter().zip(0..), work) {
        ends_a_step[index] = true;
    }
    let is_first = [true].into_iter().chain(ends_a_step);
    let firsts = calls.iter().zip(is_first).filter(|(_, is_first)| *is_first);
    firsts.map(|(&span, _)| FirstCall { span, backward_nodes: 0 }).collect()
}

/// Whether backward passes of two sizes alternate, as those of a GAN whose optimizers have one name.
fn takes_turns(firsts: &[FirstCall]) -> bool {
    let mut sizes: Vec<_> = firsts.iter().map(|first| first.backward_nodes).collect();
    // The trace may have begun in the middle of the first pass.
    if sizes.len() > 3 {
        sizes.remove(0);
    }
    sizes.len() >= 3 && sizes.iter().tuple_windows().all(|(one, next, third)| one != next && one == third)
}
