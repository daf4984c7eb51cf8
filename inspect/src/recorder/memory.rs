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

/// A copy of one range of a memory, which serves the reads inside it without another system call.
pub(super) struct Copied<'a, M> {
    pub start: u64,
    pub bytes: Vec<u8>,
    pub rest: &'a M,
}

impl<M: Memory> Memory for Copied<'_, M> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> bool {
        let offset = address.checked_sub(self.start).and_then(|offset| usize::try_from(offset).ok());
        match offset.and_then(|offset| self.bytes.get(offset..)?.get(..buffer.len())) {
            Some(copied) => {
                buffer.copy_from_slice(copied);
                true
            }
            None => self.rest.read(address, buffer),
        }
    }
}
