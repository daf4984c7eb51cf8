//! Reads PyTorch's flight recorder out of a process's memory.
//!
//! The layout is private to PyTorch, and the memory is the job's to choose. So every size is bounded,
//! and nothing is trusted until the checks in `ring` have passed.

mod callers;
mod code;
mod groups;
mod layout;
mod memory;
mod ring;
mod roots;
mod tail;
mod traceback;

pub use code::CodeLayout;
pub use memory::{Image, Memory};
pub use roots::Roots;
pub use tail::{NewCalls, Tail};
