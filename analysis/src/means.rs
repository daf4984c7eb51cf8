//! The mean time of each kernel and operator over several traces.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;

use crate::digest::minor::MinorName;
use crate::digest::summary::Total;
use crate::report::{MeanTotal, TraceReport};
use crate::statistics::{mean, rounded, share};
use crate::text::checksum;

const TOP: usize = 10;

#[derive(Clone, Copy)]
pub(crate) enum NameList {
    Kernels,
    Operators,
}

impl NameList {
    /// The listed names, the minor ones, and how many the trace has in all.
    fn of(self, trace: &TraceReport) -> (&[Total], &[MinorName], usize) {
        let (summary, minor) = (&trace.summary, &trace.minor_names);
        match self {
            Self::Kernels => (&summary.top_kernels, &minor.kernels, summary.kernel_names),
            Self::Operators => (&summary.top_operators, &minor.operators, summary.operator_names),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Mean {
    pub time_us: f64,
    pub count: f64,
    /// How much more time it may have taken in the traces whose lists end before it.
    pub doubt_us: f64,
}

pub(crate) struct Means<'a> {
    /// The names that any trace lists, with their checksums.
    pub names: BTreeMap<&'a str, u32>,
    sums: HashMap<u32, Mean>,
    /// That of a name which no trace has.
    doubt_us: f64,
}

impl<'a> Means<'a> {
    /// Each trace's figures are divided by its `units`, such as its number of steps.
    pub fn new(traces: &[&'a TraceReport], list: NameList, units: impl Fn(&TraceReport) -> f64) -> Self {
        let mut means = Self { names: BTreeMap::new(), sums: HashMap::new(), doubt_us: 0.0 };
        for trace in traces {
            let ((listed, minor, all), weight) = (list.of(trace), 1.0 / units(trace) / traces.len() as f64);
            let listed = listed.iter().map(|total| {
                (
                    *means.names.entry(&total.name).or_insert_with(|| checksum(&total.name)),
                    total.count,
                    total.total_us,
                )
            });
            let known =
                listed.chain(minor.iter().map(|minor| (minor.0, minor.1, minor.2 as f64))).collect_vec();
            let doubt_us = known.last().filter(|_| known.len() < all).map_or(0.0, |least| least.2 * weight);
            means.doubt_us += doubt_us;
            for (name, count, time_us) in known {
                let sum = means.sums.entry(name).or_default();
                sum.time_us += time_us * weight;
                sum.count += count as f64 * weight;
                sum.doubt_us -= doubt_us;
            }
        }
        means
    }

    pub fn of(&self, checksum: u32) -> Mean {
        let sum = self.sums.get(&checksum).copied().unwrap_or_default();
        Mean { doubt_us: sum.doubt_us + self.doubt_us, ..sum }
    }
}

pub(crate) fn top(traces: &[TraceReport], list: NameList) -> Vec<MeanTotal> {
    let traces = traces.iter().filter(|trace| trace.summary.event_count > 0).collect_vec();
    let length_us = mean(traces.iter().map(|trace| trace.summary.timeline.window.duration_us)).unwrap_or(0.0);
    let means = Means::new(&traces, list, |_| 1.0);
    let all = means.names.iter().map(|(name, &checksum)| (name, means.of(checksum)));
    let total = |(name, mean): (&&str, Mean)| MeanTotal {
        name: (*name).to_owned(),
        count: rounded(mean.count),
        total_us: rounded(mean.time_us),
        percent: share(mean.time_us, length_us),
    };
    all.sorted_by(|a, b| b.1.time_us.total_cmp(&a.1.time_us)).take(TOP).map(total).collect()
}
