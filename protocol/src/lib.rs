//! What the operator and an agent say to each other, and the words that a request's status shares
//! with those messages. `calls` lists every call.
//!
//! The two sides may be one release apart, so a new field needs a default, and unknown fields and
//! events are ignored. Times are by the agent's clock.

#[cfg(feature = "kubernetes")]
pub mod calls;
mod candidate;
mod capability;
mod entry;
#[cfg(feature = "kubernetes")]
mod event;
pub mod headroom;
mod inspection;
pub mod limits;
#[cfg(feature = "kubernetes")]
mod live;
#[cfg(feature = "kubernetes")]
mod node_entry;
mod order;
pub mod pace;
pub mod plan;
mod process_list;
mod reason;
#[cfg(feature = "kubernetes")]
mod reduction;
mod reference;
pub mod retention;
#[cfg(feature = "kubernetes")]
mod roster;
mod sample;
pub mod schedule;
pub mod storage;
mod storage_state;
mod survey;
mod time;

pub use self::candidate::{Candidate, Limit, Resource};
pub use self::capability::Capability;
pub use self::entry::{Missing, TraceEntry, TraceState};
pub use self::inspection::{InspectionTerms, Launch, Reach};
pub use self::order::{CaptureKind, Order, Purpose, RecordOptions, Window, Withdrawal, WithdrawalCause};
pub use self::process_list::{AgentCheck, ProcessInfo, ProcessList, ProcessListRequest};
pub use self::reason::{Failure, Reason, clip};
pub use self::reference::{NamespaceName, PodRef, ProcessRef, RequestName, RequestRef};
pub use self::sample::{Rhythm, Sample, Samples, Sampling};
pub use self::survey::{PodContents, Problem, StepMeasurement, Survey, SurveyRequest};
pub use self::time::since;
#[cfg(feature = "kubernetes")]
pub use self::{
    event::Event,
    live::{GpuShare, Live, LiveGpu, LiveWorker, Tenant},
    node_entry::NodeEntry,
    reduction::{FileSelection, ManifestFile},
    roster::{Assignment, Member, Roster, RosterPod, Worker},
};
