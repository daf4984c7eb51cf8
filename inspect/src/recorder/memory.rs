//! Another process's memory, and the types of libstdc++ in it.

/// The longest string that is read.
const MAX_STRING: u64 = 256;
/// The size of a `std::string`: a pointer, a length, and up to 15 bytes in place.
pub(super) const STRING_SIZE: usize = 32;

pub trait Memory {
    /// Fills the buffer from that address, and says whether all of it could be read.
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool;

    fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut buffer = vec![0; length];
        (length == 0 || self.read(address, &mut buffer)).then_some(buffer)
    }

    fn word(&self, address: u64) -> Option<u64> {
        word(&self.bytes(address, 8)?, 0)
    }
}

pub(super) fn word(bytes: &[u8], offset: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The `std::string` that `bytes` have at this offset.
pub(super) fn string(memory: &impl Memory, bytes: &[u8], offset: usize) -> Option<String> {
    let (pointer, length) = (word(bytes, offset)?, word(bytes, offset + 8)?);
    // A short text can lie outside too, in a string that once held a longer one.
    let text = memory.bytes(pointer, usize::try_from(length.min(MAX_STRING)).ok()?)?;
    Some(String::from_utf8_lossy(&text).into_owned())
}

/// Bytes that stand for a whole memory from [`Image::BASE`] on, as a fuzzer makes them up.
pub struct Image<'a>(pub &'a [u8]);

impl Image<'_> {
    pub const BASE: u64 = 0x1000;
}

impl Memory for Image<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        copy_from(self.0, Self::BASE, address, buffer)
    }
}

/// Fills the buffer from bytes that begin at the address `start`, if they cover it.
fn copy_from(bytes: &[u8], start: u64, address: u64, buffer: &mut [u8]) -> bool {
    let offset = address.checked_sub(start).and_then(|offset| usize::try_from(offset).ok());
    offset
        .and_then(|offset| bytes.get(offset..)?.get(..buffer.len()))
        .map(|part| buffer.copy_from_slice(part))
        .is_some()
}

/// A copy of one range of a memory, which serves the reads inside it without another system call.
pub(super) struct Copied<'a, M> {
    pub start: u64,
    pub bytes: Vec<u8>,
    pub rest: &'a M,
}

impl<M: Memory> Memory for Copied<'_, M> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        copy_from(&self.bytes, self.start, address, buffer) || self.rest.read(address, buffer)
    }
}
