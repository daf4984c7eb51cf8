//! Follows each kernel's `correlation` to the call that launched it.

use itertools::Itertools;

use super::device::{Device, Kernel};
use super::host::{Host, Launch};
use super::roles::Role;
use super::spans::{Coverage, Span, in_order};

/// Kernels count as lost only if they explain at least one of this many parts of the unrecorded time.
const PARTS_OF_UNRECORDED: i64 = 10;

pub(super) struct Launches {
    /// A sample of the kernels in order of their ids, each with its launch if that is in the trace.
    pub kernels: Vec<(Kernel, Option<Launch>)>,
    /// How many kernels each one of the sample stands for.
    pub weight: u64,
    /// Where kernels that were launched but not recorded would have run, with their number.
    lost: Vec<(Span, u64)>,
    /// By the time of a launch: when all that was launched up to then had ended.
    progress: Vec<(i64, i64)>,
    /// When the first kernel was launched that had not yet run when the trace ended.
    first_pending: Option<i64>,
    /// A sync returned after that launch, so the GPU did run the last kernels, and their records are lost.
    last_kernels_are_lost: bool,
}

impl Launches {
    /// Takes the samples out of both passes.
    pub fn link(device: &mut Device, host: &mut Host) -> Self {
        let (mut kernels, mut launches) =
            (std::mem::take(&mut device.kernels), std::mem::take(&mut host.launches));
        kernels.thin_to(launches.halvings);
        launches.thin_to(kernels.halvings);
        let weight = 1 << kernels.halvings.min(32);
        let (mut kernels, mut launches) = (kernels.items, launches.items);
        kernels.sort_by_key(|(id, _)| *id);
        launches.sort_by_key(|(id, _)| *id);
        let last_id = kernels.last().map_or(u32::MAX, |(id, _)| *id);
        let first_pending = launches.iter().find(|(id, _)| *id > last_id).map(|(_, launch)| launch.start);
        let last_kernels_are_lost =
            first_pending.is_some_and(|pending| host.spans(Role::Sync).any(|sync| sync.0 > pending));
        let lost = if kernels.iter().any(|(_, kernel)| kernel.is_correlated) {
            lost(&kernels, &launches, last_kernels_are_lost)
        } else {
            Vec::new()
        };

        let first_id = launches.first().map_or(0, |(id, _)| *id);
        let (mut progress, mut later) = (Vec::new(), launches.iter().peekable());
        let link = |(id, kernel): (u32, Kernel)| {
            while later.next_if(|launch| launch.0 < id).is_some() {}
            let launch =
                later.peek().filter(|launch| kernel.is_correlated && launch.0 == id).map(|launch| launch.1);
            let before_the_trace = (kernel.is_correlated && id < first_id && weight == 1).then_some(i64::MIN);
            progress.extend(
                launch.map(|launch| launch.start).or(before_the_trace).map(|time| (time, kernel.span.1)),
            );
            (kernel, launch)
        };
        let kernels = kernels.into_iter().map(link).collect();
        progress.sort_unstable();
        let mut latest = i64::MIN;
        for (_, end) in &mut progress {
            latest = latest.max(*end);
            *end = latest;
        }
        Self { kernels, weight, lost, progress, first_pending, last_kernels_are_lost }
    }

    /// When the GPU came to the point that the CPU passed at `time`.
    pub fn on_gpu(&self, time: i64) -> i64 {
        let launched = &self.progress[..self.progress.partition_point(|launch| launch.0 < time)];
        launched.last().map_or(time, |launch| launch.1.max(time))
    }

    /// Whether the trace ended before the GPU came to that point.
    pub fn is_past_the_end(&self, time: i64) -> bool {
        self.first_pending.is_some_and(|pending| pending < time)
            && (!self.last_kernels_are_lost || self.on_gpu(time) > time)
    }

    /// How many kernels would have run while the GPU's work is `unrecorded`. At other times it was busy with earlier ones.
    pub fn lost_kernels(&self, unrecorded: &Coverage, active: Span) -> u64 {
        let runs = self.lost.iter().map(|&(span, count)| (unrecorded.within(span), count));
        let (time, count) = runs
            .filter(|&(time, count)| time > 0 && count > 0)
            .fold((0, 0), |all, (time, count)| (all.0 + time, all.1 + count));
        // Kernels that wait on one stream at the trace's end also look lost, if another stream went on for a moment.
        if time >= unrecorded.within(active) / PARTS_OF_UNRECORDED { count * self.weight } else { 0 }
    }

    pub fn unrecorded(&self) -> Vec<Span> {
        in_order(self.lost.iter().map(|lost| lost.0)).collect()
    }
}

/// Each run of launches with no kernel lies between the kernels before and after it.
///
/// The last run counts no kernel unless it is known to be lost. It may only wait behind one that outlasts the trace.
fn lost(
    kernels: &[(u32, Kernel)],
    launches: &[(u32, Launch)],
    last_kernels_are_lost: bool,
) -> Vec<(Span, u64)> {
    let longest = kernels.iter().map(|(_, kernel)| kernel.span.1 - kernel.span.0).max().unwrap_or(0);
    let is_answered = |id: u32| kernels.binary_search_by_key(&id, |kernel| kernel.0).is_ok();
    let unanswered = launches.iter().filter(|(id, launch)| !launch.is_graph && !is_answered(*id));
    let runs = unanswered.chunk_by(|(id, _)| kernels.partition_point(|kernel| kernel.0 < *id));
    let place = |(next, run): (usize, _)| {
        let run: Vec<&(u32, Launch)> = Iterator::collect(run);
        let (first, last) = (run.first()?.1.start, run.last()?.1.start);
        let start = kernels[..next].last().map_or(first, |(_, before)| before.span.1.max(first));
        // No lost kernel is taken to be longer than the longest that was recorded.
        let length = longest.saturating_mul(i64::try_from(run.len()).ok()?);
        let end = start.saturating_add(length).max(last.saturating_add(longest));
        let end = kernels.get(next).map_or(end, |(_, after)| after.span.0.min(end));
        let count = if next < kernels.len() || last_kernels_are_lost { run.len() as u64 } else { 0 };
        (start < end).then_some(((start, end.min(i64::MAX / 2)), count))
    };
    runs.into_iter().filter_map(place).collect()
}
