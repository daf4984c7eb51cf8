//! Tells apart the jobs in a set of traces, and finds the time that a job's traces share.

use std::collections::BTreeMap;
use std::path::Path;

use itertools::Itertools;

use crate::digest::summary::Window;
use crate::member::Member;

type Part = Vec<usize>;
type Cut<'a> = &'a dyn Fn(&Part) -> Vec<Part>;

/// The members of each job, by their places.
pub(crate) fn jobs(members: &[Member<'_>]) -> Vec<Part> {
    let mut jobs = vec![(0..members.len()).collect_vec()];
    let world_size = |index: usize| members[index].world_size();
    if (0..members.len()).filter_map(world_size).unique().count() > 1 {
        jobs = by_key(&jobs[0], world_size);
    }
    // The first of these that parts the traces which share a rank is taken to be what parts the jobs.
    let cuts: [Cut<'_>; 4] = [
        &|part| by_time(part, members),
        &|part| by_key(part, |index| Path::new(members[index].file).parent()),
        &|part| by_key(part, |index| &members[index].context.pod),
        &|part| by_key(part, |index| index),
    ];
    for cut in cuts {
        let is_one_job = |part: &Part| part.iter().filter_map(|&index| members[index].rank()).all_unique();
        jobs = jobs
            .into_iter()
            .flat_map(|part| if is_one_job(&part) { vec![part] } else { cut(&part) })
            .collect();
    }
    for job in &mut jobs {
        job.sort_unstable_by_key(|&index| (members[index].rank(), index));
    }
    jobs.sort_by_key(|job| job.iter().min().copied());
    jobs
}

fn by_key<K: Ord>(part: &Part, key: impl Fn(usize) -> K) -> Vec<Part> {
    let mut parts = BTreeMap::<K, Part>::new();
    for &index in part {
        parts.entry(key(index)).or_default().push(index);
    }
    parts.into_values().collect()
}

fn by_time(part: &Part, members: &[Member<'_>]) -> Vec<Part> {
    let window = |index: usize| members[index].digest.map(|digest| digest.summary.window);
    let timed = part.iter().filter_map(|&index| Some((index, window(index)?)));
    let (mut parts, mut end) = (Vec::<Part>::new(), f64::MIN);
    for (index, window) in timed.sorted_by(|a, b| a.1.start_us.total_cmp(&b.1.start_us)) {
        match parts.last_mut() {
            Some(last) if window.start_us <= end => last.push(index),
            _ => parts.push(vec![index]),
        }
        end = end.max(window.end_us());
    }
    if parts.len() < 2 {
        return vec![part.clone()];
    }
    parts[0].extend(part.iter().filter(|&&index| window(index).is_none()));
    parts
}

/// The time shared by as many of the windows as share any.
pub(super) fn shared_window(windows: &[Window]) -> Option<Window> {
    let sorted = |edge: fn(&Window) -> f64| windows.iter().map(edge).sorted_by(f64::total_cmp).collect_vec();
    let (starts, ends) = (sorted(|window| window.start_us), sorted(|window| window.end_us()));
    let passed = |edges: &[f64], moment: f64| edges.partition_point(|&edge| edge <= moment);
    let start = starts
        .iter()
        .copied()
        .max_by_key(|&start| passed(&starts, start).saturating_sub(passed(&ends, start)))?;
    let covering = windows.iter().filter(|window| covers(**window, start));
    Some(Window::between(start, covering.map(|window| window.end_us()).min_by(f64::total_cmp)?))
}

pub(super) fn covers(window: Window, moment: f64) -> bool {
    (window.start_us..window.end_us()).contains(&moment)
}
