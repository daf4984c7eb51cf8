//! Keeps a rank's last collectives in each process group.

use std::collections::BTreeMap;

use super::names::shortened;
use super::spans::{Span, micros};
use crate::digest::{Collective, Group};
use crate::read::event::Event;
use crate::read::json::unescaped;

const MAX_GROUPS: usize = 16;
/// The key of the empty, truncated group that stands for all groups past [`MAX_GROUPS`].
const FURTHER_GROUPS: &str = "further groups";

#[derive(Default)]
struct Series {
    collectives: Vec<(Span, u8)>,
    truncated: bool,
}

impl Series {
    /// The last ones, because ranks that start to record at different times still end together.
    fn keep_last(&mut self, count: usize) {
        self.collectives.sort_unstable();
        let excess = self.collectives.len().saturating_sub(count);
        self.collectives.drain(..excess);
        self.truncated |= excess > 0;
    }
}

pub(super) struct Collectives {
    limit: usize,
    groups: BTreeMap<String, Series>,
    has_further_groups: bool,
}

impl Collectives {
    pub fn new(limit: usize) -> Self {
        Self { limit, groups: BTreeMap::new(), has_further_groups: false }
    }

    pub fn add_kernel(&mut self, event: &Event<'_>, span: Span) {
        let [operation, name, id, ranks] = event.arguments([
            "Collective name",
            "Process Group Name",
            "Process Group ID",
            "Process Group Ranks",
        ]);
        // These join two ranks, not the group, and a pipeline's stages wait in them by design.
        if !matches!(operation, b"send" | b"recv") {
            let group = [if name.is_empty() { id } else { name }, b" ", ranks].concat();
            let key = shortened(format!("nccl {}", unescaped(&group)).trim_end(), 48);
            self.add(key, span, event.name);
        }
    }

    pub fn add_gloo(&mut self, event: &Event<'_>, span: Span) {
        let is_unfinished = event.arguments(["finished"]) == [b"false"];
        if !is_unfinished && !event.name.starts_with(b"gloo:send") && !event.name.starts_with(b"gloo:recv") {
            self.add("gloo".into(), span, event.name);
        }
    }

    fn add(&mut self, key: String, span: Span, name: &[u8]) {
        if self.groups.len() < MAX_GROUPS || self.groups.contains_key(&key) {
            let series = self.groups.entry(key).or_default();
            series.collectives.push((span, Collective::operation(name)));
            if series.collectives.len() > self.limit.saturating_mul(2) {
                series.keep_last(self.limit);
            }
        } else {
            self.has_further_groups = true;
        }
    }

    /// Groups share the limit evenly, and a small one leaves its rest to the others.
    pub fn finish(self, base: i64) -> Vec<Group> {
        let mut groups: Vec<_> = self.groups.into_iter().collect();
        groups.sort_by_key(|(_, series)| series.collectives.len());
        let (mut room, count) = (self.limit, groups.len());
        let whole_micros = |nanos: i64| u32::try_from((nanos + 500) / 1000).ok();
        let finish = |(index, (key, mut series)): (usize, (String, Series))| {
            series.keep_last(room / (count - index));
            room -= series.collectives.len();
            // Within the 71 minutes that 32 bits of microseconds hold, should a start be damaged.
            let earliest = series.collectives.last()?.0.0 - i64::from(u32::MAX - 1) * 1000;
            series.collectives.retain(|(span, _)| span.0 >= earliest);
            let origin = series.collectives.first()?.0.0;
            let collectives = series.collectives.iter().filter_map(|&((start, end), operation)| {
                Some(Collective(whole_micros(start - origin)?, whole_micros(end - start)?, operation))
            });
            let origin_us = micros(base.saturating_add(origin));
            Some(Group { key, origin_us, truncated: series.truncated, collectives: collectives.collect() })
        };
        let further = self.has_further_groups.then(|| Group {
            key: FURTHER_GROUPS.into(),
            truncated: true,
            ..Group::default()
        });
        groups.into_iter().enumerate().filter_map(finish).chain(further).collect()
    }
}
