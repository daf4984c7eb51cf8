//! The verdict on an inspection.

use gputrace_analysis::{Finding, Role};
use serde::{Deserialize, Serialize};

use crate::digest::activity::Activity;
use crate::frame::Frame;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// The answer in one line, with the rank and its line.
    pub verdict: String,
    /// The same at length: its first sentences, and then a line for each detail.
    pub headline: String,
    pub details: Vec<String>,
    pub motion: Motion,
    /// The processes that it rests on.
    pub ranks: usize,
    pub nodes: usize,
    /// For how long they were sampled.
    pub seconds: f64,
    /// The period of the job's collectives.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_us: Option<f64>,
    /// Only when the job does not move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hang: Option<Hang>,
    /// The worst first.
    pub stragglers: Vec<Straggler>,
    /// The processes whose files are worth opening.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub highlights: Vec<Highlight>,
    /// The gravest first, and caveats last.
    pub findings: Vec<Finding>,
    /// The job moves, and nothing on its hosts explains its pace.
    pub needs_trace: bool,
    /// Where the time of all ranks goes, the largest share first.
    pub time: Vec<TimeShare>,
    /// The ranks by their commonest stack. The culprits come first, and then the largest groups.
    pub groups: Vec<StackGroup>,
    /// The stacks of all ranks together, for a flame graph.
    #[serde(skip)]
    pub profile: Vec<ProfileStack>,
    /// A message for each file or node that is left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
}

/// Whether the job moves. The gravest comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Motion {
    Hung,
    /// It does not step, but a rank is at work, or the silence is too short to tell.
    Paused,
    Moving,
    /// It waits for requests.
    Idle,
    /// Every rank stood at one line, which a long step would explain.
    #[default]
    Unclear,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hang {
    /// For how long the job has not moved. Without a flight recorder, for how long it was watched.
    pub seconds: f64,
    /// Empty when no rank stands out. At most 32.
    pub culprits: Vec<Culprit>,
    /// How many there are in all.
    pub culprit_count: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Culprit {
    pub rank: Option<i32>,
    pub pod: String,
    pub node: String,
    /// The deepest frame of the user's own code. Empty for a rank that is gone.
    pub location: String,
    pub cause: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Straggler {
    pub rank: Option<i32>,
    pub pod: String,
    pub node: String,
    /// The time that it cost the others while it was sampled.
    pub delay_us: f64,
    /// The same, as a share of that time.
    pub delay_percent: f64,
    pub delay_per_step_us: Option<f64>,
    /// The deepest frame of the user's own code in which it lost the time. Empty if none stands out.
    pub location: String,
    pub cause: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TimeShare {
    pub location: String,
    pub activity: Activity,
    pub percent: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StackGroup {
    /// As `ranks 0-16, 18-63`.
    pub who: String,
    pub count: usize,
    pub activity: Activity,
    pub location: String,
    /// The root first.
    pub stack: Vec<Frame>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Highlight {
    pub role: Role,
    pub rank: Option<i32>,
    pub node: String,
    pub pod: String,
    pub pid: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProfileStack {
    /// The root first.
    pub stack: Vec<Frame>,
    pub samples: u64,
}
