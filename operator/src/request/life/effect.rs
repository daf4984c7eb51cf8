//! What a request's life asks the shell to do, and what the shell tells it in return.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gputrace_protocol::storage::StorageStatus;
use gputrace_protocol::{FileSelection, NodeEntry, Order, Survey, SurveyRequest, WithdrawalCause};
use jiff::Timestamp;

use crate::agents::{Interest, Outage, Replies};
use crate::request::claims::Turn;
use crate::request::plan::Pick;
use crate::request::queue::Place;
use crate::results::{Summarized, Unreadable};
use crate::target::{Resolved, Wait};

/// The effects of a transition are carried out in order, and the last one's outcome is the next
/// observation. If one fails, the step ends there.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Ask for a place among the namespace's running requests. Gives [`Observation::Place`].
    TakePlace,
    LeavePlace,
    /// Find the target's pods. Gives [`Observation::Resolved`].
    Resolve {
        if_absent: Wait,
    },
    /// Ask each of these nodes for its processes. Gives [`Observation::Surveyed`].
    Survey(Vec<(String, SurveyRequest)>),
    /// Claim the processes of a survey that began at `surveyed`. Gives [`Observation::Turn`].
    Claim {
        picks: Vec<Pick>,
        surveyed: Timestamp,
    },
    ReleaseClaim,
    /// Send each node its order. Gives [`Observation::Answered`].
    Order(Vec<(String, Order)>),
    /// From now on, be woken by these nodes and no others. Gives [`Observation::Reported`], with
    /// what they have streamed.
    Listen {
        nodes: BTreeSet<String>,
        interest: Interest,
    },
    /// Withdraw the request from these nodes and from those that it listens to. Gives
    /// [`Observation::Reported`], with their answers.
    Withdraw {
        nodes: BTreeSet<String>,
        cause: WithdrawalCause,
    },
    /// Analyze the listed traces. Gives [`Observation::Summarized`].
    Summarize,
    /// Tell each of these nodes which of its traces to delete. Gives [`Observation::Chosen`].
    Discard(Vec<(String, FileSelection)>),
    /// Find out where the listed traces are now. Gives [`Observation::Located`].
    LocateTraces,
    /// Write the transition's status. It fails if the request has changed since the step read it.
    WriteStatus,
    /// Delete the request.
    Delete,
    /// End the step. The next one comes after this time, or at a change or an event.
    Sleep(Option<Duration>),
}

#[derive(Clone, Debug)]
pub enum Observation {
    /// A step begins.
    Woken,
    /// A step begins, but the manifest with the status's lists cannot be read.
    ListsUnreadable(Unreadable),
    /// An effect that has nothing to tell was carried out.
    Done,
    Place(Place),
    Resolved(Resolved),
    Surveyed(Replies<Survey>),
    Turn(Turn),
    Answered(Replies<NodeEntry>),
    Reported(Reports),
    Summarized(Summarized),
    Chosen(Replies<Option<NodeEntry>>),
    Located(Option<StorageStatus>),
}

/// What is known of some nodes.
#[derive(Clone, Debug, Default)]
pub struct Reports {
    /// Their entries for this request.
    pub entries: Vec<NodeEntry>,
    /// The nodes that cannot be reached.
    pub outages: BTreeMap<String, Outage>,
}
