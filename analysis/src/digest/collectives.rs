//! A rank's collectives, as a digest keeps them.

use serde::{Deserialize, Serialize};

/// A rank's collectives in one process group, in order of their start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Group {
    /// The same on all of the group's ranks.
    pub key: String,
    /// Since the Unix epoch.
    pub origin_us: f64,
    /// Whether earlier collectives were dropped to keep the digest small. A truncated group with no
    /// collectives stands for the groups that were dropped whole.
    pub truncated: bool,
    pub collectives: Vec<Collective>,
}

/// The start after the group's origin, the length, and the operation. A tuple keeps the JSON short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Collective(pub u32, pub u32, pub u8);

/// What a [`Group`]'s collectives carried, and how much of each the rank spent doing nothing else.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Traffic {
    /// The ranks in the group, traced or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<u32>,
    /// The sizes in bytes that took the most time. An all-gather counts its output.
    pub bytes: Vec<u64>,
    /// For each collective, a digit of base 36 that is its place in `bytes`, or `-`.
    pub sizes: String,
    /// For each collective, the ninths of it that no work covered.
    pub exposed: String,
}

impl Traffic {
    pub(crate) fn bytes_of(&self, collective: usize) -> Option<u64> {
        let place = char::from(*self.sizes.as_bytes().get(collective)?).to_digit(36)?;
        self.bytes.get(place as usize).copied()
    }

    /// From 0 to 1.
    pub(crate) fn exposed_share(&self, collective: usize) -> Option<f64> {
        Some(f64::from(char::from(*self.exposed.as_bytes().get(collective)?).to_digit(10)?) / 9.0)
    }
}

/// What an outline says of a rank's part in one process group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupOutline {
    pub key: String,
    /// The share of its time that it spent in the group's collectives. No member's transfers take longer.
    pub busy_percent: f64,
    /// The bus bandwidth of its quickest large collective. The link is at least that fast.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub best_gigabytes_per_second: Option<f64>,
}

/// Digests hold these numbers, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Operation {
    AllReduce = 0,
    ReduceScatter = 1,
    AllGather = 2,
    AllToAll = 3,
    SendRecv = 4,
    Broadcast = 5,
    Reduce = 6,
    Gather = 7,
    Scatter = 8,
    Other = 255,
}

impl Operation {
    /// A name that holds another comes before it.
    const NAMES: [(Self, &str); 9] = [
        (Self::AllReduce, "all-reduce"),
        (Self::ReduceScatter, "reduce-scatter"),
        (Self::AllGather, "all-gather"),
        (Self::AllToAll, "all-to-all"),
        (Self::SendRecv, "send-recv"),
        (Self::Broadcast, "broadcast"),
        (Self::Reduce, "reduce"),
        (Self::Gather, "gather"),
        (Self::Scatter, "scatter"),
    ];

    /// The operation that a kernel or a call is named for.
    pub fn named(name: &str) -> Self {
        let letters = |text: &str| text.replace(|c: char| !c.is_ascii_alphabetic(), "").to_ascii_lowercase();
        let name = letters(name.split(['(', '<']).next().unwrap_or(name));
        if name.contains("crossdevicereduce") {
            return Self::AllReduce;
        }
        Self::NAMES
            .iter()
            .find(|(_, word)| name.contains(&letters(word)))
            .map_or(Self::Other, |found| found.0)
    }

    pub fn numbered(number: u8) -> Self {
        Self::NAMES.iter().map(|found| found.0).find(|&known| known as u8 == number).unwrap_or(Self::Other)
    }

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|found| found.0 == self).map_or("collective", |found| found.1)
    }

    /// An operation with a root lets some ranks leave before others have come.
    pub fn ends_together(self) -> bool {
        !matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }

    /// How many times its bytes cross a rank's link, as NCCL's own benchmarks count bus bandwidth.
    pub fn bus_factor(self, ranks: u32) -> f64 {
        let others = f64::from(ranks.saturating_sub(1)) / f64::from(ranks.max(1));
        match self {
            Self::AllReduce => 2.0 * others,
            Self::Broadcast | Self::Reduce => 1.0,
            _ => others,
        }
    }
}
