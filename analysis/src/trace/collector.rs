//! Hands each event to its pass, and puts the passes' results together as a digest.

use std::cmp::Reverse;
use std::path::Path;
use std::{io, mem};

use itertools::Itertools;

use super::account::{Accountant, Division};
use super::calls::Cpu;
use super::collectives::{Collectives, whole_micros};
use super::compute;
use super::device::Device;
use super::figures::Figures;
use super::host::Host;
use super::launches::Launches;
use super::names::MAX_NAME;
use super::places::places;
use super::spans::{Coverage, Span, extend, micros, slices};
use super::steps::WholeSteps;
use crate::digest::Digest;
use crate::digest::account::{Account, Part};
use crate::digest::exposure::Exposure;
use crate::digest::minor::MinorNames;
use crate::digest::record::Record;
use crate::digest::summary::{ActivityKind, Summary, Window};
use crate::read::event::{Category, Event};
use crate::read::file::{Cause, FileError, read_file};
use crate::read::json::unescaped;
use crate::read::number::Unusable;
use crate::read::{Header, Sink};
use crate::text::shortened;

const EXPOSURE_SLICES: i64 = 384;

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
    /// For about 45 MB of memory at most, and a digest of 36 kB at most.
    fn default() -> Self {
        Self { gpu_events: 4_000_000, collectives: 900, names: 10 }
    }
}

/// Summarizes a trace file, plain or gzip, within the default [`Limits`].
pub fn digest(path: &Path) -> Result<Digest, FileError> {
    digest_within(path, Limits::default())
}

pub fn digest_within(path: &Path, limits: Limits) -> Result<Digest, FileError> {
    let mut collector = Collector {
        limits,
        device: Device::default(),
        host: Host::new(),
        collectives: Collectives::new(limits.collectives),
        kernel_count: 0,
        record: Record::default(),
    };
    match read_file(path, &mut collector) {
        Ok(header) => Ok(collector.finish(&header)),
        // The collector writes nothing, and fails for one reason only.
        Err(Cause::Output(_)) => Err(Cause::TooManyGpuEvents(limits.gpu_events).at(path)),
        Err(cause) => Err(cause.at(path)),
    }
}

struct Collector {
    limits: Limits,
    device: Device,
    host: Host,
    collectives: Collectives,
    kernel_count: u64,
    record: Record,
}

impl Sink for Collector {
    fn event(&mut self, event: &Event<'_>) -> io::Result<()> {
        let category = match event.category() {
            None | Some(Category::Window | Category::Note) => return Ok(()),
            Some(category) => category,
        };
        self.kernel_count += u64::from(category == Category::Kernel);
        let is_on_gpu = matches!(category, Category::Kernel | Category::Copy | Category::Fill);
        match event.start().map(|start| (start, start + event.duration())) {
            _ if category == Category::Other => {
                if self.record.unknown_events == 0 {
                    self.record.unknown_category = shortened(&unescaped(event.cat), 40);
                }
                self.record.unknown_events += 1;
            }
            Some(span) if is_on_gpu => self.device.add(event, category, span, &mut self.collectives),
            Some(span) => self.host.add(event, category, span, &mut self.collectives),
            None => self.device.damaged += u64::from(is_on_gpu),
        }
        if self.device.events > self.limits.gpu_events {
            Err(io::ErrorKind::OutOfMemory.into())
        } else {
            Ok(())
        }
    }
}

/// A trace's times, and where they lie on the wall clock.
struct Clock {
    base: i64,
    /// When the profiler recorded, or else when the events took place.
    window: Span,
    /// The part of that from the first event to the last.
    active: Span,
}

impl Clock {
    fn new(header: &Header, stated: Option<Span>, extents: [Option<Span>; 2]) -> Self {
        let mut extent = None;
        extents.into_iter().flatten().for_each(|span| extend(&mut extent, span));
        let extent = extent.or(stated).unwrap_or_default();
        let window =
            stated.filter(|stated| stated.0.max(extent.0) < stated.1.min(extent.1)).unwrap_or(extent);
        // An event that never finished can claim to end long after the profiler did.
        let active = (extent.0.max(window.0), extent.1.min(window.1));
        Self { base: header.base_for(window.0), window, active }
    }

    fn wall(&self, (start, end): Span) -> Window {
        Window { start_us: micros(self.base + start), duration_us: micros(end - start) }
    }
}

impl Collector {
    fn finish(mut self, header: &Header) -> Digest {
        let stated = header.window.and_then(|(start, length)| Some((start?, start? + length)));
        self.device.finish(stated, self.host.extent, &mut self.collectives);
        self.host.finish();
        let clock = Clock::new(header, stated, [self.device.extent, self.host.extent]);
        let launches = Launches::link(&mut self.device, &mut self.host);
        let optimizers = mem::take(&mut self.host.optimizers);
        let steps = WholeSteps::find(&self.host, &self.device, &launches, optimizers, clock.active);

        let mut digest = self.figures(header, &clock);
        digest.summary.steps = steps.figures();
        let step_us = digest.summary.steps.as_ref().map(|steps| steps.mean_us);
        let (accounts, main) = self.accounts(&launches, &clock, steps.window(clock.active), step_us);
        let compute = match self.device.extent {
            Some(_) => compute::of_gpus(&self.device, &self.host, &launches),
            None => compute::of_cpu(&self.host),
        };
        let unusable = [&header.unusable, &self.device.unusable, &self.host.unusable]
            .into_iter()
            .flat_map(Unusable::members)
            .unique()
            .collect();
        let record = Record { unusable, ..self.record(&launches, &main, &clock, &steps) };

        let exposed = Coverage::of(main.spans_of(Part::Communication));
        let kept = self.collectives.finish(clock.base, &exposed);
        let mut exposure = Exposure {
            window: clock.wall(clock.active),
            collectives: kept.collectives,
            point_to_point: kept.point_to_point,
            ..Exposure::default()
        };
        if exposure.calls() > 0 {
            // Rounds the running total, so that the slices add up.
            let until = |time| whole_micros(exposed.within((clock.active.0, time)));
            exposure.slices =
                slices(clock.active, EXPOSURE_SLICES).map(|(from, to)| until(to) - until(from)).collect();
            exposure.step_edges = steps.edges().map(|edge| whole_micros(edge - clock.active.0)).collect();
        }
        Digest { accounts, compute, record, exposure, groups: kept.groups, traffic: kept.traffic, ..digest }
    }

    /// The sections that are about the trace as a whole.
    fn figures(&self, header: &Header, clock: &Clock) -> Digest {
        let (host, figures) = (&self.host, Figures { device: &self.device, host: &self.host });
        let cpu = Cpu {
            pieces: host.calls.flatten(&host.names, |_| true),
            names: &host.names,
            operators: &host.operators,
        };
        let kernels = self.device.names.top(self.limits.names, |_| true);
        let operators = host.names.top(self.limits.names, |name| name.kind() == ActivityKind::Operator);
        let label = |text: &Option<String>| {
            text.as_ref().map(|text| shortened(text, MAX_NAME)).filter(|text| !text.is_empty())
        };
        Digest {
            rank: header.rank,
            world_size: header.world_size,
            host: label(&header.host),
            summary: Summary {
                kernel_count: self.kernel_count,
                event_count: header.events,
                gpu_event_count: header.gpu_events,
                repairs: header.repairs,
                device: label(&header.device),
                window: clock.wall(clock.window),
                top_kernels: kernels.listed,
                top_operators: operators.listed,
                kernel_names: kernels.count,
                operator_names: operators.count,
                idle_gaps: figures.longest_gaps(&cpu, clock.window.0),
                timeline: figures.timeline(clock.active, clock.wall(clock.active)),
                ..figures.shares()
            },
            signals: figures.signals(clock.active),
            activities: figures.activities(&cpu, clock.active),
            minor_names: MinorNames { kernels: kernels.minor, operators: operators.minor },
            ..Digest::default()
        }
    }

    /// The accounts, the busiest GPU's first, and how its time was divided.
    fn accounts(
        &self,
        launches: &Launches,
        clock: &Clock,
        window: Span,
        step_us: Option<f64>,
    ) -> (Vec<Account>, Division) {
        let (gloo_waits, unrecorded) = (self.host.waiting_for_gloo(clock.active), launches.unrecorded());
        let accountant = Accountant {
            device: &self.device,
            host: &self.host,
            gloo_waits: &gloo_waits,
            unrecorded: &unrecorded,
            active: clock.active,
            window,
        };
        // Many ranks copy a few bytes to the first GPU of their node, which is not theirs.
        let works =
            |gpu: &&super::device::Gpu| gpu.compute.iter().chain(gpu.communication.iter()).next().is_some();
        let has_kernels = self.device.gpus.iter().any(|gpu| works(&gpu));
        let gpus =
            self.device.gpus.iter().filter(|gpu| works(gpu) || !has_kernels && gpu.busy().next().is_some());
        let mut divisions = gpus.map(|gpu| (Some(gpu.number), accountant.of_gpu(gpu))).collect_vec();
        if divisions.is_empty() {
            divisions.push((None, accountant.of_cpu()));
        }
        divisions.sort_by_key(|(gpu, division)| (Reverse(division.times.get(&Part::Compute).copied()), *gpu));
        let account = |(index, (gpu, division)): (usize, &(Option<u32>, Division))| Account {
            gpu: *gpu,
            window: clock.wall(window),
            step_us,
            parts: division.times.iter().map(|(&part, &time)| (part, micros(time))).collect(),
            places: if index == 0 { places(&self.host, division, window) } else { Vec::new() },
        };
        (divisions.iter().enumerate().map(account).collect(), divisions.swap_remove(0).1)
    }

    fn record(&self, launches: &Launches, main: &Division, clock: &Clock, steps: &WholeSteps) -> Record {
        let gpu_end = self.device.extent.map(|extent| extent.1);
        Record {
            damaged: self.device.damaged,
            lost_kernels: launches.lost_kernels(&Coverage::of(main.spans_of(Part::Unrecorded)), clock.active),
            traits: self.host.traits(),
            standstill: self
                .host
                .standstill(clock.window, gpu_end, steps.longest())
                .filter(|_| self.record.unknown_events == 0),
            ..self.record.clone()
        }
    }
}
