//! Follows a process's recorders, and reads only the calls that are new since the last look.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use super::callers::{Caller, Callers};
use super::memory::Memory;
use super::ring::{self, Entry, Header};
use super::roots::{Roots, TRIES};
use crate::history::Recorder;
use crate::steps::{Collective, Operation};

/// What PyTorch's device meshes, Megatron and vLLM call the groups that reduce activations, in lower case.
const TENSOR_PARALLEL_WORDS: [&str; 2] = ["tp", "tensor"];

/// A norm is one number, or one for each of the model's parameters.
const MAX_NORM_ELEMENTS: u64 = 16_384;
const MAX_FSDP_GATHERS: usize = 1024;

#[derive(Default)]
pub struct Tail {
    /// By a recorder's address, how many of its calls have been read.
    counts: HashMap<u64, u64>,
    callers: Callers,
    /// The group and size of each gather that FSDP has issued. Most of its calls are these, and a stack costs two reads.
    fsdp_gathers: HashSet<(u64, u64)>,
}

#[derive(Debug, Default)]
pub struct NewCalls {
    /// Oldest first.
    pub calls: Vec<Collective>,
    /// Calls before these were overwritten before they were read.
    pub follow_a_loss: bool,
}

impl Tail {
    /// Fails with the reason why the process has no calls to read, which is never [`Recorder::Read`].
    pub fn read(&mut self, roots: &Roots, memory: &impl Memory) -> Result<NewCalls, Recorder> {
        let (mut new, mut counts, mut why_none) = (NewCalls::default(), HashMap::new(), Recorder::Unused);
        for (recorder, _) in roots.recorders(memory) {
            let header = Header::read(memory, recorder).ok_or(Recorder::UnknownLayout)?;
            if header.is_empty() {
                if header.capacity == 0 {
                    why_none = Recorder::Off;
                }
                continue;
            }
            // A program can reset the recorder, which then counts from 0 again.
            let known = self.counts.get(&recorder).copied().unwrap_or(0);
            let mut count = if known > header.count { 0 } else { known };
            if count < header.count {
                let read = (0..TRIES).find_map(|_| ring::entries(memory, recorder, count));
                let (_, entries) = read.ok_or(Recorder::UnknownLayout)?;
                new.follow_a_loss |= entries.first().is_some_and(|first| first.id != known);
                count = entries.last().map_or(count, |last| last.id + 1);
                new.calls.extend(entries.iter().map(|entry| self.collective(memory, entry)));
            }
            counts.insert(recorder, count);
        }
        self.counts = counts;
        new.calls.sort_by_key(|call| call.issued_us);
        if self.counts.is_empty() { Err(why_none) } else { Ok(new) }
    }

    fn collective(&mut self, memory: &impl Memory, entry: &Entry) -> Collective {
        let mut group = DefaultHasher::new();
        (&entry.backend, &entry.group_name).hash(&mut group);
        let group = group.finish();
        let elements = entry.shape.iter().fold(1_u64, |all, size| all.saturating_mul(size.unsigned_abs()));
        let operation = match operation(entry) {
            Operation::Reduction if elements <= MAX_NORM_ELEMENTS => self
                .callers
                .find(memory, entry.traceback, Caller::OptimizerStep)
                .map_or(Operation::Reduction, |place| Operation::OptimizerStep { place }),
            Operation::ParameterGather if !self.is_by_fsdp(memory, entry, (group, elements)) => {
                Operation::Other
            }
            operation => operation,
        };
        Collective { group, operation, elements, issued_us: entry.issued_us }
    }

    fn is_by_fsdp(&mut self, memory: &impl Memory, gather: &Entry, group_and_size: (u64, u64)) -> bool {
        if self.fsdp_gathers.contains(&group_and_size) {
            return true;
        }
        let is_on_stack = self.callers.find(memory, gather.traceback, Caller::Fsdp).is_some();
        if is_on_stack && self.fsdp_gathers.len() < MAX_FSDP_GATHERS {
            self.fsdp_gathers.insert(group_and_size);
        }
        is_on_stack
    }
}

/// What the entry may be, by its name and its group. Its callers can say otherwise.
fn operation(entry: &Entry) -> Operation {
    // Backends spell them in many ways, such as `all_reduce`, `allreduce_coalesced` and `_reduce_scatter_base`.
    let name = entry.operation.to_ascii_lowercase();
    let description = entry.group_description.to_ascii_lowercase();
    let mut words = description.split(|letter: char| !letter.is_ascii_alphabetic());
    if name.contains("barrier") {
        Operation::Barrier
    } else if words.any(|word| TENSOR_PARALLEL_WORDS.contains(&word)) {
        Operation::Other
    } else if name.contains("reduce") {
        Operation::Reduction
    } else if name.contains("gather") && entry.shape.len() == 1 {
        Operation::ParameterGather
    } else {
        Operation::Other
    }
}
