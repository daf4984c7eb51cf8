//! The pass over what the CPU did: operators, annotations, Python frames and calls of the GPU's runtime.

use std::iter;

use itertools::Itertools;

use super::calls::Calls;
use super::collectives::{Collectives, is_gloo_point_to_point};
use super::names::Names;
use super::optimizers::OptimizerCalls;
use super::roles::Role;
use super::sample::Sample;
use super::shapes::Shapes;
use super::spans::{Coverage, Sorted, Span, Spans, both, extend, gaps, in_order, union};
use super::standstill::LongFrames;
use crate::digest::record::{Standstill, Trait};
use crate::digest::summary::ActivityKind;
use crate::read::event::{Category, Event};
use crate::read::number::Unusable;
use crate::text::starts_with_any;

/// Reading a CPU tensor's value takes about a microsecond; a round trip to a GPU takes longer than this.
const BLOCKING_ITEM: i64 = 10_000;
/// Queueing a copy or a kernel takes far less, unless the call waits for something.
const SLOW_QUEUEING: i64 = 100_000;
/// A launch this long, with the GPU idle, loads or compiles its kernel.
const LOADING_LAUNCH: i64 = 50_000_000;
/// NCCL's watchdog polls each open collective ten times a second.
const MIN_POLLS: usize = 2;
/// A process that did work stands still after so many of its longest steps without any, and at least a second.
const STILL_STEPS: i64 = 5;
const SECOND: i64 = 1_000_000_000;
const MAX_MARKS: usize = 64 << 10;

/// The call that launched a kernel or a graph.
#[derive(Clone, Copy)]
pub(super) struct Launch {
    pub start: i64,
    pub thread: u32,
    pub is_graph: bool,
}

pub(super) struct Host {
    pub names: Names,
    pub calls: Calls,
    pub extent: Option<Span>,
    pub operators: Spans,
    pub launches: Sample<Launch>,
    pub shapes: Shapes,
    pub unusable: Unusable,
    /// The marks of steps, each with the place of its name.
    pub marks: Vec<(Span, usize)>,
    pub optimizers: OptimizerCalls,
    pub long_frames: LongFrames,
    by_role: Vec<Spans>,
    gloo_collectives: Spans,
    gloo_point_to_point: Vec<Span>,
    main_thread: Option<u32>,
    /// When the last operator or launch began.
    last_work: Option<i64>,
}

impl Host {
    pub fn new() -> Self {
        Self {
            names: Names::default(),
            calls: Calls::default(),
            extent: None,
            operators: Spans::coarse(),
            launches: Sample::default(),
            shapes: Shapes::default(),
            unusable: Unusable::default(),
            marks: Vec::new(),
            optimizers: OptimizerCalls::default(),
            long_frames: LongFrames::default(),
            by_role: iter::repeat_with(Spans::coarse).take(Role::COUNT).collect(),
            gloo_collectives: Spans::coarse(),
            gloo_point_to_point: Vec::new(),
            main_thread: None,
            last_work: None,
        }
    }

    pub fn add(&mut self, event: &Event<'_>, category: Category, span: Span, collectives: &mut Collectives) {
        let (place, thread, length) =
            (self.names.place(event.name, category), event.thread(), span.1 - span.0);
        let name = &mut self.names.all[place];
        let role = name.role;
        if name.kind() == ActivityKind::Operator {
            name.count_nested_call(span, thread);
            self.operators.add(span);
            if !event.input_dims.is_empty() {
                self.shapes.add(event, span);
            }
        } else {
            name.count_call(length);
        }
        if category == Category::Operator
            || matches!(role, Role::Launch | Role::GraphLaunch | Role::OptimizerStep)
        {
            self.last_work = self.last_work.max(Some(span.0));
        }
        let is_kept = match role {
            Role::Plain => false,
            Role::Item => length >= BLOCKING_ITEM,
            Role::QueuedCopy | Role::Launch | Role::GraphLaunch => length >= SLOW_QUEUEING,
            _ => true,
        };
        if is_kept {
            self.by_role[role as usize].add(span);
        }
        if category == Category::Overhead {
            return;
        }
        extend(&mut self.extent, span);
        match role {
            Role::Gloo => {
                if !is_gloo_point_to_point(&name.text) {
                    self.gloo_collectives.add(span);
                } else if self.gloo_point_to_point.len() < MAX_MARKS {
                    self.gloo_point_to_point.push(span);
                }
                // It runs beside the program, so it is not what the program was doing.
                return collectives.add_gloo(event, &name.text, span);
            }
            Role::ProfilerStep | Role::ServerStep if self.marks.len() < MAX_MARKS => {
                self.marks.push((span, place));
                self.main_thread = Some(thread);
            }
            Role::OptimizerStep => {
                self.optimizers.add_call(span, place);
                self.main_thread = Some(thread);
            }
            Role::Backward => self.optimizers.add_backward_node(span.0),
            Role::Launch | Role::GraphLaunch => {
                if let Some(id) = self.unusable.read_small("correlation", event.correlation) {
                    self.launches
                        .add(id, Launch { start: span.0, thread, is_graph: role == Role::GraphLaunch });
                }
                if length >= LOADING_LAUNCH {
                    self.by_role[Role::Compile as usize].add(span);
                }
            }
            _ if category == Category::Python => self.long_frames.add(event, span, place),
            _ => {}
        }
        self.calls.add(span, place, thread, category != Category::Python && role != Role::Poll);
    }

    pub fn finish(&mut self) {
        self.by_role
            .iter_mut()
            .chain([&mut self.operators, &mut self.gloo_collectives])
            .for_each(Spans::seal);
        self.calls.finish(self.main_thread);
    }

    pub fn spans(&self, role: Role) -> impl Sorted {
        self.by_role[role as usize].iter()
    }

    pub fn syncs(&self) -> impl Sorted {
        union(self.spans(Role::Sync), self.spans(Role::Item))
    }

    /// When the host waited for the GPU.
    pub fn blocked(&self) -> impl Sorted {
        union(self.syncs(), self.spans(Role::QueuedCopy))
    }

    /// Compiling, and the convolutions that time their algorithms, which they do with syncs.
    pub fn warming_up(&self) -> impl Sorted {
        let syncs = Coverage::of(self.spans(Role::Sync));
        union(
            self.spans(Role::Compile),
            self.spans(Role::Convolution).filter(move |&span| syncs.within(span) > 0),
        )
    }

    /// When the program waited for Gloo, which runs beside it.
    pub fn waiting_for_gloo(&self, within: Span) -> Spans {
        let mut waits = Spans::coarse();
        if self.spans(Role::Gloo).next().is_none() {
            return waits;
        }
        // An operator that begins or awaits a collective may be waiting. Any other works.
        let distributed = Coverage::of(self.spans(Role::Distributed));
        let operators = self
            .calls
            .longest
            .iter()
            .filter(|call| self.names.all[call.name()].kind() == ActivityKind::Operator);
        let may_wait = in_order(operators.map(|call| call.span).filter(|&span| distributed.within(span) > 0));
        let may_wait = may_wait.collect_vec();
        let working = || both(self.operators.iter(), gaps(may_wait.iter().copied(), within));
        // A send or a receive is open from when it is posted, and the program waits only at its end.
        let work = Coverage::of(working().take_while(|_| !self.gloo_point_to_point.is_empty()));
        let ending =
            |&(start, end): &Span| (work.last_covered(end).map_or(start, |last| last.max(start)), end);
        let open = union(self.gloo_collectives.iter(), in_order(self.gloo_point_to_point.iter().map(ending)));
        both(open, gaps(working(), within)).for_each(|span| waits.add(span));
        waits.seal();
        waits
    }

    /// `gpu_end` is when the last GPU event ended.
    pub fn standstill(
        &self,
        window: Span,
        gpu_end: Option<i64>,
        longest_step: Option<i64>,
    ) -> Option<Standstill> {
        let last_work = self.last_work.max(gpu_end);
        let still = (last_work.map_or(window.0, |last| last.clamp(window.0, window.1)), window.1);
        let least =
            longest_step.map_or((window.1 - window.0) / 5 * 4, |step| step.saturating_mul(STILL_STEPS));
        if last_work.is_some() && still.1 - still.0 < least.max(SECOND) {
            return None;
        }
        let mut stand = self.long_frames.standstill(&self.names, still);
        let second_half = (still.0.midpoint(still.1), still.1);
        let polls = self
            .spans(Role::Poll)
            .filter(|poll| poll.0 >= if last_work.is_some() { second_half.0 } else { still.0 });
        let in_gloo = Coverage::of(self.spans(Role::Gloo)).within(still) > (still.1 - still.0) / 10 * 9;
        stand.in_collective |= in_gloo || polls.count() >= MIN_POLLS;
        Some(stand)
    }

    pub fn traits(&self) -> Vec<Trait> {
        let has_role = |role| self.names.with_role(role).next().is_some();
        let has_name =
            |starts: &[&str]| self.names.all.iter().any(|name| starts_with_any(&name.text, starts));
        let traits = [
            (Trait::Stacks, self.names.all.iter().any(|name| name.category == Category::Python)),
            (Trait::Shapes, self.shapes.were_recorded),
            (Trait::Training, has_role(Role::Backward) || has_role(Role::OptimizerStep)),
            (Trait::Server, has_role(Role::ServerStep)),
            (Trait::Ddp, has_name(&["DistributedDataParallel", "torch.distributed.ddp"])),
            (Trait::Fsdp, has_name(&["FSDP::", "FullyShardedDataParallel"])),
            (Trait::Compiled, has_name(&["Torch-Compiled", "CompiledFunction"])),
            (Trait::CudaGraphs, has_role(Role::GraphLaunch)),
        ];
        traits.into_iter().filter(|found| found.1).map(|found| found.0).collect()
    }
}
