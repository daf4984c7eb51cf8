//! One process's part of an order, and the note of how it ended.

use std::sync::Arc;

use gputrace_protocol::Purpose;
use jiff::Timestamp;

use crate::capture::kineto::collection::Outcome;
use crate::capture::progress::Setback;
use crate::capture::state::Capture;
use crate::capture::tools::Tools;
use crate::change::Change;

#[derive(Clone)]
pub struct Part {
    pub tools: Arc<Tools>,
    pub capture: Arc<Capture>,
    /// The process's place in the order.
    pub index: usize,
}

impl Part {
    /// Ends the part of a process that was never held.
    pub fn refuse(&self, setback: Setback) {
        self.conclude(Some(Outcome::Failed(setback)));
    }

    /// Notes the outcome, if there is a new one, and that nothing is left in the pod.
    pub(super) fn conclude(&self, outcome: Option<Outcome>) {
        let Self { tools, capture, index } = self;
        capture.update(|progress| {
            if let Some(outcome) = outcome.filter(|_| progress.processes[*index].entry.is_open()) {
                outcome.apply(tools, progress, *index);
            }
            progress.learned_ranks().for_each(|(id, rank)| tools.learned.note_rank(id, rank));
            let process = &mut progress.processes[*index];
            (process.released, progress.changed) = (true, Timestamp::now());
            let (request, result) = (&progress.order.request.name, process.result());
            tools.metrics.count_trace(result);
            tracing::info!(request, pid = %process.id().pid, result, path = process.entry.path, "trace");
            if process.entry.storage.awaits_upload() {
                (tools.listener)(Change::UploadDue);
            }
            if progress.order.purpose == Purpose::Pacing && !progress.is_open() {
                (tools.listener)(Change::Processes);
            }
        });
    }
}
