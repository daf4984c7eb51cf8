//! A set of ranks, kept as runs with a stride, so that a group of thousands takes a few bytes.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// No job has a rank this high. It bounds the work that a made-up set can cause.
pub(crate) const MAX_RANKS: i32 = 1 << 18;
const MAX_SHOWN_RUNS: usize = 8;

/// The first rank, the stride, and the count.
type Run = (i32, i32, i32);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "Vec<Run>")]
pub struct RankSet(Vec<Run>);

impl RankSet {
    pub fn iter(&self) -> impl Iterator<Item = i32> + '_ {
        self.0.iter().flat_map(|&(first, stride, count)| (0..count).map(move |index| first + index * stride))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn runs(&self) -> usize {
        self.0.len()
    }
}

impl FromIterator<i32> for RankSet {
    fn from_iter<I: IntoIterator<Item = i32>>(ranks: I) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        for rank in ranks.into_iter().filter(|rank| (0..MAX_RANKS).contains(rank)).sorted_unstable().dedup() {
            match runs.last_mut() {
                Some((first, stride, count @ 1)) => (*stride, *count) = (rank - *first, 2),
                Some((first, stride, count)) if *first + *stride * *count == rank => *count += 1,
                _ => runs.push((rank, 1, 1)),
            }
        }
        Self(runs)
    }
}

impl TryFrom<Vec<Run>> for RankSet {
    type Error = &'static str;

    fn try_from(runs: Vec<Run>) -> Result<Self, Self::Error> {
        let mut lowest = 0;
        for &(first, stride, count) in &runs {
            let last = i64::from(first) + i64::from(stride) * (i64::from(count) - 1);
            if i64::from(first) < lowest || stride < 1 || count < 1 || last >= MAX_RANKS.into() {
                return Err("a set of ranks is out of order or out of range");
            }
            lowest = last + 1;
        }
        Ok(Self(runs))
    }
}

/// As `0-16, 18, 20-63`, and cut short after a few runs.
impl fmt::Display for RankSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let join = |(first, last): (i32, i32), (next, _): (i32, i32)| {
            if next == last + 1 { Ok((first, next)) } else { Err(((first, last), (next, next))) }
        };
        let mut spans = self.iter().map(|rank| (rank, rank)).coalesce(join);
        let shown = spans.by_ref().take(MAX_SHOWN_RUNS).map(|(first, last)| match last - first {
            0 => first.to_string(),
            1 => format!("{first}, {last}"),
            _ => format!("{first}-{last}"),
        });
        write!(f, "{}", shown.format(", "))?;
        match spans.map(|(first, last)| last - first + 1).sum::<i32>() {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
