//! Where a process stood that had long done no work when its trace ended.

use foldhash::HashMap;

use super::frames::Frame;
use super::names::Names;
use super::spans::Span;
use crate::digest::record::Standstill;
use crate::read::event::Event;
use crate::read::number::whole;
use crate::text::has_any;

const LONG_FRAME: i64 = 50_000_000;
const MAX_FRAMES: usize = 4096;

struct LongFrame {
    span: Span,
    name: usize,
    parent: Option<u64>,
}

/// Python frames by their ids. Only those link the frames of a thread that ran no operator, as it has no number.
#[derive(Default)]
pub(super) struct LongFrames(HashMap<u64, LongFrame>);

impl LongFrames {
    pub fn add(&mut self, event: &Event<'_>, span: Span, name: usize) {
        if span.1 - span.0 >= LONG_FRAME && self.0.len() < MAX_FRAMES {
            let [id, parent] = event.arguments(["Python id", "Python parent id"]).map(whole);
            self.0.extend(id.map(|id| (id, LongFrame { span, name, parent })));
        }
    }

    /// Where the process's stacks stood for all of this time.
    pub fn standstill(&self, names: &Names, (start, end): Span) -> Standstill {
        let lasts =
            |frame: &&LongFrame| frame.span.1.min(end) - frame.span.0.max(start) >= (end - start) / 10 * 9;
        let lasting = self.0.values().filter(lasts);
        let stands = lasting.map(|frame| {
            let stack = std::iter::successors(Some(frame), |frame| self.0.get(&frame.parent?)).take(512);
            let stack: Vec<_> = stack.map(|frame| &names.all[frame.name]).collect();
            let innermost = stack.iter().find_map(|name| Frame::parse(&name.text));
            let stand = Standstill {
                in_collective: innermost.as_ref().is_some_and(|frame| is_collective(frame.file)),
                length_us: 0,
                call: innermost.map(|frame| frame.function.to_owned()),
                location: stack.iter().find_map(|name| name.location.clone()),
            };
            // The thread that matters is in a collective, or else runs the user's code.
            (stand.in_collective, stand.location.is_some(), stack.len(), stand)
        });
        Standstill {
            length_us: (end - start).unsigned_abs() / 1000,
            ..stands.max().map(|best| best.3).unwrap_or_default()
        }
    }
}

fn is_collective(file: &str) -> bool {
    has_any(file, &["distributed_c10d.py", "_functional_collectives.py", "distributed/pipelining/"])
}
