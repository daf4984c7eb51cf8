//! Findings on what the traces lack, and so on how far a verdict holds.

use super::waits::MIN_COLLECTIVES;
use crate::render::units::{counted, time};
use crate::report::{Finding, FindingKind};

pub(super) fn nothing_recorded(names: &[&str], recorded: usize) -> Finding {
    let others =
        if recorded == 0 { String::new() } else { format!(", while {} did", counted(recorded, "other")) };
    let evidence = format!(
        "{} ran no PyTorch operator during the trace{others}. A process that is idle, between two long \
         steps or stuck looks alike in a trace.",
        counted(names.len(), "process"),
    );
    let next_step = "Trace for longer than a step. If that is empty too, run py-spy dump --native on each. NCCL's flight recorder (TORCH_NCCL_TRACE_BUFFER_SIZE=2000 and \
                     TORCH_NCCL_DUMP_ON_TIMEOUT=1) shows which collective each rank is in.";
    Finding::new(FindingKind::NothingRecorded, "Recorded nothing", evidence, next_step)
        .about(names.iter().copied())
}

fn cannot_compare(evidence: String, next_step: &str) -> Finding {
    Finding::new(FindingKind::CannotCompare, "Cannot tell whether there is a straggler", evidence, next_step)
}

pub(super) fn too_few_ranks() -> Finding {
    cannot_compare(
        "Too few ranks: it takes the traces of two or more.".into(),
        "Trace all ranks of the job together.",
    )
}

pub(super) fn no_shared_window() -> Finding {
    cannot_compare(
        "No two traces cover the same time.".into(),
        "Trace the ranks with one request, and check that the nodes' clocks agree.",
    )
}

pub(super) fn too_few_collectives(count: usize) -> Finding {
    let evidence = format!("Too few collectives: the traces share {count}, and it takes {MIN_COLLECTIVES}.");
    cannot_compare(evidence, "If the processes do work together, trace for longer, or set iterations: 5.")
}

pub(super) fn start_skew(skew: f64, shared: f64) -> Finding {
    let evidence = format!(
        "The traces begin up to {} apart, so ranks were compared over the {} that they share. Each trace's own \
         figures cover all of it, waiting for a later rank included.",
        time(skew),
        time(shared),
    );
    Finding::new(
        FindingKind::StartSkew,
        "The traces did not start together",
        evidence,
        "Trace by duration, with one request.",
    )
}

pub(super) fn partial(reasons: &[String]) -> Finding {
    let next_step = "To compare all of a job, trace all its ranks together, and run kubectl gputrace analyze on the files.";
    Finding::new(
        FindingKind::PartialComparison,
        "Only a part of the job was compared",
        reasons.join(" "),
        next_step,
    )
}

pub(super) fn no_whole_step(length: f64) -> Finding {
    let evidence = format!(
        "No step begins and ends in the {} that were analyzed, so the figures may describe only a part of one.",
        time(length),
    );
    let next_step = "For a training job, set iterations: 5 in place of a duration. A server has no steps: trace it for longer.";
    Finding::new(FindingKind::NoWholeStep, "No whole step", evidence, next_step)
}

pub(super) fn single_stall(name: &str, length: f64) -> Finding {
    let evidence = format!(
        "The others once waited {} for {name}. The traces do not show that this repeats.",
        time(length)
    );
    Finding::new(
        FindingKind::SingleStall,
        "One long wait",
        evidence,
        "Trace more steps, such as with iterations: 10.",
    )
}

pub(super) fn separate_jobs(count: usize) -> Finding {
    let evidence =
        format!("Traces that share a rank or differ in world size were analyzed apart, as {count} jobs.");
    let next_step = "Analyze one job at a time, or compare two with kubectl gputrace diff.";
    Finding::new(FindingKind::SeparateJobs, "These are separate jobs", evidence, next_step)
}
