//! One recorder's ring of entries, and the checks that it has a known layout.

use itertools::Itertools;

use super::layout::{LAYOUTS, Layout, RING};
use super::memory::{Copied, Memory, STRING_SIZE, string, word};

/// A larger ring is read from its newest entries back.
const MAX_ENTRIES: u64 = 2000;
const MAX_DIMENSIONS: u64 = 8;
/// From the year 2020 to 2100, in nanoseconds.
const PLAUSIBLE_TIMES: std::ops::Range<u64> = 1_577_836_800_000_000_000..4_102_444_800_000_000_000;

/// The recorder's counters at one moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Header {
    begin: u64,
    end: u64,
    pub capacity: u64,
    /// The slot that is written next.
    next: u64,
    /// How many entries were ever written.
    pub count: u64,
}

pub struct Entry {
    pub id: u64,
    pub backend: String,
    pub operation: String,
    pub group_name: String,
    pub group_description: String,
    pub number: u64,
    pub is_point_to_point: bool,
    pub shape: Vec<i64>,
    pub issued_us: i64,
    /// The `pthread_t` of the thread that issued it.
    pub thread: Option<u64>,
    /// The address of the stack that issued it.
    pub traceback: u64,
    pub is_retired: bool,
    pub has_end_event: bool,
}

impl Header {
    pub fn read(memory: &impl Memory, recorder: u64) -> Option<Self> {
        let bytes = memory.bytes(recorder.checked_add(RING)?, 48)?;
        let field = |index: usize| word(&bytes, index * 8);
        Some(Self {
            begin: field(0)?,
            end: field(1)?,
            capacity: field(3)?,
            next: field(4)?,
            count: field(5)?,
        })
    }

    pub fn is_empty(self) -> bool {
        self.begin == self.end
    }

    /// The layout whose entries fill the ring exactly, and how many it holds.
    fn layout(self) -> Option<(Layout, u64)> {
        let bytes = self.end.checked_sub(self.begin)?;
        // The ring grows until it is full, and `next` then goes round. Before release 2.10 it is 0 until then.
        let fits = |layout: Layout, held: u64| held.checked_mul(layout.entry_size as u64) == Some(bytes);
        let mut candidates =
            LAYOUTS.into_iter().cartesian_product([self.capacity, self.next, self.count.min(self.capacity)]);
        candidates.find(|&(layout, held)| self.next < self.capacity && held > 0 && fits(layout, held))
    }
}

/// The newest entries after the first `known`, oldest first. None if they fail a check, as they do under an unknown layout.
pub fn entries(memory: &impl Memory, recorder: u64, known: u64) -> Option<(Layout, Vec<Entry>)> {
    let header = Header::read(memory, recorder)?;
    let (layout, held) = header.layout()?;
    // After a reset the ring still has older entries, which the count leaves out.
    let wanted = held.min(header.count.saturating_sub(known)).min(MAX_ENTRIES);
    let next = if header.next == 0 { held } else { header.next.min(held) };
    let before_next = next.min(wanted);
    let parts = [(held - (wanted - before_next), wanted - before_next), (next - before_next, before_next)];
    let mut copies = Vec::new();
    for (first, count) in parts {
        let start = header.begin + first * layout.entry_size as u64;
        let bytes = memory.bytes(start, usize::try_from(count).ok()? * layout.entry_size)?;
        copies.push(Copied { start, bytes, rest: memory });
    }
    let slots = copies
        .iter()
        .flat_map(|copy| copy.bytes.chunks(layout.entry_size).map(|slot| entry(copy, slot, layout)));
    let slots = slots.collect_vec();

    // What the job wrote meanwhile, or is writing now, has replaced the oldest entries.
    let written = Header::read(memory, recorder)?.count.checked_sub(header.count)?.saturating_add(1);
    let replaced = written.saturating_sub(header.capacity - wanted).min(wanted.saturating_sub(1));
    let entries: Vec<_> = slots.into_iter().skip(usize::try_from(replaced).ok()?).collect::<Option<_>>()?;
    let is_in_sequence = entries.iter().rev().zip(1..).all(|(entry, back)| entry.id == header.count - back);
    is_in_sequence.then_some((layout, entries))
}

fn entry(memory: &impl Memory, slot: &[u8], layout: Layout) -> Option<Entry> {
    let flag = |offset: usize| slot.get(offset).filter(|&&byte| byte <= 1).map(|&byte| byte == 1);
    let name = string(memory, slot, layout.name)?;
    let (backend, operation) = name.split_once(':')?;
    let issued = word(slot, layout.issued).filter(|time| PLAUSIBLE_TIMES.contains(time))?;
    let is_point_to_point = flag(layout.is_point_to_point)?;
    let dimensions = small_vector(memory, slot, layout.input_dimensions, 1)?.first().copied().unwrap_or(0);
    Some(Entry {
        id: word(slot, 0)?,
        backend: backend.to_owned(),
        operation: operation.to_owned(),
        group_name: string(memory, slot, layout.group + STRING_SIZE)?,
        group_description: string(memory, slot, layout.group)?,
        number: word(slot, layout.collective_number + if is_point_to_point { 8 } else { 0 })?,
        is_point_to_point,
        shape: small_vector(memory, slot, layout.sizes, dimensions.unsigned_abs().min(MAX_DIMENSIONS))?,
        issued_us: i64::try_from(issued / 1000).ok()?,
        thread: layout.thread.and_then(|offset| word(slot, offset)),
        traceback: word(slot, layout.name + STRING_SIZE)?,
        is_retired: flag(layout.retired)?,
        has_end_event: word(slot, layout.issued - 8)? != 0,
    })
}

/// The first numbers of a `c10::SmallVector<int64_t>`, which is a pointer and a 32-bit count.
fn small_vector(memory: &impl Memory, slot: &[u8], offset: usize, most: u64) -> Option<Vec<i64>> {
    let count = (word(slot, offset + 8)? & u64::from(u32::MAX)).min(most);
    let bytes = memory.bytes(word(slot, offset)?, usize::try_from(count).ok()? * 8)?;
    bytes.chunks(8).map(|number| word(number, 0).map(u64::cast_signed)).collect()
}
