//! What PyTorch's flight recorder holds: a process's latest collectives.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::rank_set::RankSet;

/// The flight recorder's contents, or why there are none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Recorder {
    Read(History),
    /// The process has recorded no collective, or its backend has no recorder.
    #[default]
    Unused,
    /// Its buffer has the size 0, which is the default before PyTorch 2.11.
    Off,
    /// PyTorch's libraries cannot be opened, or have no table of symbols.
    NotFound,
    /// Its memory is not laid out as any known release has it.
    UnknownLayout,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct History {
    pub groups: Vec<Group>,
    pub kinds: Vec<CallKind>,
    /// Oldest first.
    pub calls: Vec<Call>,
    /// The highest rank of any group, also of one that has no call here.
    pub highest_rank: Option<i32>,
    /// How many calls the process issued while it was read.
    pub issued_meanwhile: u64,
    /// The user's lines that issued the oldest unfinished calls, by those calls' `issued_us`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unfinished_lines: BTreeMap<i64, String>,
}

/// A process group, as one backend serves it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Group {
    /// As `nccl`.
    pub backend: String,
    /// PyTorch's name for it, which is the same on all its ranks.
    pub name: String,
    /// As `default_pg` or `mesh_tp`.
    pub description: String,
    /// Its global ranks. Empty if the recorder does not say, as Gloo's does not before PyTorch 2.15.
    pub members: RankSet,
}

/// What the calls of one place in a step have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CallKind {
    /// An index into the groups.
    pub group: usize,
    /// As `all_reduce`, or `send 0->1`.
    pub operation: String,
    /// The shape of the first input.
    pub shape: Vec<i64>,
    /// It is a send or a receive, whose number other ranks do not share.
    pub is_point_to_point: bool,
    /// The Python thread that issues it, as an index into the reading's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub thread: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "CallFields", into = "CallFields")]
pub struct Call {
    /// An index into the kinds.
    pub kind: usize,
    /// Its number in its group.
    pub number: u64,
    /// When the host issued it, in microseconds of the node's clock.
    pub issued_us: i64,
    pub is_finished: bool,
}

/// A digest has a thousand calls for each rank, so they are written without their fields' names.
type CallFields = (usize, u64, i64, bool);

impl From<CallFields> for Call {
    fn from((kind, number, issued_us, is_finished): CallFields) -> Self {
        Self { kind, number, issued_us, is_finished }
    }
}

impl From<Call> for CallFields {
    fn from(call: Call) -> Self {
        (call.kind, call.number, call.issued_us, call.is_finished)
    }
}

impl Group {
    /// Whether it is the group of all ranks.
    pub fn is_default(&self) -> bool {
        self.description == "default_pg"
    }
}

impl Recorder {
    pub fn history(&self) -> Option<&History> {
        match self {
            Self::Read(history) => Some(history),
            _ => None,
        }
    }
}

impl History {
    /// Each call with its kind and its group. One that names neither is left out.
    pub fn entries(&self) -> impl DoubleEndedIterator<Item = (&Call, &CallKind, &Group)> + Clone {
        self.calls.iter().filter_map(|call| {
            let kind = self.kinds.get(call.kind)?;
            Some((call, kind, self.groups.get(kind.group)?))
        })
    }

    /// Whether all its calls are in the same group.
    pub(crate) fn has_one_group(&self) -> bool {
        self.calls.iter().filter_map(|call| Some(self.kinds.get(call.kind)?.group)).all_equal()
    }
}

/// The seconds from one time in microseconds to another.
pub(crate) fn seconds_between(earlier_us: i64, later_us: i64) -> f64 {
    later_us.saturating_sub(earlier_us) as f64 / 1e6
}
