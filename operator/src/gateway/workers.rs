//! A page of a target's live workers.

use std::collections::HashSet;

use gputrace_api::gateway::{WORKERS_PER_PAGE, WorkerPage};
use gputrace_protocol::Live;

const MAX_GAPS: usize = 16;

/// The workers must be in the order of their ranks. A page past either end gives the first or the last.
pub fn page_of(Live { mut workers, mut gaps, .. }: Live, page: usize) -> WorkerPage {
    workers.sort_by_key(|live| live.outliers.is_empty());
    let mut seen = HashSet::new();
    let mut nodes: Vec<_> = workers.iter().filter(|live| seen.insert(&live.worker.node)).cloned().collect();
    nodes.sort_by_key(|live| (live.worker.rank.is_none(), live.worker.rank));
    let (total, pages) = (workers.len(), workers.len().div_ceil(WORKERS_PER_PAGE).max(1));
    let page = page.clamp(1, pages);
    gaps.truncate(MAX_GAPS);
    let workers = workers.into_iter().skip((page - 1) * WORKERS_PER_PAGE).take(WORKERS_PER_PAGE).collect();
    WorkerPage { total, page, pages, workers, nodes, gaps }
}
