//! gputrace's Kubernetes resources. The parts that agents also send are defined in
//! [`gputrace_protocol`], and exported here too.

pub mod agent;
pub mod crd;
pub mod gateway;
mod gitops;
mod identity;
pub mod manifest;
pub mod progress;
#[cfg(test)]
mod released_paths;
mod request;
pub mod run;
pub mod shortening;
mod status;
pub mod summary;
pub mod ticket;
pub mod trigger;
mod trigger_validation;
mod validation;

pub use gputrace_protocol::{
    Failure, Missing, NodeEntry, Reason, RecordOptions as Record, TraceEntry, TraceState, clip, limits,
    schedule, storage,
};
pub use identity::{AgentInfo, GpuNode, GpuNodeSpec, GpuNodeStatus, GpuTraceOperator, GpuTraceOperatorSpec};
pub use request::{
    GpuTraceRequest, GpuTraceRequestSpec, KeepTraces, Length, Mode, Subject, Target, Workload,
};
pub use status::{GpuTraceRequestStatus, Phase};
pub use ticket::GpuTraceTicket;
pub use trigger::GpuTraceTrigger;
