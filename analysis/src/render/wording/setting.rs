//! What a sentence needs to know of the job, and what wording a finding yields.

use crate::digest::record::Trait;
use crate::render::units::capitalized;
use crate::report::Finding;

/// Whose a trace is.
pub(crate) struct Subject<'a> {
    pub file: &'a str,
    pub rank: Option<i32>,
    /// What the sentences call it.
    pub name: String,
    pub node: Option<String>,
    pub pod: Option<String>,
}

pub(crate) struct Setting<'a> {
    pub traces: &'a [Subject<'a>],
    pub traits: &'a [Trait],
}

impl<'a> Setting<'a> {
    pub fn has(&self, wanted: Trait) -> bool {
        self.traits.contains(&wanted)
    }

    pub fn name(&self, trace: usize) -> &'a str {
        &self.traces[trace].name
    }

    /// As `ranks 0, 1, 2`.
    pub fn names(&self, traces: &[usize]) -> String {
        Finding::default().about(traces.iter().map(|&trace| self.name(trace))).subjects()
    }

    /// The command that records more steps.
    pub fn longer_trace(&self) -> &'static str {
        if self.has(Trait::Training) && !self.has(Trait::Server) {
            "kubectl gputrace run TARGET --iterations 10"
        } else {
            "kubectl gputrace run TARGET --duration 10s"
        }
    }

    /// A sentence that asks for stacks, with a space before it, unless the traces have them.
    pub fn ask_for_stacks(&self) -> &'static str {
        if self.has(Trait::Stacks) { "" } else { " To see the line, trace again with --record stacks." }
    }
}

pub(super) struct Words {
    pub title: String,
    /// The finding in one clause, for the verdict.
    pub headline: String,
    pub evidence: String,
    pub next_step: String,
    pub location: Option<String>,
}

impl Words {
    pub fn new(
        title: &str,
        headline: impl Into<String>,
        evidence: impl Into<String>,
        next_step: impl Into<String>,
    ) -> Self {
        Self {
            title: title.into(),
            headline: headline.into(),
            evidence: evidence.into(),
            next_step: next_step.into(),
            location: None,
        }
    }
}

/// A text at the start of a sentence. A file's or a pod's name keeps its case.
pub(super) fn subject(text: &str) -> String {
    if text.starts_with("rank ") || text.starts_with("ranks ") { capitalized(text) } else { text.into() }
}
