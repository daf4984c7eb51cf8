//! Keeps a rank's last collectives in each process group.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::kernel_names::Library;
use super::shapes::{element_bytes, first_input_bytes};
use super::spans::{Coverage, Span, micros};
use crate::digest::collectives::{Collective, Group, Operation, Traffic};
use crate::digest::exposure::Calls;
use crate::read::event::Event;
use crate::read::json::unescaped;
use crate::read::number::{Unusable, plainly_spelled};
use crate::text::shortened;

const MAX_GROUPS: usize = 16;
const MAX_STREAMS: usize = 64;
const LISTED_SIZES: usize = 12;
/// The key of the empty, truncated group that stands for all groups past [`MAX_GROUPS`].
const FURTHER_GROUPS: &str = "further groups";

/// What a kernel's arguments say of its collective. One launched before the trace began has none.
#[derive(Default)]
pub(super) struct Label {
    group: Option<String>,
    operation: Option<Operation>,
    is_point_to_point: bool,
    size: Option<u32>,
    bytes: Option<u64>,
}

impl Label {
    pub fn of_kernel(event: &Event<'_>, unusable: &mut Unusable) -> Self {
        let [operation, name, id, ranks, size, input, output, dtype] = event.arguments([
            "Collective name",
            "Process Group Name",
            "Process Group ID",
            "Process Group Ranks",
            "Group size",
            "In msg nelems",
            "Out msg nelems",
            "dtype",
        ]);
        let group = [if name.is_empty() { id } else { name }, ranks]
            .map(|part| unescaped(&plainly_spelled(part)))
            .join(" ");
        let elements =
            unusable.read::<u64>("In msg nelems", input).max(unusable.read("Out msg nelems", output));
        Self {
            group: (group != " ").then(|| shortened(format!("nccl {group}").trim_end(), 48)),
            operation: Some(Operation::named(&unescaped(operation)))
                .filter(|&known| known != Operation::Other),
            is_point_to_point: matches!(operation, b"send" | b"recv"),
            size: unusable.read("Group size", size),
            bytes: elements
                .zip(element_bytes(&unescaped(dtype)))
                .and_then(|(count, each)| count.checked_mul(each)),
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    Group(String),
    /// Kernels that name no group.
    Stream {
        library: Library,
        stream: u32,
        is_send_recv: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Call {
    span: Span,
    operation: Operation,
    bytes: Option<u64>,
}

#[derive(Default)]
struct Series {
    calls: Vec<Call>,
    truncated: bool,
    size: Option<u32>,
    /// Of all calls, kept or not.
    total: Calls,
}

impl Series {
    /// The last ones, because ranks that start to record at different times still end together.
    fn keep_last(&mut self, count: usize) {
        self.calls.sort_unstable();
        let excess = self.calls.len().saturating_sub(count);
        self.calls.drain(..excess);
        self.truncated |= excess > 0;
    }
}

fn count(total: &mut Calls, span: Span) {
    total.count += 1;
    total.total_us += micros(span.1 - span.0);
}

pub(super) struct Collectives {
    limit: usize,
    series: BTreeMap<Source, Series>,
    /// The groups that each stream was seen to serve. None stands for sends and receives.
    streams: BTreeMap<u32, BTreeSet<Option<String>>>,
    further: Calls,
    point_to_point: Calls,
}

/// The sections of a digest that are about collectives.
pub(super) struct Kept {
    pub groups: Vec<Group>,
    pub traffic: Vec<Traffic>,
    pub collectives: Calls,
    pub point_to_point: Calls,
}

impl Collectives {
    pub fn new(limit: usize) -> Self {
        let none = Calls::default();
        Self { limit, series: BTreeMap::new(), streams: BTreeMap::new(), further: none, point_to_point: none }
    }

    pub fn add_kernel(&mut self, library: Library, name: &str, stream: u32, label: Label, span: Span) {
        if (label.group.is_some() || label.is_point_to_point) && self.streams.len() < MAX_STREAMS {
            let served = self.streams.entry(stream).or_default();
            if served.len() < 2 {
                served.insert(label.group.clone().filter(|_| !label.is_point_to_point));
            }
        }
        if label.is_point_to_point {
            return count(&mut self.point_to_point, span);
        }
        let operation = label.operation.unwrap_or_else(|| Operation::named(name));
        let is_send_recv = operation == Operation::SendRecv;
        let source = label.group.map_or(Source::Stream { library, stream, is_send_recv }, Source::Group);
        self.add(source, Call { span, operation, bytes: label.bytes }, label.size);
    }

    pub fn add_gloo(&mut self, event: &Event<'_>, name: &str, span: Span) {
        if is_gloo_point_to_point(name) {
            count(&mut self.point_to_point, span);
        } else if event.arguments(["finished"]) != [b"false"] {
            let call = Call { span, operation: Operation::named(name), bytes: first_input_bytes(event) };
            self.add(Source::Group("gloo".into()), call, None);
        }
    }

    fn add(&mut self, source: Source, call: Call, size: Option<u32>) {
        if self.series.len() >= MAX_GROUPS + MAX_STREAMS && !self.series.contains_key(&source) {
            return count(&mut self.further, call.span);
        }
        let series = self.series.entry(source).or_default();
        series.calls.push(call);
        series.size = series.size.or(size);
        count(&mut series.total, call.span);
        if series.calls.len() > self.limit.saturating_mul(2) {
            series.keep_last(self.limit);
        }
    }

    /// The group that a source's calls belong to, or None if they are sends and receives.
    fn group_of(&self, source: &Source) -> Option<String> {
        match *source {
            Source::Group(ref key) => Some(key.clone()),
            Source::Stream { library: Library::DeepEp, .. } => Some("deep_ep".into()),
            Source::Stream { library: Library::Custom, .. } => Some("custom".into()),
            Source::Stream { library: Library::Nccl, stream, is_send_recv } => {
                match self.streams.get(&stream).and_then(|served| served.iter().exactly_one().ok()) {
                    Some(only) => only.clone(),
                    // PyTorch labels an all-to-all, which runs the same kernel, but not a batch of sends.
                    None if is_send_recv && !self.streams.is_empty() => None,
                    None => Some("nccl".into()),
                }
            }
        }
    }

    /// Groups share the limit evenly, and a small one leaves its rest to the others.
    pub fn finish(mut self, base: i64, exposed: &Coverage) -> Kept {
        let (mut by_group, mut collectives) = (BTreeMap::<String, Series>::new(), self.further);
        for (source, series) in std::mem::take(&mut self.series) {
            let key = self.group_of(&source);
            let total = if key.is_some() { &mut collectives } else { &mut self.point_to_point };
            total.count += series.total.count;
            total.total_us = (total.total_us + series.total.total_us).round();
            if let Some(group) = key.map(|key| by_group.entry(key).or_default()) {
                group.calls.extend(series.calls);
                group.truncated |= series.truncated;
                group.size = group.size.or(series.size);
            }
        }
        let has_further = self.further.count > 0 || by_group.len() > MAX_GROUPS;
        let groups = by_group.into_iter().take(MAX_GROUPS).sorted_by_key(|(_, series)| series.calls.len());
        let (mut room, count) = (self.limit, groups.len());
        let keep = |(index, (key, mut series)): (usize, (String, Series))| {
            series.keep_last(room / (count - index));
            room -= series.calls.len();
            // Within the 71 minutes that 32 bits of microseconds hold, should a start be damaged.
            let earliest = series.calls.last()?.span.0 - i64::from(u32::MAX - 1) * 1000;
            series.calls.retain(|call| call.span.0 >= earliest);
            Some((group(key, &series, base)?, traffic(&series, exposed)))
        };
        let further = has_further.then(|| {
            (Group { key: FURTHER_GROUPS.into(), truncated: true, ..Group::default() }, Traffic::default())
        });
        let (groups, traffic) = groups.enumerate().filter_map(keep).chain(further).unzip();
        let point_to_point = Calls { total_us: self.point_to_point.total_us.round(), ..self.point_to_point };
        Kept { groups, traffic, collectives, point_to_point }
    }
}

pub(super) fn is_gloo_point_to_point(name: &str) -> bool {
    name.starts_with("gloo:send") || name.starts_with("gloo:recv")
}

pub(super) fn whole_micros(nanos: i64) -> u32 {
    u32::try_from((nanos.max(0) + 500) / 1000).unwrap_or(u32::MAX)
}

fn group(key: String, series: &Series, base: i64) -> Option<Group> {
    let origin = series.calls.first()?.span.0;
    let collective = |call: &Call| {
        Collective(
            whole_micros(call.span.0 - origin),
            whole_micros(call.span.1 - call.span.0),
            call.operation as u8,
        )
    };
    Some(Group {
        key,
        origin_us: micros(base.saturating_add(origin)),
        truncated: series.truncated,
        collectives: series.calls.iter().map(collective).collect(),
    })
}

fn traffic(series: &Series, exposed: &Coverage) -> Traffic {
    let times =
        series.calls.iter().filter_map(|call| Some((call.bytes?, i128::from(call.span.1 - call.span.0))));
    let by_time =
        times.into_grouping_map().sum().into_iter().sorted_by_key(|&(bytes, time)| (Reverse(time), bytes));
    let bytes = by_time.take(LISTED_SIZES).map(|(bytes, _)| bytes).collect_vec();
    let size = |call: &Call| {
        let place = (0..).zip(&bytes).find(|(_, bytes)| Some(**bytes) == call.bytes);
        place.and_then(|(place, _)| char::from_digit(place, 36)).unwrap_or('-')
    };
    let ninths = |call: &Call| {
        let length = i128::from(call.span.1 - call.span.0).max(1);
        (i128::from(exposed.within(call.span)) * 9 + length / 2) / length
    };
    Traffic {
        size: series.size,
        sizes: if bytes.is_empty() { String::new() } else { series.calls.iter().map(size).collect() },
        exposed: series.calls.iter().map(ninths).join(""),
        bytes,
    }
}
