//! Makes a trace's digest, in one pass over its events.

mod calls;
mod collectives;
mod figures;
pub(crate) mod names;
pub(crate) mod spans;
pub(crate) mod steps;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use calls::Calls;
use collectives::Collectives;
use names::{Names, Role};
use spans::{Span, Spans, extend};
use steps::OptimizerCalls;

use crate::digest::{ActivityKind, Digest};
use crate::read::Sink;
use crate::read::event::{Category, Event, parsed};
use crate::read::file::{Cause, FileError, read_file};

/// Reading a CPU tensor's value takes about a microsecond; a round trip to a GPU takes longer than this.
const BLOCKING_ITEM: i64 = 10_000;
const MAX_PROFILER_STEPS: usize = 64 << 10;

/// Bounds on the memory that making a digest takes, and on the digest.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// A trace with more is refused. Each takes about 5 bytes.
    pub gpu_events: u64,
    /// Of more, the last are kept.
    pub collectives: usize,
    /// The length of the lists of kernels and of operators.
    pub names: usize,
}

impl Default for Limits {
    /// For about 35 MB of memory at most, and a digest within 32 kB.
    fn default() -> Self {
        Self { gpu_events: 4_000_000, collectives: 900, names: 10 }
    }
}

/// Summarizes a trace file, plain or gzip, within the default [`Limits`].
pub fn digest(path: &Path) -> Result<Digest, FileError> {
    digest_within(path, Limits::default())
}

pub fn digest_within(path: &Path, limits: Limits) -> Result<Digest, FileError> {
    let mut collector = Collector::new(limits);
    match read_file(path, &mut collector) {
        Ok(header) => Ok(collector.finish(&header)),
        // The collector writes nothing, and fails for one reason only.
        Err(Cause::Output(_)) => Err(Cause::TooManyGpuEvents(limits.gpu_events).at(path)),
        Err(cause) => Err(cause.at(path)),
    }
}

#[derive(Default)]
struct CopyTotal {
    count: u64,
    bytes: u64,
    time: i64,
}

impl CopyTotal {
    fn add(&mut self, bytes: u64, time: i64) {
        self.count += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        self.time = self.time.saturating_add(time);
    }
}

struct Collector {
    limits: Limits,
    extent: Option<Span>,
    gpu_extent: Option<Span>,
    gpu_events: u64,
    kernel_count: u64,
    compute: Spans,
    communication: Spans,
    /// Copies and fills.
    transfers: Spans,
    kernels: Names,
    copies: BTreeMap<&'static str, CopyTotal>,
    pageable: CopyTotal,
    collectives: Collectives,
    names: Names,
    calls: Calls,
    operators: Spans,
    loader: Spans,
    syncs: Spans,
    gloo: Spans,
    profiler_steps: Vec<(Span, usize)>,
    optimizers: OptimizerCalls,
}

impl Collector {
    fn new(limits: Limits) -> Self {
        Self {
            limits,
            extent: None,
            gpu_extent: None,
            gpu_events: 0,
            kernel_count: 0,
            compute: Spans::default(),
            communication: Spans::default(),
            transfers: Spans::default(),
            kernels: Names::default(),
            copies: BTreeMap::new(),
            pageable: CopyTotal::default(),
            collectives: Collectives::new(limits.collectives),
            names: Names::default(),
            calls: Calls::default(),
            operators: Spans::coarse(),
            loader: Spans::coarse(),
            syncs: Spans::coarse(),
            gloo: Spans::coarse(),
            profiler_steps: Vec::new(),
            optimizers: OptimizerCalls::default(),
        }
    }

    fn on_gpu(&mut self, event: &Event<'_>, category: Category, span: Span) {
        self.gpu_events += 1;
        extend(&mut self.gpu_extent, span);
        if category != Category::Kernel {
            self.transfers.add(span);
            if category == Category::Copy {
                self.copy(event, span.1 - span.0);
            }
            return;
        }
        self.kernels.count(event.name, category, span.1 - span.0);
        if is_communication(event.name) {
            self.communication.add(span);
            self.collectives.add_kernel(event, span);
        } else {
            self.compute.add(span);
        }
    }

    fn copy(&mut self, event: &Event<'_>, time: i64) {
        // The second spelling is ROCm's, in older builds.
        const DIRECTIONS: [(&str, &str); 5] = [
            ("HtoD", "HostToDevice"),
            ("DtoH", "DeviceToHost"),
            ("DtoD", "DeviceToDevice"),
            ("PtoP", "PeerToPeer"),
            ("HtoH", "HostToHost"),
        ];
        let name = String::from_utf8_lossy(event.name);
        let direction = DIRECTIONS.iter().find(|(short, long)| name.contains(short) || name.contains(long));
        let bytes = parsed(event.arguments(["bytes"])[0]).unwrap_or(0);
        self.copies.entry(direction.map_or("other", |names| names.0)).or_default().add(bytes, time);
        if name.contains("Pageable -> Device") {
            self.pageable.add(bytes, time);
        }
    }

    fn on_cpu(&mut self, event: &Event<'_>, category: Category, span: Span) {
        let place = self.names.count(event.name, category, span.1 - span.0);
        let name = &self.names.all[place];
        match name.role {
            Role::Gloo => {
                self.gloo.add(span);
                // It runs on a thread of its own, so it is not what the program was doing.
                return self.collectives.add_gloo(event, span);
            }
            Role::DataLoader => self.loader.add(span),
            Role::Sync => self.syncs.add(span),
            Role::Item if span.1 - span.0 >= BLOCKING_ITEM => self.syncs.add(span),
            Role::ProfilerStep if self.profiler_steps.len() < MAX_PROFILER_STEPS => {
                self.profiler_steps.push((span, place));
            }
            Role::OptimizerStep => self.optimizers.add_call(span, place),
            Role::Backward => self.optimizers.add_backward_node(span.0),
            _ => {}
        }
        if name.kind() == ActivityKind::Operator {
            self.operators.add(span);
        }
        let thread = event.tid.iter().fold(0_u64, |hash, &byte| hash.wrapping_mul(131) ^ u64::from(byte));
        self.calls.add(span, place, thread, category == Category::Python);
    }
}

impl Sink for Collector {
    fn event(&mut self, event: &Event<'_>) -> io::Result<()> {
        let category = match event.category() {
            None | Some(Category::Window | Category::Overhead | Category::Other) => return Ok(()),
            Some(category) => category,
        };
        self.kernel_count += u64::from(category == Category::Kernel);
        let Some(start) = event.start() else { return Ok(()) };
        let span = (start, start + event.duration());
        extend(&mut self.extent, span);
        match category {
            Category::Kernel | Category::Copy | Category::Fill => self.on_gpu(event, category, span),
            _ => self.on_cpu(event, category, span),
        }
        if self.gpu_events > self.limits.gpu_events { Err(io::ErrorKind::OutOfMemory.into()) } else { Ok(()) }
    }
}

/// By a kernel's name.
pub(crate) fn is_communication(name: &[u8]) -> bool {
    name.starts_with(b"nccl") || name.starts_with(b"rccl")
}
