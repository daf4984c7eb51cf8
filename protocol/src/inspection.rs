//! What a survey and an order say for an inspection alone.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// What a process's launcher says of its job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Launch {
    /// The job's ranks.
    pub world_size: Option<i32>,
    /// The first rank that the launcher has started, and how many.
    pub ranks: Option<(i32, i32)>,
    /// A checksum of where the job's ranks meet.
    pub job: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InspectionTerms {
    /// How long to sample.
    pub duration: Duration,
    /// The user named no duration, so a job that has long been hung need not be watched for all of it.
    pub may_end_early: bool,
    pub reach: Reach,
    /// How many processes the request inspects on all nodes.
    pub processes: usize,
    /// How far this node's clock is ahead of most others, in microseconds.
    pub clock_ahead_us: i64,
}

/// How much of a job was searched for its ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Reach {
    /// Every pod of a workload.
    Job,
    /// Every process of some pods, or of one host.
    Pods,
    /// Some processes of its pods.
    #[default]
    #[serde(other)]
    Processes,
}
