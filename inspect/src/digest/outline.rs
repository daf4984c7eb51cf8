//! What is left of a node's digest when a job is too large for one program to hold them all.
//!
//! An outline has all that the verdict on a hang needs. Of a moving job it lacks the single calls, which say by how
//! much a rank is late, and the stacks of the flame graph.

use std::collections::{BTreeMap, HashSet};

use itertools::Itertools;

use super::node::Digest;
use super::places::Place;
use super::progress::{DroppedCalls, Progress};
use super::rank::RankDigest;
use crate::frame::Frame;
use crate::history::Call;
use crate::interner::Interner;

/// The places of a rank that keep their lines. The rest are added up by activity.
const NAMED_PLACES: usize = 12;
/// A rank whose step outlasts the sampling is judged by its calls alone, and keeps so many.
const CALLS_OF_SLOW_STEPS: usize = 64;

impl Digest {
    /// Cuts it down to an outline.
    #[must_use]
    pub fn outline(mut self) -> Self {
        self.ranks.iter_mut().for_each(outline_rank);
        let mut outlines = Outlines::default();
        outlines.add(self);
        outlines.into_digest()
    }

    /// Leaves out the processes of the nodes that these digests are of.
    pub fn remove_nodes_of(&mut self, others: &[Self]) {
        let nodes: HashSet<_> =
            others.iter().flat_map(|other| &other.ranks).map(|rank| &rank.process.node).collect();
        self.ranks.retain(|rank| !nodes.contains(&rank.process.node));
    }
}

fn outline_rank(rank: &mut RankDigest) {
    let mut minor = BTreeMap::<_, u32>::new();
    for place in rank.places.drain(rank.places.len().min(NAMED_PLACES)..) {
        let samples = minor.entry(place.activity).or_default();
        *samples = samples.saturating_add(place.samples);
    }
    rank.places.extend(minor.into_iter().map(|(activity, samples)| Place {
        activity,
        samples,
        ..Place::default()
    }));
    let Some(progress) = rank.progress.as_mut().filter(|progress| progress.dropped.is_none()) else { return };
    progress.dropped = Some(DroppedCalls {
        has_left_its_order: progress.has_left_its_order(),
        has_point_to_point: progress.has_point_to_point(),
    });
    let is_slow =
        progress.rhythm.and_then(|rhythm| rhythm.step_seconds).is_some_and(|step| step > rank.seconds / 2.0);
    let is_judged_by_calls = is_slow && rank.surroundings.gpus.is_empty() && progress.history.has_one_group();
    keep_newest_calls(progress, if is_judged_by_calls { CALLS_OF_SLOW_STEPS } else { 0 });
}

/// Also drops the kinds that no call is left of.
fn keep_newest_calls(Progress { history, pending, .. }: &mut Progress, count: usize) {
    history.calls = history.calls.split_off(history.calls.len().saturating_sub(count));
    let used =
        history.calls.iter().chain(&*pending).map(|call| call.kind).sorted_unstable().dedup().collect_vec();
    history.kinds = used.iter().filter_map(|&kind| history.kinds.get(kind).cloned()).collect();
    for Call { kind, .. } in history.calls.iter_mut().chain(pending) {
        *kind = used.partition_point(|other| other < kind);
    }
}

/// The outlines of many nodes, folded into one. Their equal stacks stand in it once.
#[derive(Default)]
pub struct Outlines {
    frames: Interner<Frame>,
    stacks: Interner<Vec<usize>>,
    ranks: Vec<RankDigest>,
}

impl Outlines {
    /// Takes in what [`Digest::outline`] gave.
    pub fn add(&mut self, mut outline: Digest) {
        for mut rank in std::mem::take(&mut outline.ranks) {
            let stack =
                outline.stack(rank.usual_stack).into_iter().map(|frame| self.frames.index(frame.clone()));
            rank.usual_stack = self.stacks.index(stack.collect());
            rank.places.shrink_to_fit();
            self.ranks.push(rank);
        }
    }

    pub fn into_digest(self) -> Digest {
        let (frames, stacks) = (self.frames.into_items(), self.stacks.into_items());
        Digest { frames, stacks, profile: BTreeMap::new(), ranks: self.ranks }
    }
}
