//! Finds the steps of a program that marks none: the longest period with which its work repeats.

use itertools::Itertools;

use super::host::Host;
use super::launches::Launches;
use super::roles::Role;
use super::spans::{Coverage, Span};
use crate::read::event::Category;

const MIN_REPEATS: usize = 4;

/// When each step begins. Empty if nothing repeats through all of the trace.
pub(super) fn starts(host: &Host, launches: &Launches, active: Span) -> Vec<i64> {
    let backward = Coverage::of(host.spans(Role::Backward));
    let is_training = backward.within(active) > 0;
    // A layer repeats too, but only a whole step of training holds both passes.
    let holds_both_passes = |starts: &[i64]| {
        starts
            .iter()
            .tuple_windows()
            .all(|(&start, &end)| !backward.contains(start) && backward.within((start, end)) > 0)
    };
    let longest_period = |events: Vec<(usize, i64)>, on_gpu: &dyn Fn(i64) -> i64| {
        let series = events.into_iter().into_group_map().into_values();
        let series = series.map(|starts| starts.into_iter().sorted_unstable().collect_vec());
        let series = series.filter(|starts| !is_training || holds_both_passes(starts));
        let series = series.map(|starts| starts.into_iter().map(on_gpu).collect_vec());
        series.filter(|starts| is_regular(starts, active)).min_by_key(|starts| (starts.len(), starts[0]))
    };
    let on_cpu = || {
        let calls = host.calls.longest.iter().filter(|call| {
            let name = &host.names.all[call.name()];
            // A name that is near the index's floor has lost some of its calls.
            let is_whole = name.time / i64::try_from(name.count.max(1)).unwrap_or(1) > host.calls.floor * 4;
            is_whole && name.category != Category::Python && name.role != Role::Poll
        });
        longest_period(calls.map(|call| (call.name(), call.span.0)).collect(), &|time| launches.on_gpu(time))
    };
    let on_gpu = || {
        let kernels = launches.kernels.iter().filter(|_| launches.weight == 1 && !is_training);
        longest_period(kernels.map(|(kernel, _)| (kernel.name.into(), kernel.span.0)).collect(), &|time| time)
    };
    [on_cpu(), on_gpu()].into_iter().flatten().min_by_key(Vec::len).unwrap_or_default()
}

/// Whether the times come at an even pace from the trace's start to its end. A few may come late.
fn is_regular(starts: &[i64], active: Span) -> bool {
    if starts.len() < MIN_REPEATS {
        return false;
    }
    let periods = starts.iter().tuple_windows().map(|(a, b)| b - a).sorted_unstable().collect_vec();
    let usual = periods[periods.len() / 2];
    let outside = (starts[0] - active.0).max(active.1 - starts[starts.len() - 1]);
    let is_even = periods[0] > usual / 2 && periods[periods.len() * 3 / 4] < usual + usual / 2;
    // Bursts with long pauses between them are the layers of several steps.
    let fills_the_trace = i128::from(usual) * starts.len() as i128 * 2 > i128::from(active.1 - active.0);
    is_even && fills_the_trace && outside < usual + usual / 2
}
