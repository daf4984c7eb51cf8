//! Findings on one process's time, and advice that fits its job.

use super::parts::{noun, part_at};
use super::setting::{Setting, Words};
use crate::digest::account::Part;
use crate::digest::record::Trait;
use crate::digest::summary::Copies;
use crate::evidence::PartCost;
use crate::member::{CpuThrottling, GpuHealth};
use crate::render::units::{bytes, capitalized, counted, lowercased, time};
use crate::text::printable;

pub const GPU_ADVICE: &str =
    "Check the node's cooling and power limit with nvidia-smi -q -d TEMPERATURE,POWER,PERFORMANCE.";
pub const LOADER_ADVICE: &str =
    "Raise the DataLoader's num_workers and prefetch_factor, and check the speed of its storage.";
pub const COLLECTOR_ADVICE: &str =
    "Call gc.freeze() after start-up, or gc.disable() and collect on all ranks at the same step.";
pub const CPU_ADVICE: &str =
    "Raise or remove the container's CPU limit, or run fewer threads and loader workers.";

/// `has_location` says whether the place in the program is known.
pub(super) fn advice(part: Part, has_location: bool, setting: &Setting<'_>) -> String {
    let stacks = if has_location { "" } else { setting.ask_for_stacks() };
    match part {
        Part::DataLoader => LOADER_ADVICE.into(),
        Part::HostCode if setting.has(Trait::Training) => {
            format!(
                "Move that work into the data loader's workers or a background thread, or do it less \
                often.{stacks}"
            )
        }
        Part::HostCode => format!(
            "Make that work faster, or overlap it with the model's. A server may also just lack requests.{stacks}"
        ),
        Part::Sync => format!(
            "Move .item(), .cpu() and prints of tensors out of the step, or do them \
            every few steps.{stacks}"
        ),
        Part::Allocator => {
            "Remove calls of torch.cuda.empty_cache(). If memory is nearly full, use a smaller batch, or set \
                            PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."
                .into()
        }
        Part::GarbageCollection => COLLECTOR_ADVICE.into(),
        Part::Launching if setting.has(Trait::CudaGraphs) => {
            "Capture more of the step in its CUDA graphs, or use a larger batch.".into()
        }
        Part::Launching if setting.has(Trait::Compiled) => {
            "Use CUDA graphs, as torch.compile(mode=\"reduce-overhead\") does, or a larger batch.".into()
        }
        Part::Launching => {
            "Launch fewer, larger kernels: use torch.compile, CUDA graphs or a larger batch.".into()
        }
        Part::OtherGpus => "Run one process for each GPU, or pipeline smaller batches so that the GPUs \
            work at once."
            .into(),
        Part::Copies => {
            "Check its PCIe link with nvidia-smi -q, and that it copies from pinned memory.".into()
        }
        Part::Profiler if setting.has(Trait::Stacks) || setting.has(Trait::Shapes) => {
            "The job does not lose this time when it is not traced. A trace without stacks and shapes \
             costs less."
                .into()
        }
        Part::Profiler => "The job does not lose this time when it is not traced. A longer trace makes it \
            a smaller share."
            .into(),
        Part::WarmUp => "Trace again once the job runs steadily. If this never ends, its input shapes keep \
            changing."
            .into(),
        _ => format!("See what the host does in the gaps with kubectl gputrace merge.{stacks}"),
    }
}

pub(super) fn part(cost: &PartCost, percent: f64, setting: &Setting<'_>) -> Words {
    let title = match cost.part {
        Part::DataLoader => "Waiting for the data loader",
        Part::HostCode => "Time goes to the program's own code",
        Part::Sync => "Blocked in host syncs",
        Part::Allocator => "Stalls in the GPU's memory allocator",
        Part::GarbageCollection => "Stalls in garbage collection",
        Part::Launching => "Bound by kernel launches",
        Part::OtherGpus => "The GPUs of one process take turns",
        Part::Profiler => "The profiler itself caused gaps",
        Part::WarmUp => "The trace shows start-up",
        _ => "Little work reaches the GPU",
    };
    let (whole, amount) = match cost.per_step_us {
        Some(per_step) => ("a step", format!("{} of a mean step", time(per_step))),
        None => ("the trace", format!("{} of the trace", time(cost.total_us))),
    };
    let place = part_at(cost.part, cost.place.as_ref());
    let headline = match cost.part {
        Part::OtherGpus => format!(
            "Each of {} GPUs is idle for about {percent:.0}% of {whole} while another works",
            cost.gpus
        ),
        Part::Unexplained => {
            format!("The GPU is idle for {percent:.0}% of {whole}, and the trace does not show why")
        }
        Part::Launching => {
            format!("The GPU is idle for {percent:.0}% of {whole} in short gaps between kernel launches")
        }
        Part::Sync => format!("The GPU is idle for {percent:.0}% of {whole} after {place}"),
        Part::Profiler | Part::WarmUp => format!("{percent:.0}% of the time is {}", noun(cost.part)),
        _ if cost.on_gpu => {
            format!("The GPU is idle for {percent:.0}% of {whole} while the host is in {place}")
        }
        _ => format!("{percent:.0}% of {whole} goes to {place}"),
    };
    let headline =
        if cost.is_in_one_step { format!("{headline}, nearly all of it in one step") } else { headline };
    let detail = match cost.part {
        Part::DataLoader => format!(" The trace fetches {}.", counted(cost.count, "batch")),
        Part::Sync if cost.count > 0 => {
            format!(" The trace has {}, and the GPU's queue runs empty in them.", counted(cost.count, "sync"))
        }
        Part::Launching if cost.count > 0 => {
            let launches = counted(cost.count, "launch");
            format!(
                " The gaps are under 1 ms each, among {launches}. They are shorter when no profiler records."
            )
        }
        Part::WarmUp => " It compiles code, loads kernels, or tries out algorithms for convolutions.".into(),
        _ => String::new(),
    };
    let location = cost.place.as_ref().and_then(|place| place.location.clone());
    let evidence = format!("{}. That is {amount}.{detail}", capitalized(&headline));
    Words {
        location: location.clone(),
        ..Words::new(title, headline, evidence, advice(cost.part, location.is_some(), setting))
    }
}

pub(super) fn communication(
    may_be_waiting: bool,
    overlap: Option<f64>,
    percent: f64,
    setting: &Setting<'_>,
) -> Words {
    let headline = format!("Communication that no compute hides takes {percent:.0}% of the time");
    let overlap =
        overlap.map(|overlap| format!(" Compute covers {overlap:.0}% of communication.")).unwrap_or_default();
    let remedy = if setting.has(Trait::Fsdp) {
        "Prefetch FSDP's all-gathers earlier, or shard over fewer ranks."
    } else if setting.has(Trait::Ddp) {
        "Tune DDP's bucket_cap_mb, or accumulate gradients under no_sync()."
    } else if setting.has(Trait::Training) {
        "Start collectives earlier with async_op=True, or do more work between them."
    } else {
        "Split the model over fewer GPUs, or use larger batches."
    };
    let (doubt, next_step) = if may_be_waiting {
        (
            "It may be waiting for a rank that was not compared.",
            format!("Trace all ranks together to tell. If none is late, {}", lowercased(remedy)),
        )
    } else {
        ("Waiting for other ranks is not counted in it.", remedy.into())
    };
    Words::new(
        "Communication is not overlapped",
        &headline,
        format!("{headline}. {doubt}{overlap}"),
        next_step,
    )
}

pub(super) fn pageable_copies(copies: &Copies, percent: f64) -> Words {
    let size = if copies.bytes > 0 { format!(" of {} in all", bytes(copies.bytes)) } else { String::new() };
    Words::new(
        "Copies from pageable memory",
        format!("Copies from pageable memory take {percent:.0}% of the time"),
        format!(
            "{} to the GPU{size} came from pageable memory, in {}.",
            counted(copies.count, "copy"),
            time(copies.total_us)
        ),
        "Use pinned memory, as pin_memory=True on a DataLoader does, and copy with .to(device, non_blocking=True).",
    )
}

pub(super) fn no_tensor_cores(percent: f64) -> Words {
    let headline = format!("Matrix products in FP32 take {percent:.0}% of the time");
    Words::new(
        "Matrix products use no tensor cores",
        &headline,
        format!("{headline}, by the names of their kernels."),
        "Use torch.autocast with bfloat16, or torch.set_float32_matmul_precision(\"high\"), if the model's \
         accuracy allows.",
    )
}

pub(super) fn no_gpu_events(events: u64) -> Words {
    let title = "No GPU events, though the process holds a GPU";
    Words::new(
        title,
        title,
        format!("The trace has {} on the CPU and none on a GPU.", counted(events, "event")),
        "If the GPU was not idle, CUPTI could not record. Stop other profilers, such as Nsight, and set \
         KINETO_LOG_LEVEL=0 to have the process log why.",
    )
}

/// A sentence.
/// A sentence on a GPU that was throttled or hot.
pub fn gpu_trouble(health: &GpuHealth) -> String {
    let mut parts = Vec::new();
    if health.is_throttled() {
        let reasons: Vec<_> =
            health.throttle_reasons.iter().take(8).map(|reason| printable(reason)).collect();
        let reasons = if reasons.is_empty() { String::new() } else { format!(" ({})", reasons.join(", ")) };
        parts.push(format!("was throttled in {:.0}% of samples{reasons}", health.throttled_percent));
    }
    parts.extend(health.heat().map(|heat| format!("was hot, at up to {heat} °C")));
    let clocks = match (health.min_sm_clock_mhz, health.max_sm_clock_mhz) {
        (Some(low), Some(high)) if low < high => format!("; its SM clock ran from {low} to {high} MHz"),
        (Some(low), _) => format!("; its SM clock ran at {low} MHz"),
        _ => String::new(),
    };
    format!("Its GPU {}{clocks}.", parts.join(" and "))
}

/// A sentence.
/// A sentence on a container that its CPU limit stopped.
pub fn cpu_trouble(cpu: &CpuThrottling) -> String {
    let limit = cpu.limit_cores.map(|cores| format!(" of {}", counted(cores, "core"))).unwrap_or_default();
    format!(
        "Its container was stopped at its CPU limit{limit} in {:.0}% of the scheduler's periods.",
        cpu.periods_percent
    )
}
