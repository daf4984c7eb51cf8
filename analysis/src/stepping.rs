//! Reads from a short trace how its process takes its steps.

use std::io::{self, Read};
use std::time::{Duration, SystemTime};

use crate::read::event::{Category, Event};
use crate::read::{Sink, VerifyError, read};
use crate::trace::names::Names;
use crate::trace::optimizers::OptimizerCalls;
use crate::trace::roles::Role;
use crate::trace::spans::Spans;
use crate::verify::Contents;

/// What a trace shows of its process's optimizers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stepping {
    /// Calls of any optimizer's `step()`.
    pub calls: usize,
    pub has_backward_pass: bool,
    /// Launches of a CUDA graph, inside which no optimizer is seen.
    pub graph_launches: usize,
    /// Absent unless the trace holds enough whole steps to be sure.
    pub pattern: Option<StepPattern>,
}

/// A typical training step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepPattern {
    pub length: Duration,
    /// How often it calls an optimizer's `step()`.
    pub calls: usize,
    /// When one of the last steps ended.
    pub ended: SystemTime,
}

#[derive(Default)]
struct Observer {
    names: Names,
    optimizers: OptimizerCalls,
    work: Spans,
    graph_launches: usize,
}

/// Checks that a file is one whole trace, and says what it holds and how its process steps.
pub fn read_stepping(trace: impl Read) -> Result<(Contents, Stepping), VerifyError> {
    let mut observer = Observer { work: Spans::coarse(), ..Observer::default() };
    let header = read(trace, &mut observer)?;
    let Observer { optimizers, mut work, graph_launches, .. } = observer;
    work.seal();
    let (calls, has_backward_pass) = (optimizers.count(), optimizers.has_backward_pass());
    let steps = optimizers.steps(|| work.iter());
    let pattern = || {
        let mut lengths: Vec<_> = steps.marks.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        lengths.sort_unstable();
        // The end of the trace may have cut the last call short.
        let (_, ended) = *steps.marks.iter().rev().nth(1)?;
        Some(StepPattern {
            length: Duration::from_nanos((*lengths.get(lengths.len() / 2)?).try_into().ok()?),
            calls: steps.calls_per_step?,
            ended: header.wall_time(ended)?,
        })
    };
    let stepping = Stepping { calls, has_backward_pass, graph_launches, pattern: pattern() };
    Ok((Contents::of(header), stepping))
}

impl Sink for Observer {
    fn event(&mut self, event: &Event<'_>) -> io::Result<()> {
        let (Some(category @ (Category::Operator | Category::Annotation | Category::Runtime)), Some(start)) =
            (event.category(), event.start())
        else {
            return Ok(());
        };
        let (span, place) = ((start, start + event.duration()), self.names.place(event.name, category));
        match self.names.all[place].role {
            Role::OptimizerStep => self.optimizers.add_call(span, place),
            Role::Backward => self.optimizers.add_backward_node(start),
            Role::GraphLaunch => {
                self.graph_launches += 1;
                self.work.add(span);
            }
            _ if category == Category::Operator => self.work.add(span),
            _ => {}
        }
        Ok(())
    }
}
