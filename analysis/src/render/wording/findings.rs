//! Turns evidence into the findings and stragglers of a report.

use super::costs::{CPU_ADVICE, GPU_ADVICE, cpu_trouble, gpu_trouble};
use super::setting::{Setting, Words};
use super::{caveats, costs, ranks};
use crate::evidence::{Evidence, LateRank, Observation};
use crate::report::{Finding, Straggler};

pub(crate) struct Worded {
    pub finding: Finding,
    /// The finding in one clause, for the verdict.
    pub headline: String,
}

pub(crate) fn word(observation: &Observation, setting: &Setting<'_>) -> Worded {
    let (kind, words) = (observation.evidence.kind(), words(observation, setting));
    let finding = Finding {
        kind,
        title: words.title,
        evidence: words.evidence,
        next_step: words.next_step,
        percent: observation.percent,
        gain_percent: observation.percent.filter(|_| !kind.is_caveat()),
        location: words.location,
        ..Finding::default()
    };
    Worded {
        finding: finding.about(observation.traces.iter().map(|&trace| setting.name(trace))),
        headline: words.headline,
    }
}

fn words(observation: &Observation, setting: &Setting<'_>) -> Words {
    let (traces, percent) = (&observation.traces, observation.cost());
    match observation.evidence {
        Evidence::Hang { ref stands, length_us } => ranks::hang(stands, traces, length_us, setting),
        Evidence::NothingRecorded { others } => caveats::nothing_recorded(traces, others, setting),
        Evidence::NoGpuEvents { events } => costs::no_gpu_events(events),
        Evidence::Late { pattern, ref ranks } => ranks::late(pattern, ranks, traces, setting),
        Evidence::Rotating { late_ranks, steps, per_step_us, suspect } => {
            ranks::rotating(late_ranks, steps, suspect, &ranks::amount(per_step_us, percent), setting)
        }
        Evidence::Bubble { ref lighter, per_step_us } => {
            ranks::bubble(lighter, &ranks::amount(per_step_us, percent), setting)
        }
        Evidence::SlowTransfer { ref collective, usual_gigabytes_per_second } => {
            ranks::slow_transfer(collective, usual_gigabytes_per_second, percent)
        }
        Evidence::Part(ref cost) => costs::part(cost, percent, setting),
        Evidence::Communication { may_be_waiting, overlap_percent } => {
            costs::communication(may_be_waiting, overlap_percent, percent, setting)
        }
        Evidence::PageableCopies(ref copies) => costs::pageable_copies(copies, percent),
        Evidence::NoTensorCores => costs::no_tensor_cores(percent),
        Evidence::GpuThrottled(ref health) => {
            let title = "A GPU was throttled or hot";
            Words::new(title, title, gpu_trouble(health), GPU_ADVICE)
        }
        Evidence::CpuThrottled(ref cpu) => {
            let headline = format!(
                "The CPU limit stops the job in {:.0}% of the scheduler's periods",
                cpu.periods_percent
            );
            Words::new("The pod's CPU limit holds the job back", headline, cpu_trouble(cpu), CPU_ADVICE)
        }
        Evidence::IncompleteRecord { damaged, lost_kernels, ref unknown } => {
            let mut words =
                caveats::incomplete_record(damaged, lost_kernels, unknown.as_ref(), observation.percent);
            if traces.len() < setting.traces.len() {
                words.headline = format!("{} on {}", words.headline, setting.names(traces));
            }
            words
        }
        Evidence::SingleStall { length_us, ref difference } => {
            caveats::single_stall(setting.name(traces[0]), length_us, difference.as_ref())
        }
        Evidence::CannotCompare(obstacle) => caveats::cannot_compare(obstacle, traces, setting),
        Evidence::Partial { compared, traced, expected, is_size_known } => caveats::partial(
            compared,
            traced,
            &format!("{}{expected}", if is_size_known { "" } else { "at least " }),
        ),
        Evidence::StartSkew { skew_us, shared_us } => caveats::start_skew(skew_us, shared_us),
        Evidence::NoWholeStep { length_us } => caveats::no_whole_step(length_us, setting),
        Evidence::SeparateJobs { count } => caveats::separate_jobs(count),
    }
}

pub(crate) fn word_stragglers(observation: &Observation, setting: &Setting<'_>) -> Vec<Straggler> {
    let Evidence::Late { ranks, .. } = &observation.evidence else { return Vec::new() };
    let straggler = |late: &LateRank| {
        let trace = &setting.traces[late.trace];
        Straggler {
            rank: trace.rank,
            name: trace.name.clone(),
            file: trace.file.to_owned(),
            trace: late.trace,
            node: trace.node.clone(),
            pod: trace.pod.clone(),
            delay_us: late.delay_us,
            delay_percent: late.delay_percent,
            delay_per_step_us: late.per_step_us,
            last_in: late.last_in,
            collectives: late.collectives,
            activity: late.activity.clone(),
            cause: ranks::cause(late),
            location: ranks::location_of(late),
            gpu: late.gpu.as_ref().map(gpu_trouble),
            tentative: late.tentative,
        }
    };
    ranks.iter().map(straggler).collect()
}
