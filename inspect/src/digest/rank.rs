//! One process, reduced to what the comparison of ranks needs.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::activity::Activity;
use super::effort::{Effort, Worker};
use super::helper::Helper;
use super::places::{Place, places, total, working_thread};
use super::progress::Progress;
use super::purpose::Purpose;
use crate::history::{Call, History, Recorder, seconds_between};
use crate::inspection::{Inspection, Process, Surroundings};
use crate::reading::{Reading, Sample, Thread, Wait};

/// Fewer samples do not show that a thread stands still.
const LEAST_SAMPLES: u32 = 3;
/// A thread that polls is caught between two polls in up to one sample of this many.
const STRAY_SAMPLES: u32 = 1000;
/// From this use on, a host that spins at one line is waiting for its GPU.
const BUSY_GPU_PERCENT: f64 = 90.0;
const MODEL_CODE: [&str; 4] = ["nn/", "optim/", "autograd/", "cuda/graphs.py"];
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
    /// Another rank has the same single GPU, so that GPU's use says nothing of this one.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub shares_its_gpu: bool,
    pub effort: Effort,
    pub sleeps: u64,
    pub cpu_wait_percent: f64,
    pub sleep_left_seconds: Option<f64>,
    pub purpose: Purpose,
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

impl RankDigest {
    /// Also gives the samples of the thread that does its work. `usual_stack` and `shares_its_gpu` are left to the node.
    pub fn of(inspection: &Inspection) -> (Self, &[Sample]) {
        let Inspection { process, surroundings, reading, .. } = inspection;
        let thread = working_thread(reading);
        let samples = thread.map_or(&[][..], |thread| &thread.samples);
        let is_still = stands_still(reading, samples);
        let mut places = places(reading, samples);
        // `.item()` and `.cpu()` have no frame, and spin. Unlike Python code, they let go of the GIL.
        let holds_gil = total(samples.iter().filter(|sample| sample.holds_gil)) > total(samples) / 2;
        if is_still && !holds_gil && surroundings.has_busy_gpu(BUSY_GPU_PERCENT) {
            let running = places
                .iter_mut()
                .filter(|place| matches!(place.activity, Activity::Python | Activity::PyTorch));
            running.for_each(|place| place.activity = Activity::Device);
        }
        let has_group_thread = reading
            .kernel_threads
            .iter()
            .cartesian_product(PROCESS_GROUP_THREADS)
            .any(|(thread, start)| thread.name.starts_with(start));
        let runs_torch = samples
            .iter()
            .flat_map(|sample| reading.stack(sample))
            .any(|frame| MODEL_CODE.iter().any(|part| frame.is_in_torch(part)));
        let activity = places.first().map(|usual| usual.activity).unwrap_or_default();
        let history = reading.recorder.history();
        let digest = Self {
            process: process.clone(),
            surroundings: surroundings.clone(),
            seconds: reading.seconds,
            samples: total(samples),
            usual_stack: 0,
            is_still,
            runs_torch,
            shares_its_gpu: false,
            effort: thread
                .map(|thread| Effort::of(reading, &Worker { thread, activity, is_still, runs_torch }))
                .unwrap_or_default(),
            sleeps: thread.map_or(0, |thread| thread.sleeps),
            cpu_wait_percent: thread.map_or(0.0, |thread| thread.cpu_wait_percent),
            sleep_left_seconds: thread.and_then(|thread| thread.sleep_left_seconds),
            purpose: Purpose::of(reading),
            has_process_group: reading.rank.is_some() || history.is_some() || has_group_thread,
            is_leftover: reading.is_bare_fork && reading.rank.is_some(),
            helper: thread
                .filter(|_| places.iter().any(|place| place.activity.may_wait_for_helper()))
                .and_then(|thread| Helper::of(reading, thread)),
            places,
            progress: history.and_then(|history| {
                Progress::of(
                    &without_side_threads(history, reading, thread),
                    reading.ended_us,
                    reading.seconds,
                )
            }),
            recorder: if history.is_some() { Recorder::Unused } else { reading.recorder.clone() },
            stacks_error: reading.stacks_error.clone(),
        };
        (digest, samples)
    }
}

/// Leaves out the calls of threads that the script has started beside its work, such as a heartbeat. They go on
/// while the job hangs. A call in which such a thread is stuck stays, since the work may be waiting for it.
fn without_side_threads(history: &History, reading: &Reading, working: Option<&Thread>) -> History {
    let is_side_thread = |thread: &Thread| {
        let root = thread.samples.first().and_then(|usual| reading.stack(usual).first().copied());
        root.is_some_and(|root| root.is_standard("/threading.py", "_bootstrap"))
            && working
                .is_some_and(|working| !std::ptr::eq(working, thread) && reading.issues_collectives(working))
    };
    let is_aside =
        history.kinds.iter().map(|kind| reading.issuer(kind).is_some_and(is_side_thread)).collect_vec();
    let mut history = history.clone();
    if is_aside.contains(&true) {
        let is_new = |call: &Call| seconds_between(call.issued_us, reading.ended_us) <= reading.seconds;
        history
            .calls
            .retain(|call| is_aside.get(call.kind) != Some(&true) || !call.is_finished && !is_new(call));
        history.issued_meanwhile = history.calls.iter().filter(|call| is_new(call)).count() as u64;
    }
    history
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
