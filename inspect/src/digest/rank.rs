//! One process, reduced to what the comparison of ranks needs.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::places::{Place, location, places, total, working_thread};
use super::progress::Progress;
use crate::frame::{Frame, deepest_users};
use crate::history::Recorder;
use crate::inspection::{Inspection, Process, Surroundings};
use crate::reading::{Reading, Sample, Thread, Wait};

/// Fewer samples do not show that a thread stands still.
const LEAST_SAMPLES: u32 = 3;
/// A thread that polls is caught between two polls in up to one sample of this many.
const STRAY_SAMPLES: u32 = 200;
/// From this use on, a host that spins at one line is waiting for its GPU.
const BUSY_GPU_PERCENT: f64 = 90.0;
/// The names of threads and processes that only training has.
const TRAINING_THREADS: [&str; 2] = ["pt_autograd_", "pt_data_"];
const PROCESS_GROUP_THREADS: [&str; 3] = ["pt_gloo", "gloo_tcp", "pt_nccl"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "independent facts")]
pub struct RankDigest {
    pub process: Process,
    pub surroundings: Surroundings,
    /// For how long it was sampled.
    pub seconds: f64,
    /// This and the fields up to `sleep_left_seconds` are of the thread that does its work.
    pub samples: u32,
    /// The commonest first.
    pub places: Vec<Place>,
    /// Its commonest stack, as an index into its node's.
    pub usual_stack: usize,
    /// It stood at one place all the time.
    pub is_still: bool,
    /// It was seen in a model, an optimizer or a backward pass.
    pub runs_torch: bool,
    pub io_bytes: u64,
    pub sleeps: u64,
    pub cpu_wait_percent: f64,
    pub sleep_left_seconds: Option<f64>,
    pub cpu_percent: f64,
    /// Something in it shows that it trains, and serves no requests.
    pub trains: bool,
    pub has_process_group: bool,
    /// It was forked from a rank, and is no rank itself.
    pub is_leftover: bool,
    /// The child process or other thread that is at the user's own code while it waits.
    pub helper: Option<Helper>,
    pub progress: Option<Progress>,
    /// Why it has no progress.
    pub recorder: Recorder,
    pub stacks_error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Helper {
    /// As `process 57 (pt_data_worker)`.
    pub name: String,
    pub location: String,
    pub activity: Activity,
}

impl RankDigest {
    /// Also gives the samples of the thread that does its work. `usual_stack` is left to the node.
    pub fn of(inspection: &Inspection) -> (Self, &[Sample]) {
        let Inspection { process, surroundings, reading, .. } = inspection;
        let thread = working_thread(reading);
        let samples = thread.map_or(&[][..], |thread| &thread.samples);
        let is_still = stands_still(reading, samples);
        let mut places = places(reading, samples);
        // `.item()` and `.cpu()` have no frame, and spin.
        if is_still && surroundings.has_busy_gpu(BUSY_GPU_PERCENT) {
            let running = places
                .iter_mut()
                .filter(|place| matches!(place.activity, Activity::Python | Activity::PyTorch));
            running.for_each(|place| place.activity = Activity::Device);
        }
        let has_thread = |starts: &[&str]| {
            let names = reading
                .kernel_threads
                .iter()
                .map(|thread| &thread.name)
                .chain(reading.children.iter().map(|child| &child.name));
            names.cartesian_product(starts).any(|(name, start)| name.starts_with(start))
        };
        let has_frame = |test: fn(&Frame) -> bool| {
            samples.iter().any(|sample| reading.stack(sample).into_iter().any(test))
        };
        let history = reading.recorder.history();
        let digest = Self {
            process: process.clone(),
            surroundings: surroundings.clone(),
            seconds: reading.seconds,
            samples: total(samples),
            usual_stack: 0,
            is_still,
            runs_torch: has_frame(|frame| {
                ["nn/", "optim/", "autograd/", "cuda/graphs.py"].iter().any(|part| frame.is_in_torch(part))
            }),
            io_bytes: thread.map_or(0, |thread| thread.io_bytes),
            sleeps: thread.map_or(0, |thread| thread.sleeps),
            cpu_wait_percent: thread.map_or(0.0, |thread| thread.cpu_wait_percent),
            sleep_left_seconds: thread.and_then(|thread| thread.sleep_left_seconds),
            cpu_percent: reading.cpu_percent,
            trains: has_thread(&TRAINING_THREADS) || has_frame(shows_training),
            has_process_group: reading.rank.is_some()
                || history.is_some()
                || has_thread(&PROCESS_GROUP_THREADS),
            is_leftover: reading.is_bare_fork && reading.rank.is_some(),
            helper: thread
                .filter(|_| places.iter().any(|place| place.activity.may_wait_for_helper()))
                .and_then(|thread| helper(reading, thread)),
            places,
            progress: history.and_then(|history| Progress::of(history, reading.ended_us, reading.seconds)),
            recorder: if history.is_some() { Recorder::Unused } else { reading.recorder.clone() },
            stacks_error: reading.stacks_error.clone(),
        };
        (digest, samples)
    }
}

fn shows_training(frame: &Frame) -> bool {
    let file = frame.file.rsplit('/').next().unwrap_or_default();
    ["utils/data/", "optim/", "autograd/graph.py"].iter().any(|part| frame.is_in_torch(part))
        || file.contains("train")
        || frame.name().contains("train") && !frame.name().contains("pretrained")
        || frame.name() == "fit"
}

/// Whether nearly all samples have one stack, but for the standard library's frames at its end.
fn stands_still(reading: &Reading, samples: &[Sample]) -> bool {
    let position = |sample: &Sample| {
        let mut stack = reading.stack(sample);
        stack.truncate(
            stack.iter().rposition(|frame| !frame.is_standard_library()).map_or(0, |index| index + 1),
        );
        // Without stacks, the kernel's state is all that can change.
        (stack, sample.stack.is_empty().then_some(sample.wait))
    };
    let by_position = samples.iter().into_group_map_by(|sample| position(sample));
    let Some(((_, wait), usual)) = by_position
        .into_iter()
        .map(|(position, samples)| (position, total(samples)))
        .max_by_key(|found| found.1)
    else {
        return false;
    };
    let all = total(samples);
    all >= LEAST_SAMPLES
        && all - usual <= all.div_ceil(STRAY_SAMPLES).min(all / 10)
        && wait != Some(Wait::Running)
}

/// Idle loaders and pools have no frame of the user's, so whoever has one is at work, or stuck.
fn helper(reading: &Reading, working: &Thread) -> Option<Helper> {
    let describe = |name: String, samples: &[Sample]| {
        let busy = samples.iter().filter_map(|sample| {
            let stack = reading.stack(sample);
            let libraries = if stack.is_empty() { &[] } else { &stack[deepest_users(&stack)? + 1..] };
            Some(((location(&stack), Activity::of_wait(libraries, sample.wait)), u64::from(sample.count)))
        });
        let ((location, activity), count) =
            busy.into_grouping_map().sum().into_iter().max_by(|a, b| (a.1, &a.0).cmp(&(b.1, &b.0)))?;
        Some((Helper { name, location, activity }, count))
    };
    let children = reading
        .children
        .iter()
        .filter_map(|child| describe(format!("process {} ({})", child.pid, child.name), &child.samples));
    let others = reading.threads.iter().filter(|thread| !std::ptr::eq(*thread, working));
    let threads = others.filter_map(|thread| describe(format!("thread {}", thread.name), &thread.samples));
    // Each kind of helper has an idle state, which explains nothing.
    let is_idle =
        |helper: &Helper| matches!(helper.activity, Activity::Requests | Activity::Queue | Activity::Child);
    let rank = |(helper, count): &(Helper, u64)| {
        (!helper.location.is_empty(), helper.activity != Activity::Lock, *count)
    };
    let best = |all: &mut dyn Iterator<Item = (Helper, u64)>| {
        all.filter(|(helper, _)| !is_idle(helper)).max_by_key(rank)
    };
    let (child, thread) = (best(&mut { children }), best(&mut { threads }));
    let waits_for_program = working
        .samples
        .first()
        .is_some_and(|usual| matches!(usual.wait, Wait::Child | Wait::Pipe | Wait::Poll | Wait::Sleep));
    let child = child.filter(|(child, _)| !child.location.is_empty() || waits_for_program);
    child.or(thread.filter(|(thread, _)| !thread.location.is_empty())).map(|(helper, _)| helper)
}
