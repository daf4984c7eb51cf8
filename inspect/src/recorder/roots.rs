//! From the addresses of PyTorch's symbols to one history of all of a process's recorders.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::code::CodeLayout;
use super::layout::RING;
use super::memory::Memory;
use super::ring::{self, Header};
use super::{groups, traceback};
use crate::frame::deepest_users;
use crate::history::{Call, CallKind, Group, History, Recorder};
use crate::interner::Interner;

const MAX_BACKENDS: usize = 8;
/// A ring that is being written or moved fails its checks, so it is read again.
pub(super) const TRIES: usize = 4;
/// In the registry's `unordered_map`: its first node, and a node's pointer to its recorder.
const FIRST_NODE: u64 = 16;
const RECORDER_IN_NODE: u64 = 40;
/// The oldest unfinished calls whose lines are looked up. A GPU's host may have issued hundreds more.
const MAX_UNFINISHED_LINES: usize = 16;

/// The addresses from which the recorders are found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Roots {
    /// The pointer to Gloo's recorder.
    pub cpu: Option<u64>,
    /// The pointer to the recorder of `ProcessGroupNCCL`.
    pub gpu: Option<u64>,
    /// From PyTorch 2.15 on, the map from other backends to their recorders.
    pub registry: Option<u64>,
}

impl Roots {
    /// Each recorder that exists, and whether it is that of `ProcessGroupNCCL`.
    pub(super) fn recorders(&self, memory: &impl Memory) -> Vec<(u64, bool)> {
        let follow = |address: u64| memory.word(address).filter(|&pointer| pointer != 0);
        let first = self.registry.and_then(|registry| follow(registry.checked_add(FIRST_NODE)?));
        let nodes = std::iter::successors(first, |&node| follow(node)).take(MAX_BACKENDS);
        let registered = nodes.filter_map(|node| follow(node.checked_add(RECORDER_IN_NODE)?));
        let others =
            self.cpu.and_then(follow).into_iter().chain(registered).map(|recorder| (recorder, false));
        self.gpu
            .and_then(follow)
            .map(|recorder| (recorder, true))
            .into_iter()
            .chain(others)
            .unique_by(|found| found.0)
            .collect()
    }

    /// How many calls the process has ever issued. It takes a few small reads.
    pub fn count(&self, memory: &impl Memory) -> u64 {
        let headers =
            self.recorders(memory).into_iter().filter_map(|(recorder, _)| Header::read(memory, recorder));
        headers.fold(0, |count, header| count.saturating_add(header.count))
    }

    /// `threads` has the `pthread_t` of each Python thread.
    pub fn read(&self, memory: &impl Memory, threads: &[u64]) -> Recorder {
        self.read_with_lines(memory, threads, None)
    }

    /// With the layout of the process's Python, it also finds the lines that issued the unfinished calls.
    pub fn read_with_lines(
        &self,
        memory: &impl Memory,
        threads: &[u64],
        python: Option<CodeLayout>,
    ) -> Recorder {
        let mut unfinished_tracebacks = BTreeMap::new();
        let (mut groups, mut kinds, mut calls) = (Interner::default(), Interner::default(), Vec::new());
        let (mut highest_rank, mut why_none) = (None, Recorder::Unused);
        for (recorder, is_nccls) in self.recorders(memory) {
            let header = Header::read(memory, recorder);
            if let Some(header) = header.filter(|header| header.is_empty()) {
                if header.capacity == 0 {
                    why_none = Recorder::Off;
                }
                continue;
            }
            // One backend's calls without another's would make a moving job look still.
            let Some((layout, entries)) = (0..TRIES).find_map(|_| ring::entries(memory, recorder, 0)) else {
                return Recorder::UnknownLayout;
            };
            let members = groups::members(memory, recorder.wrapping_add(RING + layout.groups_after_ring));
            highest_rank = highest_rank.max(members.values().filter_map(|ranks| ranks.iter().last()).max());
            for entry in entries {
                let thread = threads.iter().position(|&thread| Some(thread) == entry.thread);
                let group = groups.index(Group {
                    members: members.get(&entry.group_name).cloned().unwrap_or_default(),
                    backend: entry.backend,
                    name: entry.group_name,
                    description: entry.group_description,
                });
                // NCCL never retires the members of a batch, which have no event. The batch has an entry too.
                let is_finished = entry.is_retired || is_nccls && !entry.has_end_event;
                if !is_finished {
                    unfinished_tracebacks.insert(entry.issued_us, entry.traceback);
                }
                let ring::Entry { operation, shape, is_point_to_point, number, issued_us, .. } = entry;
                calls.push(Call {
                    kind: kinds.index(CallKind { group, operation, shape, is_point_to_point, thread }),
                    number,
                    issued_us,
                    is_finished,
                });
            }
        }
        calls.sort_by_key(|call| call.issued_us);
        let oldest_unfinished = unfinished_tracebacks.into_iter().take(MAX_UNFINISHED_LINES);
        let unfinished_lines = oldest_unfinished
            .filter_map(|(issued_us, traceback)| Some((issued_us, users_line(memory, python?, traceback)?)))
            .collect();
        let history = History {
            groups: groups.into_items(),
            kinds: kinds.into_items(),
            calls,
            highest_rank,
            issued_meanwhile: 0,
            unfinished_lines,
        };
        if history.calls.is_empty() { why_none } else { Recorder::Read(history) }
    }
}

/// The deepest line of the user's own code in a traceback. The thread of a GPU's backward pass has none.
fn users_line(memory: &impl Memory, python: CodeLayout, traceback: u64) -> Option<String> {
    let captured = traceback::frames(memory, traceback)?;
    let frames: Vec<_> =
        captured.into_iter().rev().map(|frame| python.resolve(memory, frame)).collect::<Option<_>>()?;
    deepest_users(&frames.iter().collect_vec()).map(|index| frames[index].location())
}
