//! Findings on how ranks wait for each other.

use itertools::Itertools;

use super::costs::{CPU_ADVICE, GPU_ADVICE, advice, cpu_trouble, gpu_trouble};
use super::parts::{noun, part_at};
use super::setting::{Setting, Words, subject};
use crate::digest::account::Part;
use crate::digest::record::Trait;
use crate::evidence::{Detail, Difference, LateRank, Pattern, Stand};
use crate::render::units::{bytes, counted, time};
use crate::report::CollectiveTotal;
use crate::text::{clipped, printable};

/// As `the data loader`.
pub(super) fn spent_in(difference: &Difference) -> String {
    match &difference.detail {
        Detail::Place(place) => part_at(difference.part, Some(place)),
        Detail::Name(name) => format!("compute ({})", clipped(&printable(name), 60)),
        _ => part_at(difference.part, None),
    }
}

pub(super) fn location(difference: Option<&Difference>) -> Option<String> {
    match &difference?.detail {
        Detail::Place(place) => place.location.as_deref().map(printable),
        _ => None,
    }
}

/// Where a late rank lost its time: a Python frame of its trace, or else the sampled line, or else an annotation.
pub(super) fn location_of(rank: &LateRank) -> Option<String> {
    let traced = location(rank.difference.as_ref());
    let frame = traced.clone().filter(|traced| traced.contains(".py:"));
    frame.or(rank.sampled_line.as_deref().map(printable)).or(traced)
}

/// The sampled line, unless the trace names a line itself.
fn line_from_samples(rank: &LateRank) -> Option<String> {
    location_of(rank).filter(|line| Some(line) != location(rank.difference.as_ref()).as_ref())
}

/// Sentences on the cause, which claim no more than was found.
pub(super) fn cause(rank: &LateRank) -> String {
    let cpu = rank.cpu.as_ref().map(|cpu| format!(" {}", cpu_trouble(cpu))).unwrap_or_default();
    let line = line_from_samples(rank)
        .map(|line| format!(" Its stacks show the time at {line}."))
        .unwrap_or_default();
    let Some(difference) = &rank.difference else {
        return format!("Nothing that it recorded stands out from the others.{line}{cpu}");
    };
    let detail = match &difference.detail {
        Detail::LargerInputs { own, others } => {
            format!(
                " Its inputs are larger: {} gets {:?}, and {:?} on the others.",
                printable(&own.operator),
                own.shape,
                others.shape
            )
        }
        Detail::SlowerGpu { longer_percent, has_same_inputs: true } => {
            format!(
                " The same kernels take {longer_percent:.0}% longer on inputs of the same size, so its GPU is slower."
            )
        }
        Detail::SlowerGpu { longer_percent, .. } => {
            format!(
                " It runs as many kernels as they do, and those take {longer_percent:.0}% longer, so its \
                 GPU is slower or its inputs are larger."
            )
        }
        _ => String::new(),
    };
    format!(
        "It spent {} more than the others in {}.{detail}{line}{cpu}",
        time(difference.more_us),
        spent_in(difference)
    )
}

/// The cause as the end of a headline.
fn cause_clause(rank: &LateRank) -> String {
    let difference = rank.difference.as_ref().map(|difference| match &difference.detail {
        Detail::LargerInputs { own, others } => {
            format!(" while it computes on larger inputs, {:?} against {:?}", own.shape, others.shape)
        }
        Detail::SlowerGpu { longer_percent, .. } => {
            format!(" while its kernels take {longer_percent:.0}% longer")
        }
        _ => format!(" while it is in {}", spent_in(difference)),
    });
    let cpu = if rank.cpu.is_some() { "; its CPU is throttled" } else { "" };
    let gpu = if rank.gpu.is_some() { "; its GPU was throttled or hot" } else { "" };
    let line = line_from_samples(rank).map(|line| format!(", at {line}")).unwrap_or_default();
    format!("{}{line}{cpu}{gpu}", difference.unwrap_or_default())
}

fn next_step(pattern: Pattern, rank: &LateRank, setting: &Setting<'_>) -> String {
    let difference = rank.difference.as_ref();
    let has_location = location_of(rank).is_some();
    let stacks = if has_location { "" } else { setting.ask_for_stacks() };
    match (pattern, difference.map(|difference| (difference.part, &difference.detail))) {
        _ if rank.cpu.is_some() => CPU_ADVICE.into(),
        _ if rank.gpu.is_some() => GPU_ADVICE.into(),
        (Pattern::Stage { .. }, _) => "Move layers from this stage to the others. The embedding and the \
            loss count as layers too."
            .into(),
        (_, Some((_, Detail::LargerInputs { .. }))) => "Give the ranks equal work: batch by tokens, or \
            group samples by length."
            .into(),
        (_, Some((Part::Compute, Detail::SlowerGpu { has_same_inputs: true, .. }))) => GPU_ADVICE.into(),
        (_, Some((Part::Compute, _))) if !setting.has(Trait::Shapes) => {
            "Trace again with --record shapes to compare its inputs. If they are the same, check its \
             node's clocks and load."
                .into()
        }
        (_, Some((Part::Compute, _))) => "Check its node's clocks and load, and look for work that only \
            this rank does."
            .into(),
        (Pattern::Periodic { .. }, Some((Part::HostCode, _))) => {
            format!(
                "Look for a checkpoint, an evaluation or logging on this rank alone, and do it in the \
                background.{stacks}"
            )
        }
        (Pattern::WholeNode, Some((Part::HostCode | Part::Launching, _))) => {
            format!("Check the node's load and the pod's CPU limit, or move the pod to another node.{stacks}")
        }
        (_, Some((Part::HostCode, _))) => format!(
            "Look for work that only this rank does, such as \
            logging, and take it out of the step.{stacks}"
        ),
        (_, Some((part, _))) => advice(part, has_location, setting),
        (_, None) => format!("View the ranks together with kubectl gputrace merge.{stacks}"),
    }
}

/// `ranks` holds the worst of `all` the late ranks.
pub(super) fn late(pattern: Pattern, ranks: &[LateRank], all: &[usize], setting: &Setting<'_>) -> Words {
    let (worst, count) = (&ranks[0], all.len());
    let node = setting.traces[worst.trace].node.as_ref().map(|node| clipped(node, 48));
    let who = clipped(setting.name(worst.trace), 64)
        + &node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let delay = worst.per_step_us.map_or_else(
        || format!("{:.0}% of the time", worst.delay_percent),
        |delay| format!("{} a step", time(delay)),
    );
    let (likely, cause_clause) = (if worst.tentative { "likely " } else { "" }, cause_clause(worst));
    let everyone = if count > 1 { setting.names(all) } else { who.clone() };
    let elsewhere =
        all.iter().filter(|&&trace| setting.traces[trace].node != setting.traces[worst.trace].node).count();
    let (title, headline) = match pattern {
        Pattern::Steady if count == 1 => (
            "A straggler holds the job back",
            format!("{who} is the {likely}straggler: the others wait {delay}{cause_clause}"),
        ),
        Pattern::Steady => (
            "Stragglers hold the job back",
            format!(
                "{who} is the worst of {count} {likely}stragglers: the others wait {delay}{cause_clause}"
            ),
        ),
        Pattern::WholeNode => (
            "A slow node holds the job back",
            format!(
                "Node {} is {likely}slow, with all {} of its traced ranks{}: the others wait {delay} \
                 for {}{cause_clause}",
                node.unwrap_or_default(),
                count - elsewhere,
                if elsewhere > 0 {
                    format!(", beside {}", counted(elsewhere, "other straggler"))
                } else {
                    String::new()
                },
                setting.name(worst.trace)
            ),
        ),
        Pattern::Spell { late_steps, steps } => (
            "A straggler held the job back for a while",
            format!(
                "{who} was the straggler for {late_steps} steps in a row, of {steps}: over all of them, \
                 the others wait {delay}{cause_clause}"
            ),
        ),
        Pattern::Periodic { stalls, stall_us, steps } => (
            "A rank stalls the job at some steps",
            format!(
                "{who} stalled the job {stalls} times in {steps} steps: the others wait {} each time{cause_clause}{}",
                time(stall_us),
                if count > 1 { format!("; {} stall it", setting.names(all)) } else { String::new() }
            ),
        ),
        Pattern::Stage { work_ratio } => (
            "A pipeline stage is slower than the others",
            format!(
                "The pipeline is uneven: {everyone} work{} {work_ratio:.1} times as long as the other \
                 stages, which wait {delay}",
                if count > 1 { " up to" } else { "s" }
            ),
        ),
    };
    let came_last =
        matches!(pattern, Pattern::Steady | Pattern::WholeNode) && worst.last_in * 8 > worst.collectives;
    let sentences = [
        Some(format!(
            "The others waited {} for {who}, or {:.0}% of the compared time.",
            time(worst.delay_us),
            worst.delay_percent
        )),
        came_last.then(|| {
            format!("It came last to {} of {}.", worst.last_in, counted(worst.collectives, "collective"))
        }),
        Some(cause(worst)),
        worst.gpu.as_ref().map(gpu_trouble),
        nodes_of(all, setting),
        other_causes(ranks, setting),
        worst.tentative.then(|| "With fewer than three whole steps, this may not hold in others.".to_owned()),
    ];
    let words = Words::new(
        title,
        subject(&headline),
        sentences.into_iter().flatten().join(" "),
        next_step(pattern, worst, setting),
    );
    Words { location: location_of(worst), ..words }
}

/// A sentence, if the ranks are on a few nodes.
fn nodes_of(traces: &[usize], setting: &Setting<'_>) -> Option<String> {
    let nodes =
        traces.iter().filter_map(|&trace| setting.traces[trace].node.as_deref()).unique().collect_vec();
    let list = || nodes.iter().map(|node| clipped(node, 48)).join(", ");
    (traces.len() > 1 && (1..=4).contains(&nodes.len()))
        .then(|| format!("The {} ranks are on {}.", traces.len(), list()))
}

/// Sentences on late ranks whose cause is not the worst one's.
fn other_causes(ranks: &[LateRank], setting: &Setting<'_>) -> Option<String> {
    let causes = ranks.iter().filter_map(|rank| Some((rank.trace, spent_in(rank.difference.as_ref()?))));
    let others =
        causes.unique_by(|(_, cause)| cause.clone()).filter(|(trace, _)| *trace != ranks[0].trace).take(2);
    let sentences = others
        .map(|(trace, cause)| format!("{} is late in {cause}.", subject(setting.name(trace))))
        .join(" ");
    (!sentences.is_empty()).then_some(sentences)
}

pub(super) fn amount(per_step_us: Option<f64>, percent: f64) -> String {
    per_step_us.map_or_else(
        || format!("{percent:.0}% of the time"),
        |each| format!("{} a step, or {percent:.0}%", time(each)),
    )
}

pub(super) fn rotating(
    late_ranks: usize,
    steps: usize,
    suspect: Option<Part>,
    amount: &str,
    setting: &Setting<'_>,
) -> Words {
    let turns = if late_ranks > 1 {
        format!(" In {steps} steps, {late_ranks} ranks took a turn as the latest.")
    } else {
        String::new()
    };
    let cause = suspect.map(|part| format!(", probably because of {}", noun(part))).unwrap_or_default();
    let next_step = match suspect {
        Some(part) if part != Part::HostCode => advice(part, false, setting),
        _ => format!(
            "Look for garbage collection that the ranks do not run at the same step, batches of uneven size, or ranks that \
             share too few CPUs.{}",
            setting.ask_for_stacks()
        ),
    };
    Words::new(
        "Another rank is late each time",
        format!("Another rank is late each time, and the others wait {amount}{cause}"),
        format!("Every rank waits for others, at a cost of {amount}{cause}.{turns} None is to blame alone."),
        next_step,
    )
}

pub(super) fn bubble(lighter: &[usize], amount: &str, setting: &Setting<'_>) -> Words {
    const TITLE: &str = "The pipeline's schedule leaves its stages idle";
    const ADVICE: &str = "Use more microbatches, or an interleaved schedule. With S stages and M \
        microbatches, the bubble is (S-1)/(M+S-1).";
    if lighter.is_empty() {
        let evidence =
            format!("All ranks work about as long, and each waits for the stages beside it for {amount}.");
        return Words::new(
            TITLE,
            format!("The pipeline's stages are even, and its bubble takes {amount}"),
            evidence,
            ADVICE,
        );
    }
    let names = setting.names(lighter);
    Words::new(
        TITLE,
        format!(
            "The pipeline's bubble takes {amount}, and there is less work on {names} than on the other stages"
        ),
        format!(
            "A typical stage waits for those beside it for {amount}. The wait is longer still on {names}, \
             with less work."
        ),
        format!("Move layers to the lighter stages. {ADVICE}"),
    )
}

pub(super) fn slow_transfer(collective: &CollectiveTotal, usual: f64, percent: f64) -> Words {
    let bandwidth = collective.bus_gigabytes_per_second.unwrap_or(0.0);
    let (operation, size) = (&collective.operation, bytes(collective.bytes.unwrap_or(0)));
    Words::new(
        "Transfers between ranks are slow",
        format!("Transfers run at only {bandwidth:.1} GB/s, and take {percent:.0}% of the time"),
        format!(
            "Each {operation} of {size} in the group \"{}\" takes {} after its last rank has come. That is a bus bandwidth of \
             {bandwidth:.1} GB/s, where a network for such GPUs usually gives {usual:.0} GB/s or more.",
            printable(&collective.group),
            time(collective.transfer_us),
        ),
        "Set NCCL_DEBUG=INFO to see whether the job fell back to sockets, and test the links of these \
         nodes with nccl-tests.",
    )
}

pub(super) fn hang(stands: &[Stand], suspects: &[usize], length_us: f64, setting: &Setting<'_>) -> Words {
    let describe = |stand: &Stand| {
        let (who, is_one) = (setting.names(&stand.traces), stand.traces.len() == 1);
        let verb = |one: &'static str, several: &'static str| if is_one { one } else { several };
        let Some(at) = &stand.at else {
            return format!("{who} {} operators but no collective", verb("runs", "run"));
        };
        let location =
            at.location.as_ref().map(|location| format!(" at {}", printable(location))).unwrap_or_default();
        match (at.in_collective, &at.call) {
            (true, call) => format!(
                "{who} {} in {}{location}",
                verb("waits", "wait"),
                printable(call.as_deref().unwrap_or("a collective"))
            ),
            (false, Some(call)) => {
                format!("{who} {} in {}{location}", verb("stands", "stand"), printable(call))
            }
            (false, None) => format!("{who} {} not joined it", verb("has", "have")),
        }
    };
    let suspect =
        stands.iter().find(|stand| suspects.first().is_some_and(|first| stand.traces.contains(first)));
    let headline = match suspect {
        Some(suspect) if suspect.at.as_ref().is_some_and(|at| at.call.is_none()) => {
            format!("The job looks hung: {}, and {}", describe(&stands[0]), describe(suspect))
        }
        Some(suspect) => format!("The job looks hung: {}, while {}", describe(suspect), describe(&stands[0])),
        None => format!("The job looks hung: {}", stands.iter().take(2).map(describe).join(", and ")),
    };
    let nodes = nodes_of(suspects, setting).map(|nodes| format!(" {nodes}")).unwrap_or_default();
    let all = stands.iter().take(4).map(|stand| subject(&describe(stand)) + ".").join(" ");
    let evidence = format!(
        "No traced rank finished a collective in the last {} of the trace. {all}{nodes}",
        time(length_us)
    );
    let next_step = "A step that is longer than the trace looks the same. To tell, and for each rank's line, run \
        kubectl gputrace why TARGET.";
    let location =
        suspect.unwrap_or(&stands[0]).at.as_ref().and_then(|at| at.location.as_deref().map(printable));
    Words { location, ..Words::new("The job does not move", headline, evidence, next_step) }
}
