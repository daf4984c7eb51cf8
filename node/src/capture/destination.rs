//! Where the outcome of an order goes.

use gputrace_kineto::Settings;
use gputrace_protocol::Purpose;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default)]
pub enum Destination {
    /// The files go into the store, and the agent writes its entry into the request's status.
    #[default]
    Status,
    /// The files go into the store, and the operator takes the entry from the event stream.
    Operator,
    /// The trace is only a sample, whose figures show in the next survey. No file is kept.
    Measurement,
    /// The files go where a caller of dynolog's RPC asked for them.
    Caller(Box<Caller>),
}

/// What a caller of dynolog's RPC asked for beside an order.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Caller {
    /// The name of the traces, before each process's pid is put in.
    pub file: String,
    /// Its config over the base config. A later agent hands over no config, so the journal has none.
    #[serde(skip)]
    pub settings: Settings,
}

impl From<Purpose> for Destination {
    fn from(purpose: Purpose) -> Self {
        match purpose {
            Purpose::Trace => Self::Status,
            Purpose::BatchedTrace => Self::Operator,
            Purpose::Pacing => Self::Measurement,
        }
    }
}

impl Destination {
    pub fn caller(&self) -> Option<&Caller> {
        match self {
            Self::Caller(caller) => Some(caller),
            Self::Status | Self::Operator | Self::Measurement => None,
        }
    }
}
