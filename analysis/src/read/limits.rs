//! What the reader refuses.

/// The largest event, or other top-level value, in bytes.
pub const MAX_EVENT: usize = 4 << 20;
/// The deepest nesting of arrays and objects.
pub const MAX_DEPTH: usize = 64;
