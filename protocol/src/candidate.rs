//! A process that a survey offers, and an order names.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::reference::{ProcessRef, RequestRef};

/// A process that polls, and is worth tracing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Candidate {
    pub process: ProcessRef,
    pub pod: String,
    pub container: String,
    /// As `target.pids` numbers it.
    pub pid: i32,
    pub rank: Option<i32>,
    /// It may be only a parent or a helper. If it records nothing while others do, it is left out.
    pub unsure: bool,
    /// The request that has it now.
    pub held_by: Option<RequestRef>,
    pub next_poll: Timestamp,
    pub poll_interval: Duration,
    /// A past tick of its profiler thread. Absent before its first trace.
    pub tick: Option<Timestamp>,
}
