//! The flag that says whether Python's garbage collector is at work. The collector has no frame of its own.

use py_spy::PythonSpy;

use super::target::Target;
use crate::recorder::Memory;

/// The start of the interpreter's state, in which both pointers below are looked for.
const SEARCHED_BYTES: usize = 12 << 10;
/// Up to Python 3.12, a pointer to the first of three generations directly follows them, and the flag comes later.
const GENERATIONS_SIZE: u64 = 72;
const FLAG_AFTER_POINTER: u64 = 104;
/// From 3.13 on, the runtime begins with this mark and a table of offsets. The main interpreter lies inside it.
const RUNTIME_MARK: &[u8] = b"xdebugpy";
const MAX_RUNTIME_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct CollectorFlag(u64);

impl CollectorFlag {
    pub fn find(target: Target, spy: &PythonSpy) -> Option<Self> {
        let interpreter = spy.addresses.interpreter_address as u64;
        // Before 3.11 it is a block of the heap, whose mapping may end sooner.
        let bytes = target.bytes(interpreter, if spy.version.minor < 11 { 1024 } else { SEARCHED_BYTES })?;
        let mut words =
            (interpreter..).step_by(8).zip(bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)));
        // The places, in that table, of the offsets of the collector's state and of the flag in it.
        let (state_at, flag_at) = match spy.version.minor {
            ..=12 => {
                let (place, _) = words.find(|&(place, word)| word == place.wrapping_sub(GENERATIONS_SIZE))?;
                return Some(Self(place + FLAG_AFTER_POINTER));
            }
            13 => (80, 576),
            14 => (88, 656),
            15 => (88, 760),
            _ => return None,
        };
        let is_runtime = |word: u64| {
            interpreter.wrapping_sub(word) < MAX_RUNTIME_BYTES
                && target.bytes(word, RUNTIME_MARK.len()).is_some_and(|mark| mark == RUNTIME_MARK)
        };
        let (_, runtime) = words.find(|&(_, word)| is_runtime(word))?;
        let offset = |at: u64| target.word(runtime + at);
        Some(Self(interpreter.checked_add(offset(state_at)?)?.checked_add(offset(flag_at)?)?))
    }

    pub fn is_set(self, target: Target) -> bool {
        target.bytes(self.0, 4).is_some_and(|flag| flag == 1_i32.to_le_bytes())
    }
}
