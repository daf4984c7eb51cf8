//! Where a process stood that did no work in all of its trace.

use foldhash::HashMap;

use super::frames::Frame;
use super::names::{Name, Names};
use super::roles::Role;
use super::spans::Span;
use crate::digest::record::Standstill;
use crate::read::event::{Category, Event, parsed};

const LONG_FRAME: i64 = 50_000_000;
const MAX_FRAMES: usize = 4096;
/// NCCL's watchdog polls each open collective ten times a second.
const MIN_POLLS: u64 = 2;

struct LongFrame {
    length: i64,
    name: usize,
    parent: Option<u64>,
}

/// Python frames by their ids. Only those link the frames of a thread that ran no operator, as it has no number.
#[derive(Default)]
pub(super) struct LongFrames(HashMap<u64, LongFrame>);

impl LongFrames {
    pub fn add(&mut self, event: &Event<'_>, span: Span, name: usize) {
        if span.1 - span.0 >= LONG_FRAME && self.0.len() < MAX_FRAMES {
            let [id, parent] = event.arguments(["Python id", "Python parent id"]).map(parsed);
            self.0.extend(id.map(|id| (id, LongFrame { length: span.1 - span.0, name, parent })));
        }
    }

    /// For a trace of this length that holds no GPU events. None if the process worked.
    pub fn standstill(&self, names: &Names, length: i64) -> Option<Standstill> {
        let is_work = |name: &Name| match name.category {
            Category::Python | Category::Overhead => false,
            Category::Runtime => matches!(name.role, Role::Launch | Role::GraphLaunch | Role::QueuedCopy),
            _ => true,
        };
        if names.all.iter().any(is_work) {
            return None;
        }
        let lasting = self.0.values().filter(|frame| frame.length >= length / 10 * 9);
        let stands = lasting.map(|frame| {
            let stack = std::iter::successors(Some(frame), |frame| self.0.get(&frame.parent?)).take(512);
            let stack: Vec<_> = stack.map(|frame| &names.all[frame.name]).collect();
            let innermost = stack.iter().find_map(|name| Frame::parse(&name.text));
            let stand = Standstill {
                in_collective: innermost.as_ref().is_some_and(|frame| is_collective(frame.file)),
                call: innermost.map(|frame| frame.function.to_owned()),
                location: stack.iter().find_map(|name| name.location.clone()),
            };
            // The thread that matters is in a collective, or else runs the user's code.
            (stand.in_collective, stand.location.is_some(), stack.len(), stand)
        });
        let mut stand = stands.max().map(|best| best.3).unwrap_or_default();
        stand.in_collective |= names.with_role(Role::Poll).map(|name| name.count).sum::<u64>() >= MIN_POLLS;
        Some(stand)
    }
}

fn is_collective(file: &str) -> bool {
    ["distributed_c10d.py", "_functional_collectives.py", "distributed/pipelining/"]
        .iter()
        .any(|part| file.contains(part))
}
