//! Turns a captured frame into a file, a function and a line, by reading Python's code object.
//!
//! py-spy does this for live stacks, but keeps the means private. The offsets are those of Python 3.10 to 3.15.

use super::memory::{Memory, word};
use super::traceback::CapturedFrame;
use crate::frame::Frame;

const CODE_SIZE: usize = 144;
const MAX_LETTERS: u64 = 1024;
const MAX_TABLE_BYTES: u64 = 64 << 10;
/// In a string or a bytes object: its length.
const LENGTH: usize = 16;
/// In a string: its flags. In a bytes object: its content.
const AFTER_HASH: usize = 32;

/// Where one release of Python has the fields that are read.
#[derive(Clone, Copy)]
pub struct CodeLayout {
    first_line: usize,
    file: usize,
    function: usize,
    line_table: usize,
    /// Where a string's letters begin if they are all ASCII, and otherwise.
    letters: (u64, u64),
    /// Gives how many lines after the function's first one an instruction lies.
    line_offset: fn(&[u8], u32) -> Option<i32>,
}

impl CodeLayout {
    /// For Python 3 with this minor version.
    pub fn of_python(minor: u64) -> Option<Self> {
        let python_3_11 = Self {
            first_line: 72,
            file: 112,
            function: 128,
            line_table: 136,
            letters: (48, 72),
            line_offset: offset_in_location_table,
        };
        match minor {
            10 => Some(Self {
                first_line: 40,
                file: 104,
                function: 112,
                line_table: 120,
                line_offset: offset_in_table_of_pairs,
                ..python_3_11
            }),
            11 => Some(python_3_11),
            12..=15 => Some(Self { first_line: 68, letters: (40, 56), ..python_3_11 }),
            _ => None,
        }
    }

    pub(super) fn resolve(&self, memory: &impl Memory, frame: CapturedFrame) -> Option<Frame> {
        let code = memory.bytes(frame.code, CODE_SIZE)?;
        let first_line = i32::from_le_bytes(*code.get(self.first_line..)?.first_chunk()?);
        let table = word(&code, self.line_table)?;
        let length = memory.word(table.checked_add(LENGTH as u64)?)?.min(MAX_TABLE_BYTES);
        let table = memory.bytes(table.checked_add(AFTER_HASH as u64)?, usize::try_from(length).ok()?)?;
        let line = first_line.checked_add((self.line_offset)(&table, frame.instruction)?)?;
        let text = |offset| self.string(memory, word(&code, offset)?);
        Some(Frame::new(&text(self.file)?, &text(self.function)?, line))
    }

    /// Python stores every letter of a string in the same number of bytes: 1, 2 or 4.
    fn string(&self, memory: &impl Memory, address: u64) -> Option<String> {
        let header = memory.bytes(address, AFTER_HASH + 1)?;
        let flags = header[AFTER_HASH];
        let (width, is_ascii) = (usize::from(flags >> 2 & 7), flags & 0x40 != 0);
        let count =
            word(&header, LENGTH).filter(|&count| count <= MAX_LETTERS && [1, 2, 4].contains(&width))?;
        let start = address.checked_add(if is_ascii { self.letters.0 } else { self.letters.1 })?;
        let letter = |bytes: &[u8]| {
            let number = bytes.iter().rfold(0, |number, &byte| number << 8 | u32::from(byte));
            char::from_u32(number).unwrap_or(char::REPLACEMENT_CHARACTER)
        };
        Some(memory.bytes(start, usize::try_from(count).ok()? * width)?.chunks(width).map(letter).collect())
    }
}

/// Python 3.10 has a pair for each run of instructions: its length in bytes, and the change of the line.
fn offset_in_table_of_pairs(table: &[u8], instruction: u32) -> Option<i32> {
    const NO_LINE: i8 = -128;
    let runs = table.as_chunks().0.iter().map(|&[length, change]| match change.cast_signed() {
        NO_LINE => (u32::from(length), 0),
        change => (u32::from(length), i32::from(change)),
    });
    offset_in_runs(runs, instruction)
}

/// Later releases begin the entry of each run with a byte whose highest bit is set. Its next four bits say
/// how the change of the line is written, and the last three count the run's instructions of two bytes.
fn offset_in_location_table(table: &[u8], instruction: u32) -> Option<i32> {
    let runs = table.chunk_by(|_, byte| byte & 0x80 == 0).map(|entry| {
        let change = match entry[0] >> 3 & 15 {
            form @ 10..=12 => i32::from(form - 10),
            13 | 14 => signed_number(&entry[1..]),
            _ => 0,
        };
        (2 * (u32::from(entry[0] & 7) + 1), change)
    });
    offset_in_runs(runs, instruction)
}

/// It has six bits in each byte, the lowest first, and the next bit says that more follow. Its own lowest bit is its sign.
fn signed_number(bytes: &[u8]) -> i32 {
    let length = bytes.iter().take_while(|&byte| byte & 0x40 != 0).count() + 1;
    let number =
        bytes.iter().take(length.min(5)).rfold(0, |number, &byte| number << 6 | i32::from(byte & 63));
    if number & 1 == 0 { number >> 1 } else { -(number >> 1) }
}

/// Adds up the changes of the line, up to the run that holds the instruction.
fn offset_in_runs(runs: impl Iterator<Item = (u32, i32)>, instruction: u32) -> Option<i32> {
    let (mut end, mut offset) = (0, 0_i32);
    for (length, change) in runs {
        (end, offset) = (end + length, offset.checked_add(change)?);
        if end > instruction {
            return Some(offset);
        }
    }
    None
}
