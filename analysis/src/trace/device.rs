//! The pass over kernels, copies and fills.

use std::collections::BTreeMap;
use std::mem;

use super::collectives::{Collectives, Label};
use super::kernel_names::KernelKind;
use super::names::Names;
use super::sample::Sample;
use super::spans::{Sorted, Span, Spans, extend, union, union_of};
use crate::read::event::{Category, Event};
use crate::read::number::{Unusable, small_number};

/// Further GPUs of one process share the last account.
const MAX_GPUS: usize = 16;
/// A kernel this long is checked for a damaged length before it counts.
const LONG_KERNEL: i64 = 10_000_000;
const MAX_LONG_KERNELS: usize = 16 << 10;
/// Kernels of one stream run in turn, so one that holds this many others cannot be true.
const COVERED_KERNELS: usize = 3;
/// A kernel may end after the profiler's window, but by no more than this or the window's own length.
const OVERRUN: i64 = 200_000_000;
/// An event at time zero is damaged if the trace ends this much later, as no real trace is so long.
const HOUR: i64 = 3_600_000_000_000;

#[derive(Default)]
pub(super) struct Gpu {
    pub number: u32,
    pub compute: Spans,
    pub communication: Spans,
    /// Copies and fills.
    pub transfers: Spans,
}

impl Gpu {
    pub fn busy(&self) -> impl Sorted {
        union(self.compute.iter(), union(self.communication.iter(), self.transfers.iter()))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Kernel {
    pub span: Span,
    pub stream: u32,
    /// Its place in [`Device::names`].
    pub name: u16,
    /// Its place in [`Device::gpus`].
    pub gpu: u8,
    pub is_correlated: bool,
}

#[derive(Default)]
pub(super) struct CopyTotal {
    pub count: u64,
    pub bytes: u64,
    pub time: i64,
}

impl CopyTotal {
    fn add(&mut self, bytes: u64, time: i64) {
        self.count += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        self.time = self.time.saturating_add(time);
    }
}

#[derive(Default)]
pub(super) struct Device {
    pub gpus: Vec<Gpu>,
    pub names: Names,
    pub extent: Option<Span>,
    pub events: u64,
    pub damaged: u64,
    pub unusable: Unusable,
    pub kernels: Sample<Kernel>,
    pub copies: BTreeMap<&'static str, CopyTotal>,
    pub pageable: CopyTotal,
    /// Kernels whose times only the rest of the trace can vouch for, each with its id.
    doubtful: Vec<(u32, Kernel, Label)>,
}

impl Device {
    pub fn add(&mut self, event: &Event<'_>, category: Category, span: Span, collectives: &mut Collectives) {
        self.events += 1;
        // CUPTI writes zeros for a record that it could not complete.
        if span == (0, 0) {
            self.damaged += 1;
            return;
        }
        let device = self.unusable.read_small("device", event.device).or_else(|| small_number(event.pid));
        let gpu = self.gpu(device.unwrap_or(0));
        if category != Category::Kernel {
            extend(&mut self.extent, span);
            self.gpus[usize::from(gpu)].transfers.add(span);
            if category == Category::Copy {
                self.copy(event, span.1 - span.0);
            }
            return;
        }
        let place = self.names.place(event.name, category);
        let is_communication = self.names.all[place].kernel.is_some_and(KernelKind::is_communication);
        let label =
            if is_communication { Label::of_kernel(event, &mut self.unusable) } else { Label::default() };
        let correlation = self.unusable.read_small("correlation", event.correlation).filter(|&id| id > 0);
        let id = correlation.unwrap_or(u32::try_from(self.events).unwrap_or(u32::MAX));
        let name = u16::try_from(place).unwrap_or(0);
        let kernel = Kernel { span, stream: event.thread(), name, gpu, is_correlated: correlation.is_some() };
        if (span.0 == 0 || span.1 - span.0 >= LONG_KERNEL) && self.doubtful.len() < MAX_LONG_KERNELS {
            self.doubtful.push((id, kernel, label));
        } else {
            self.count(id, kernel, label, collectives);
        }
    }

    fn gpu(&mut self, number: u32) -> u8 {
        let known = self.gpus.iter().position(|gpu| gpu.number == number);
        if known.is_none() && self.gpus.len() < MAX_GPUS {
            self.gpus.push(Gpu { number, ..Gpu::default() });
        }
        u8::try_from(known.unwrap_or(self.gpus.len() - 1)).unwrap_or(0)
    }

    fn count(&mut self, id: u32, kernel: Kernel, label: Label, collectives: &mut Collectives) {
        extend(&mut self.extent, kernel.span);
        let (name, gpu) =
            (&mut self.names.all[usize::from(kernel.name)], &mut self.gpus[usize::from(kernel.gpu)]);
        name.count_call(kernel.span.1 - kernel.span.0);
        if let Some(KernelKind::Communication(library)) = name.kernel {
            gpu.communication.add(kernel.span);
            collectives.add_kernel(library, &name.text, kernel.stream, label, kernel.span);
        } else {
            gpu.compute.add(kernel.span);
        }
        self.kernels.add(id, kernel);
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
        let bytes = self.unusable.read("bytes", event.arguments(["bytes"])[0]).unwrap_or(0);
        self.copies.entry(direction.map_or("other", |names| names.0)).or_default().add(bytes, time);
        if name.contains("Pageable -> Device") {
            self.pageable.add(bytes, time);
        }
    }

    /// Counts the doubtful kernels that the rest of the trace does not contradict. `stated` is the profiler's window.
    pub fn finish(&mut self, stated: Option<Span>, host_extent: Option<Span>, collectives: &mut Collectives) {
        let doubtful = mem::take(&mut self.doubtful);
        let starts = doubtful.iter().map(|(_, kernel, _)| kernel.span.0).filter(|&start| start != 0);
        let earliest =
            starts.chain([self.extent, host_extent].into_iter().flatten().map(|span| span.0)).min();
        let others = self.kernels.items.iter().copied().chain(doubtful.iter().map(|held| (held.0, held.1)));
        let mut by_stream = Vec::new();
        if !doubtful.is_empty() {
            by_stream.extend(
                others.map(|(id, other)| ((other.gpu, other.stream, other.span.0), other.span.1, id)),
            );
            by_stream.sort_unstable();
        }
        for (id, kernel, label) in doubtful {
            let (start, end) = kernel.span;
            let until =
                |time| by_stream.partition_point(|other| other.0 <= (kernel.gpu, kernel.stream, time));
            // The kernels of one CUDA graph share an id, and may run side by side.
            let covered = by_stream[until(start)..until(end)]
                .iter()
                .take(64)
                .filter(|other| other.1 < end && other.2 != id);
            let is_damaged = covered.count() >= COVERED_KERNELS
                || start == 0 && earliest.is_some_and(|earliest| earliest > HOUR)
                || stated.is_some_and(|(from, to)| end - to > (to - from).max(OVERRUN));
            if is_damaged {
                self.damaged += 1;
            } else {
                self.count(id, kernel, label, collectives);
            }
        }
        for gpu in &mut self.gpus {
            for spans in [&mut gpu.compute, &mut gpu.communication, &mut gpu.transfers] {
                spans.seal();
            }
        }
    }

    /// When any of the GPUs had work of one kind.
    pub fn on_any_gpu(&self, kind: fn(&Gpu) -> &Spans) -> impl Sorted {
        union_of(self.gpus.iter().map(move |gpu| kind(gpu).iter()))
    }

    pub fn busy(&self) -> impl Sorted {
        union_of(self.gpus.iter().map(Gpu::busy))
    }
}
