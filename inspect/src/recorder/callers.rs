//! Tells from an entry's Python stack which part of a training step issued it.
//!
//! A job that reduces gradients at each micro-batch has one more sign of its step: the norm that it reduces
//! to clip them. That call looks like the reduction of a loss for the log, and only its callers tell them apart.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use super::memory::Memory;
use super::traceback;

/// Parts of the names of the functions that clip gradients in PyTorch and Megatron, and of the
/// function that steps the optimizer in DeepSpeed.
const OPTIMIZER_STEP_NAMES: [&str; 2] = ["clip_grad", "_take_model_step"];
/// A part of the names of the functions with which both versions of FSDP gather parameters.
const UNSHARD_NAME: &str = "unshard";
/// A code object has the pointer to its function's name at the first of these up to Python 3.10, and then at the second.
/// The first then has its file's name.
const NAME_POINTERS: [u64; 2] = [112, 120];
/// In a string object: its length, and where its letters begin from Python 3.12 on. Before, they begin 8 bytes later.
const STRING_LENGTH: u64 = 16;
const STRING_LETTERS: u64 = 40;
const MAX_NAME: u64 = 200;
const MAX_KNOWN_FUNCTIONS: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    OptimizerStep,
    Fsdp,
}

/// What each code object is, by its address.
#[derive(Default)]
pub struct Callers(HashMap<u64, Option<Caller>>);

impl Callers {
    /// Gives a checksum of the stack, if this caller is on it.
    pub fn find(&mut self, memory: &impl Memory, traceback: u64, wanted: Caller) -> Option<u64> {
        let frames = traceback::frames(memory, traceback)?;
        if self.0.len() > MAX_KNOWN_FUNCTIONS {
            self.0.clear();
        }
        let mut is_wanted =
            |code| *self.0.entry(code).or_insert_with(|| identify(memory, code)) == Some(wanted);
        let depth = frames.iter().position(|frame| is_wanted(frame.code))?;
        let mut place = DefaultHasher::new();
        frames[..=depth].hash(&mut place);
        Some(place.finish())
    }
}

fn identify(memory: &impl Memory, code: u64) -> Option<Caller> {
    let text = |offset: u64| {
        let string = memory.word(code.checked_add(offset)?)?;
        let length = memory.word(string.checked_add(STRING_LENGTH)?)?.min(MAX_NAME);
        let bytes = memory.bytes(string.checked_add(STRING_LETTERS)?, usize::try_from(length + 8).ok()?)?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    };
    let names: String =
        NAME_POINTERS.into_iter().filter_map(text).filter(|text| !text.contains(".py")).collect();
    if OPTIMIZER_STEP_NAMES.iter().any(|name| names.contains(name)) {
        Some(Caller::OptimizerStep)
    } else {
        names.contains(UNSHARD_NAME).then_some(Caller::Fsdp)
    }
}
