//! What a trace is expected to cost, and how long a one fits below the limits of its processes.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::candidate::{Candidate, Limit, Resource};
use crate::order::RecordOptions;
use crate::reason::{Failure, Reason};
use crate::sample::{Sample, Samples};

pub const MIB: u64 = 1 << 20;

/// The price of a process that has not been sampled. `docs/performance.md` has that of a flat-out
/// loop of tiny operators, which this covers.
const WORST_CASE: Cost = Cost { memory: 2560 * MIB, file: 384 * MIB };
/// A CUDA graph of tiny kernels writes more than any Python loop. `docs/gpu-check.md` has its rate.
const WORST_FILE_ON_GPU: u64 = 512 * MIB;
/// With stacks, each call of a Python function is an event too.
const WORST_CASE_FACTOR_WITH_STACKS: u64 = 4;
/// A trace may be this many times as dense as its sample.
const MARGIN: u64 = 2;
/// PyTorch takes this many bytes of memory for each byte of the file. A short sample can show
/// less, when it reuses memory that the process had freed.
const MEMORY_PER_FILE_BYTE: u64 = 6;
/// Set aside for loading CUPTI and for its records of the warm-up. `docs/gpu-check.md` has what they took.
const ATTACH_MEMORY: u64 = 256 * MIB;
/// How late libkineto may stop.
const OVERRUN: Duration = Duration::from_millis(25);

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// What the process's memory grows by.
    pub memory: u64,
    pub file: u64,
}

/// What tracing one process is expected to take at most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Price {
    pub per_second: Cost,
    /// Memory that a trace of any length takes.
    fixed_memory: u64,
}

impl Price {
    /// From the process's longest or densest sample, whichever costs more. With none it is the worst case.
    pub fn of(process: &Candidate, record: RecordOptions) -> Self {
        let (worst, Samples { longest, densest, .. }) = (Self::worst_case(process, record), process.samples);
        let Some(longest) = longest else { return worst };
        let usual = rate(&longest, process.cpu_percent, worst.per_second);
        // The longest sample already answers for the CPU time that was not seen.
        let peak = densest.map(|densest| rate(&densest, 0, worst.per_second)).unwrap_or_default();
        Self {
            per_second: Cost { memory: usual.memory.max(peak.memory), file: usual.file.max(peak.file) },
            ..worst
        }
    }

    pub fn worst_case(process: &Candidate, record: RecordOptions) -> Self {
        let factor =
            if record.stacks || process.always_records_stacks { WORST_CASE_FACTOR_WITH_STACKS } else { 1 };
        let file = (WORST_CASE.file * factor).max(if process.uses_gpu { WORST_FILE_ON_GPU } else { 0 });
        Self {
            per_second: Cost { memory: WORST_CASE.memory * factor, file },
            fixed_memory: if process.attach_time.is_zero() { 0 } else { ATTACH_MEMORY },
        }
    }

    /// What a trace of this length may add to the process's memory, in bytes.
    pub fn memory(&self, length: Duration) -> u64 {
        self.fixed_memory.saturating_add(over(self.per_second.memory, length))
    }
}

/// The bytes of a trace of this length.
fn over(per_second: u64, length: Duration) -> u64 {
    (u128::from(per_second) * length.saturating_add(OVERRUN).as_millis() / 1000)
        .try_into()
        .unwrap_or(u64::MAX)
}

/// The cost of a second, for a process that usually wants this much of a core.
///
/// A process that was starved in its sample may get all the CPU that it wants in the trace. And a
/// sample may fall between two bursts of work, so the CPU time that it did not see has the worst price.
fn rate(sample: &Sample, usual_cpu_percent: u32, worst: Cost) -> Cost {
    let (used, waited) = (u64::from(sample.cpu_percent), u64::from(sample.waiting_percent));
    let unseen_percent = u64::from(usual_cpu_percent.min(100)).saturating_sub((used + waited) * MARGIN);
    let millis = u64::try_from(sample.length.as_millis()).unwrap_or(u64::MAX).max(1);
    let price = |seen: u64, worst: u64| {
        let unstarved = seen.saturating_add(seen.saturating_mul(waited) / used.max(1));
        (unstarved.saturating_mul(1000 * MARGIN) / millis).saturating_add(worst * unseen_percent / 100)
    };
    let memory = sample.memory_bytes.max(sample.file_bytes.saturating_mul(MEMORY_PER_FILE_BYTE));
    Cost { memory: price(memory, worst.memory), file: price(sample.file_bytes, worst.file) }
}

/// One limit, with the traces of all the processes that are below it.
#[derive(Clone, Debug)]
pub struct Budget<'a> {
    limit: &'a Limit,
    per_second: u64,
    fixed: u64,
}

/// Of the limits of these processes, the one that leaves room for the shortest trace.
pub fn tightest_budget<'a>(
    processes: impl IntoIterator<Item = &'a Candidate>,
    price_of: impl Fn(&Candidate) -> Price,
) -> Option<Budget<'a>> {
    let mut budgets = BTreeMap::new();
    for process in processes {
        let Price { per_second, fixed_memory } = price_of(process);
        for limit in &process.limits {
            let (per_second, fixed) = match limit.resource {
                Resource::Memory if process.writes_to_memory => {
                    (per_second.memory.saturating_add(per_second.file), fixed_memory)
                }
                Resource::Memory => (per_second.memory, fixed_memory),
                Resource::EphemeralStorage | Resource::Volume => (per_second.file, 0),
            };
            let budget = budgets.entry(limit.id).or_insert(Budget { limit, per_second: 0, fixed: 0 });
            budget.per_second = budget.per_second.saturating_add(per_second);
            budget.fixed += fixed;
        }
    }
    budgets.into_values().min_by_key(Budget::longest)
}

impl Budget<'_> {
    /// The longest trace that fits.
    pub fn longest(&self) -> Duration {
        let usable = match self.limit.resource {
            Resource::Memory | Resource::EphemeralStorage => self.limit.free,
            // The job writes there too, and a write that finds no space fails at once.
            Resource::Volume => self.limit.free / 2,
        };
        let millis = usable.saturating_sub(self.fixed).saturating_mul(1000).checked_div(self.per_second);
        millis.map_or(Duration::MAX, Duration::from_millis).saturating_sub(OVERRUN)
    }

    /// Says what a trace of this length needs, and what is free. It has no full stop.
    pub fn shortage(&self, length: Duration) -> String {
        let Limit { resource, free, set_aside, place, .. } = self.limit;
        let need = self.fixed.saturating_add(over(self.per_second, length)).div_ceil(MIB);
        let (length, free) = (spoken(length), free / MIB);
        match resource {
            Resource::Memory if *set_aside > 0 => format!(
                "A trace of {length} may take {need} MiB of memory, and {free} MiB are free {place}, beside {} MiB that other traces may still take",
                set_aside / MIB
            ),
            Resource::Memory => {
                format!("A trace of {length} may take {need} MiB of memory, and {free} MiB are free {place}")
            }
            Resource::EphemeralStorage => {
                format!("A trace of {length} may write {need} MiB, and {free} MiB are free {place}")
            }
            Resource::Volume => format!(
                "A trace of {length} may write {need} MiB, and {free} MiB are free {place}, of which half stay for the job"
            ),
        }
    }

    /// Refuses a trace of this length. `instead` is a sentence that says what would fit.
    pub fn refusal(&self, length: Duration, instead: &str) -> Failure {
        let cause = format!("{}. {instead}", self.shortage(length));
        match self.limit.resource {
            Resource::Memory => Reason::LowMemory.because(cause),
            Resource::EphemeralStorage => Reason::LowEphemeralStorage.because(cause),
            Resource::Volume => Reason::LowEphemeralStorage.with_remedy(
                cause,
                "Trace less, name a larger folder in KINETO_ONDEMAND_TRACE_DIR, or use --ignore-headroom (ignoreHeadroom: true) to \
                 risk filling this one.",
            ),
        }
    }
}

/// A length as a request's `duration` takes it.
pub fn spoken(length: Duration) -> String {
    match length.as_millis() {
        millis @ ..1000 => format!("{millis}ms"),
        millis if millis % 1000 < 100 => format!("{}s", millis / 1000),
        millis => format!("{}.{}s", millis / 1000, millis % 1000 / 100),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On an H100 it wrote 368 MiB, and took 589 MiB of memory, in each second.
    #[test]
    fn the_worst_case_on_a_gpu_covers_a_graph_of_tiny_kernels() {
        let process = Candidate { uses_gpu: true, ..Candidate::default() };
        let Cost { memory, file } = Price::worst_case(&process, RecordOptions::default()).per_second;
        assert!(file >= 368 * MIB && memory >= 589 * MIB);
    }
}
