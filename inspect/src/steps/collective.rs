//! What the search for steps needs to know of one collective.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Collective {
    /// The same for all calls in one process group.
    pub group: u64,
    pub operation: Operation,
    /// Of its first input.
    pub elements: u64,
    /// When the host issued it, in microseconds of the node's clock.
    pub issued_us: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// An all-reduce or a reduce-scatter, which may carry gradients.
    Reduction,
    /// A reduction that the optimizer's step issues, such as that of the gradients' norm.
    OptimizerStep {
        /// A checksum of the code that issues it.
        place: u64,
    },
    /// FSDP's all-gather of a layer's parameters.
    ParameterGather,
    Barrier,
    /// Any other, and all that tensor parallelism issues.
    Other,
}
