//! What the node's GPUs do, and the logs of it.

pub mod gpus;
pub mod logs;
