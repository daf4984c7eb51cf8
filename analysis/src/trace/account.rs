//! Gives each moment of a GPU's time to one part.
//!
//! Parts claim time in a fixed order, and each gets only what those before it left. So they add up.

use std::collections::BTreeMap;
use std::iter::{self, Peekable};

use super::device::{Device, Gpu};
use super::host::Host;
use super::roles::Role;
use super::spans::{Sorted, Span, Spans, both, gaps, overlaps, union};
use crate::digest::account::Part;

/// The host needs up to about this long between two launches. In a longer gap it did something else.
const SHORT_GAP: i64 = 1_000_000;
/// A sync returns at once when the GPU is idle. One that goes on for this long waits for work that is not recorded.
const UNEXPLAINED_SYNC: i64 = 5_000_000;
/// A copy may first have to stage pageable memory.
const UNEXPLAINED_COPY: i64 = 50_000_000;

struct Claim<'a> {
    part: Part,
    spans: Peekable<Box<dyn Iterator<Item = Span> + 'a>>,
}

fn claim<'a>(part: Part, spans: impl Sorted + 'a) -> Claim<'a> {
    Claim { part, spans: (Box::new(spans) as Box<dyn Iterator<Item = Span>>).peekable() }
}

/// What the sweep over one GPU found.
#[derive(Default)]
pub(super) struct Division {
    /// Within the accounted window.
    pub times: BTreeMap<Part, i64>,
    /// When the parts took place whose place in the program, or in time, is wanted.
    pub spans: BTreeMap<Part, Spans>,
}

impl Division {
    pub fn spans_of(&self, part: Part) -> impl Sorted {
        self.spans.get(&part).into_iter().flat_map(Spans::iter)
    }
}

pub(super) struct Accountant<'a> {
    pub device: &'a Device,
    pub host: &'a Host,
    pub gloo_waits: &'a Spans,
    /// Where lost kernels would have run.
    pub unrecorded: &'a [Span],
    /// From the first event to the last.
    pub active: Span,
    /// The part of that which is accounted for.
    pub window: Span,
}

impl Accountant<'_> {
    pub fn of_gpu(&self, gpu: &Gpu) -> Division {
        let host = self.host;
        let idle = || gaps(gpu.busy(), self.active);
        let short_gaps = || idle().filter(|(start, end)| end - start < SHORT_GAP);
        let after_sync = overlaps(short_gaps().map(|gap| ((gap.0 - 1, gap.0), gap)), host.blocked());
        let stuck =
            |role, least| both(idle(), host.spans(role)).filter(move |(start, end)| end - start >= least);
        let stuck_syncs =
            union(stuck(Role::Sync, UNEXPLAINED_SYNC), stuck(Role::QueuedCopy, UNEXPLAINED_COPY));
        let has_launches =
            [Role::Launch, Role::GraphLaunch].iter().any(|&role| host.names.with_role(role).count() > 0);
        let other_gpus = self.device.busy().take_while(|_| self.device.gpus.len() > 1);
        let claims = [
            claim(Part::Compute, gpu.compute.iter()),
            claim(Part::Communication, gpu.communication.iter()),
            claim(Part::Copies, gpu.transfers.iter()),
            claim(Part::OtherGpus, other_gpus),
            claim(Part::Unrecorded, self.unrecorded.iter().copied()),
            claim(Part::Profiler, host.spans(Role::Profiler)),
            claim(Part::WarmUp, host.warming_up()),
            claim(Part::DataLoader, host.spans(Role::DataLoader)),
            claim(Part::GarbageCollection, host.spans(Role::GarbageCollection)),
            claim(Part::Communication, self.gloo_waits.iter()),
            claim(Part::Allocator, host.spans(Role::Allocator)),
            claim(Part::Unrecorded, stuck_syncs),
            claim(Part::Sync, union(after_sync.map(|(_, gap)| gap), host.blocked())),
            claim(Part::Launching, union(host.spans(Role::Launch), host.spans(Role::GraphLaunch))),
            claim(if has_launches { Part::Launching } else { Part::Unexplained }, short_gaps()),
        ];
        let shows_the_host = !host.calls.longest.is_empty();
        self.sweep(claims, if shows_the_host { Part::HostCode } else { Part::Unexplained })
    }

    pub fn of_cpu(&self) -> Division {
        let host = self.host;
        let model = union(host.spans(Role::Model), host.spans(Role::OptimizerStep));
        let claims = [
            claim(Part::Profiler, host.spans(Role::Profiler)),
            claim(Part::WarmUp, host.spans(Role::Compile)),
            claim(Part::DataLoader, host.spans(Role::DataLoader)),
            claim(Part::GarbageCollection, host.spans(Role::GarbageCollection)),
            claim(Part::Communication, self.gloo_waits.iter()),
            claim(Part::Compute, union(host.operators.iter(), model)),
        ];
        // A rank that is stuck in an NCCL collective records no kernel, and only its watchdog's polls.
        let is_stuck = host.operators.iter().next().is_none()
            && host.standstill(self.active, None, None).is_some_and(|stand| stand.in_collective);
        self.sweep(claims, if is_stuck { Part::Communication } else { Part::HostCode })
    }

    fn sweep<const N: usize>(&self, mut claims: [Claim<'_>; N], rest: Part) -> Division {
        let mut division = Division::default();
        divide(self.active, &mut claims, rest, &mut |part, span| {
            if let Some((start, end)) = both(iter::once(span), iter::once(self.window)).next() {
                *division.times.entry(part).or_default() += end - start;
            }
            if !matches!(
                part,
                Part::Compute | Part::Copies | Part::Launching | Part::OtherGpus | Part::Unexplained
            ) {
                division.spans.entry(part).or_insert_with(Spans::coarse).add(span);
            }
        });
        division.spans.values_mut().for_each(Spans::seal);
        division
    }
}

/// Hands what the first claim leaves of `span` to the others. Spans must come in order of time.
fn divide(span: Span, claims: &mut [Claim<'_>], rest: Part, give: &mut impl FnMut(Part, Span)) {
    let Some((first, others)) = claims.split_first_mut() else { return give(rest, span) };
    let mut now = span.0;
    while let Some(&(start, end)) = first.spans.peek().filter(|next| next.0 < span.1) {
        if end > now {
            if start > now {
                divide((now, start), others, rest, give);
            }
            give(first.part, (start.max(now), end.min(span.1)));
            now = end;
        }
        if end > span.1 {
            break;
        }
        first.spans.next();
    }
    if now < span.1 {
        divide((now, span.1), others, rest, give);
    }
}
