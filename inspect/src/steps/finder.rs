//! Finds the kind of collective that comes once in a step.
//!
//! Only reductions can mark a step, since an evaluation or a checkpoint reduces no gradients. They are told apart
//! by their order and not by their times, so a job that slows down or pauses keeps its mark.

use std::collections::{HashMap, VecDeque};

use gputrace_analysis::statistics::median;
use itertools::Itertools;

use super::bursts::{self, Occurrence};
use super::collective::{Collective, Operation};
use crate::history::seconds_between;

/// Calls with no more elements carry a loss or a flag, and often come only at some steps.
const SMALL_ELEMENTS: u64 = 64;
/// A reduction that is smaller than its group's largest by this factor may be an evaluation's metric.
const GRADIENT_SIZE_RANGE: u64 = 32;
/// The same for a group's largest against the largest of all groups, which can be one of activations.
const GROUP_SIZE_RANGE: u64 = 256;
/// A kind recurs once it has come at the same distance this often.
const LEAST_REPEATS: usize = 2;
/// The distances that decide whether a kind recurs.
const COMPARED_DISTANCES: usize = 16;
/// A kind has left the loop once it has been missed this often.
const MOST_MISSES: u64 = 4;
const MAX_OCCURRENCES: usize = 256;
const MAX_KINDS: usize = 256;
const MAX_GROUPS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Kind {
    family: Family,
    elements: u64,
    /// A layer's parameters were gathered just before. In a backward pass of FSDP over identical layers,
    /// either the first or the last reduction differs from the rest in this.
    follows_gather: bool,
}

impl Kind {
    /// Whether both are of the same size class and group, or of the same place in the optimizer's step.
    pub fn is_related_to(self, other: Self) -> bool {
        self.family == other.family
    }
}

/// The kinds whose calls are counted together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Family {
    Small { group: u64 },
    Large { group: u64 },
    OptimizerStep { place: u64 },
}

#[derive(Default)]
struct FamilyState {
    calls: u64,
    /// Parameters were gathered since the last reduction.
    has_gathered: bool,
}

#[derive(Default)]
pub struct Finder {
    families: HashMap<Family, FamilyState>,
    kinds: HashMap<Kind, VecDeque<Occurrence>>,
    /// How often calls were lost.
    losses: u64,
    barriers: u64,
    /// The calls that are neither barriers nor large reductions.
    others: u64,
}

/// A kind that recurs in the loop.
struct Recurring {
    kind: Kind,
    /// The calls of its family from one of its calls to the next.
    distance: u64,
    seconds: f64,
}

impl Finder {
    /// Notes that calls are missing before the next one.
    pub fn note_loss(&mut self) {
        self.losses += 1;
    }

    pub fn add(&mut self, call: &Collective) {
        let &Collective { group, elements, issued_us, .. } = call;
        let family = match call.operation {
            Operation::Reduction if elements > SMALL_ELEMENTS => Family::Large { group },
            Operation::Reduction => Family::Small { group },
            Operation::OptimizerStep { place } => Family::OptimizerStep { place },
            Operation::Barrier => return self.barriers += 1,
            Operation::ParameterGather | Operation::Other => {
                if call.operation == Operation::ParameterGather
                    && let Some(state) = self.families.get_mut(&Family::Large { group })
                {
                    state.has_gathered = true;
                }
                return self.others += 1;
            }
        };
        self.others += u64::from(!matches!(family, Family::Large { .. }));
        if self.families.len() >= 2 * MAX_GROUPS && !self.families.contains_key(&family) {
            return;
        }
        let state = self.families.entry(family).or_default();
        state.calls += 1;
        let kind = Kind { family, elements, follows_gather: std::mem::take(&mut state.has_gathered) };
        let occurrence = Occurrence {
            issued_us,
            position: state.calls,
            losses: self.losses,
            barriers: self.barriers,
            others: self.others,
        };
        self.make_room_for(kind);
        let occurrences = self.kinds.entry(kind).or_default();
        if occurrences.len() == MAX_OCCURRENCES {
            occurrences.pop_front();
        }
        occurrences.push_back(occurrence);
    }

    /// Shapes that change with each batch would fill the table, so the rarest and oldest half goes.
    fn make_room_for(&mut self, kind: Kind) {
        if self.kinds.len() >= MAX_KINDS && !self.kinds.contains_key(&kind) {
            let worth = |calls: &VecDeque<Occurrence>| {
                (calls.len().min(LEAST_REPEATS + 1), calls.back().map(|last| last.issued_us))
            };
            let middle = self.kinds.values().map(worth).sorted().nth(MAX_KINDS / 2);
            self.kinds.retain(|_, calls| Some(worth(calls)) > middle);
        }
    }

    /// Chooses the kind that marks the steps, if one recurs.
    pub fn choose_mark(&self) -> Option<Kind> {
        let recurring = self.kinds.iter().filter_map(|(&kind, calls)| self.recurring(kind, calls));
        let by_family = recurring.into_group_map_by(|found| found.kind.family);
        let has_large = self
            .kinds
            .iter()
            .any(|(kind, calls)| matches!(kind.family, Family::Large { .. }) && calls.len() > LEAST_REPEATS);
        let largest_of_all = by_family.values().flatten().map(|found| found.kind.elements).max()?;
        let marks = by_family.into_iter().filter_map(|(family, kinds)| {
            let largest = kinds.iter().map(|found| found.kind.elements).max()?;
            let least = match family {
                Family::Small { .. } if has_large => return None,
                Family::Large { .. } if largest < largest_of_all / GROUP_SIZE_RANGE => return None,
                Family::Small { .. } => largest,
                Family::Large { .. } | Family::OptimizerStep { .. } => largest / GRADIENT_SIZE_RANGE,
            };
            let gradients = kinds.into_iter().filter(|found| found.kind.elements >= least);
            gradients.max_by_key(|found| (found.distance, found.kind))
        });
        // A group of experts or of sequence parts reduces at each layer, and that of the gradients once.
        let marks = marks.collect_vec();
        let longest = marks.iter().map(|found| found.seconds).reduce(f64::max)?;
        marks.iter().filter(|found| found.seconds >= longest / 1.5).map(|found| found.kind).max()
    }

    fn recurring(&self, kind: Kind, calls: &VecDeque<Occurrence>) -> Option<Recurring> {
        let pairs =
            calls.iter().rev().tuple_windows().filter(|(later, earlier)| later.losses == earlier.losses);
        let pairs = pairs.take(COMPARED_DISTANCES).collect_vec();
        let distances = pairs.iter().map(|(later, earlier)| later.position - earlier.position).counts();
        let (distance, repeats) =
            distances.into_iter().max_by_key(|&(distance, repeats)| (repeats, distance))?;
        let since_last = self.families.get(&kind.family)?.calls - calls.back()?.position;
        let is_regular = repeats >= LEAST_REPEATS && repeats * 2 >= pairs.len();
        let seconds =
            pairs.iter().map(|(later, earlier)| seconds_between(earlier.issued_us, later.issued_us));
        (is_regular && since_last <= MOST_MISSES * distance).then_some(Recurring {
            kind,
            distance,
            seconds: median(seconds)?,
        })
    }

    /// The latest steps that this kind marks, the newest first: when each began and ended, in microseconds.
    pub fn steps(&self, mark: Kind) -> Vec<(i64, i64)> {
        let Some(calls) = self.kinds.get(&mark) else { return Vec::new() };
        let starts = bursts::first_of_each_step(&calls.iter().collect_vec());
        let whole =
            starts.into_iter().rev().tuple_windows().filter(|(end, start)| end.losses == start.losses);
        whole.map(|(end, start)| (start.issued_us, end.issued_us)).collect()
    }

    /// Whether a rarer kind may yet turn out to be the mark, as at the start of a job with many layers.
    pub fn may_have_a_rarer_mark(&self, mark: Kind) -> bool {
        let Some(first) = self.kinds.get(&mark).and_then(VecDeque::front) else { return false };
        self.kinds.iter().any(|(kind, calls)| {
            kind.family == mark.family
                && kind.elements >= mark.elements / GRADIENT_SIZE_RANGE
                && calls.len() <= LEAST_REPEATS
                && calls.back().is_some_and(|last| last.position > first.position)
        })
    }
}
