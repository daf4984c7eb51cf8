//! The result of a comparison. Times are microseconds.

use serde::{Deserialize, Serialize};

use crate::digest::account::Part;
use crate::report::{Finding, FindingKind};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Diff {
    pub verdict: String,
    /// What limits the comparison, and a straggler that has moved.
    pub notes: Vec<String>,
    /// Absent unless both sides have a whole step.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<StepChange>,
    /// The two accounts of a mean step. What changed most comes first.
    pub parts: Vec<PartChange>,
    /// The places in the program, in microseconds for each step. What grew the most comes first.
    pub locations: Vec<Change>,
    pub basis: Basis,
    /// Under their names in a report, as means over the traces; `stepUs` is a median.
    pub figures: Vec<Change>,
    /// Microseconds for each rank, on the `basis`. What grew the most comes first.
    pub kernels: Vec<Change>,
    pub operators: Vec<Change>,
    pub new_findings: Vec<Finding>,
    pub resolved_findings: Vec<Finding>,
}

impl Diff {
    /// Whether the second side looks hung, and the first did not.
    pub fn has_new_hang(&self) -> bool {
        self.new_findings.iter().any(|finding| finding.kind == FindingKind::Hang)
    }
}

/// The mean step, which unlike the median counts a stall at every tenth one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StepChange {
    pub before_us: f64,
    pub after_us: f64,
    /// Above zero if it got slower.
    pub percent: f64,
    /// A change up to this size may be chance, by the spread of the steps.
    pub noise_percent: f64,
}

impl StepChange {
    pub fn is_clear(&self) -> bool {
        self.percent.abs() > self.noise_percent
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PartChange {
    pub part: Part,
    pub before_us: f64,
    pub after_us: f64,
}

impl PartChange {
    pub(crate) fn growth_us(&self) -> f64 {
        self.after_us - self.before_us
    }
}

/// What makes the times of two traces of different lengths comparable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Basis {
    PerStep,
    /// Some trace has no whole step.
    #[default]
    PerCall,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Change {
    pub name: String,
    pub before: f64,
    pub after: f64,
}

/// The part that explains a change best.
pub(crate) struct Lead {
    pub change: PartChange,
    /// Present if the part changed on this rank, and the others' waiting with it.
    pub rank: Option<String>,
    /// The kernel, operator or place that holds much of the change.
    pub name: Option<String>,
}

pub(crate) enum Note {
    /// The traces on each side, and the ranks that both have.
    RanksDiffer {
        before: usize,
        after: usize,
        common: usize,
    },
    StragglerMoved {
        from: String,
        to: String,
    },
    /// The second side stands still at its end.
    Hang,
    /// A side has fewer than three steps.
    FewSteps,
    /// A side's caveat, which bears on its figures.
    Caveat {
        is_after: bool,
        title: String,
    },
}
