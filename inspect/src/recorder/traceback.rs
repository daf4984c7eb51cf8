//! The Python stack that the recorder keeps with each entry, which PyTorch calls a `CapturedTraceback`.

use super::memory::{Memory, word};

/// The place of its vector of frames. Each frame is a pointer to a code object, and an offset in that.
const FRAMES: u64 = 8;
const FRAME_SIZE: usize = 16;
const MAX_FRAMES: usize = 48;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CapturedFrame {
    /// The address of its function's code object.
    pub code: u64,
    /// The offset of its current instruction, in bytes.
    pub instruction: u32,
}

/// The innermost frames, the innermost first.
pub fn frames(memory: &impl Memory, traceback: u64) -> Option<Vec<CapturedFrame>> {
    let vector = memory.bytes(traceback.checked_add(FRAMES)?, 16)?;
    let (begin, end) = (word(&vector, 0)?, word(&vector, 8)?);
    let length = usize::try_from(end.checked_sub(begin)?).ok()?.min(MAX_FRAMES * FRAME_SIZE);
    let frame = |bytes: &[u8]| {
        let instruction = u32::from_le_bytes(*bytes.get(8..)?.first_chunk()?);
        Some(CapturedFrame { code: word(bytes, 0)?, instruction })
    };
    memory.bytes(begin, length)?.chunks_exact(FRAME_SIZE).map(frame).collect()
}
