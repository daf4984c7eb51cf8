//! What a trace says of itself.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::event::{Category, Event, nanoseconds};
use super::json;
use super::number::{Unusable, whole};

/// Its keys may come before or after the events.
#[derive(Debug, Default)]
pub(crate) struct Header {
    pub trace_id: Option<String>,
    pub host: Option<String>,
    pub device: Option<String>,
    pub rank: Option<i32>,
    /// The global rank that a collective implies. libkineto writes `rank` only after one of the default group.
    pub implied_rank: Option<i32>,
    pub world_size: Option<u32>,
    pub base_time: i64,
    /// The start and length of the profiler's window, in nanoseconds.
    pub window: Option<(Option<i64>, i64)>,
    /// When the profiler stopped, in nanoseconds.
    pub window_end: Option<i64>,
    pub events: u64,
    pub gpu_events: u64,
    pub repairs: u64,
    pub unusable: Unusable,
}

impl Header {
    /// What to add to the times of a trace that has an event at `time`, to count from the epoch.
    pub fn base_for(&self, time: i64) -> i64 {
        // Some tools rewrite the times to count from the epoch, and leave the base in the file.
        if time > 1_000_000_000_000_000_000 { 0 } else { self.base_time }
    }

    /// The wall-clock time of a time in the trace.
    pub fn wall_time(&self, time: i64) -> Option<SystemTime> {
        let nanos = self.base_for(time).checked_add(time)?;
        UNIX_EPOCH.checked_add(Duration::from_nanos(nanos.try_into().ok()?))
    }

    pub(super) fn field(&mut self, key: &[u8], value: &[u8]) {
        let text = |value: &[u8]| serde_json::from_slice::<String>(value).ok();
        match key {
            b"trace_id" => self.trace_id = text(value),
            b"host_name" => self.host = text(value),
            b"baseTimeNanoseconds" => {
                self.base_time = self.unusable.read("baseTimeNanoseconds", value).unwrap_or(0);
                if self.base_time >= 1 << 62 {
                    self.unusable.note("baseTimeNanoseconds", value);
                    self.base_time = 0;
                }
            }
            b"deviceProperties" => {
                let first = value.iter().position(|&byte| byte == b'{').map(|at| Event::scan(&value[at..]));
                self.device = first.and_then(Result::ok).map(|device| json::unescaped(device.name));
            }
            b"distributedInfo" => {
                for (key, value) in json::members(value) {
                    match key {
                        b"rank" => self.rank = self.unusable.read("rank", value),
                        b"world_size" => self.world_size = self.unusable.read("world_size", value),
                        _ => {}
                    }
                }
            }
            _ => {}
        }
    }

    /// Notes a time that is no number. A negative length is libkineto's own way to say that an event did not finish.
    #[inline]
    fn check_time(&mut self, field: &'static str, value: &[u8]) {
        if !matches!(value, [] | [b'0'..=b'9' | b'-', ..]) && nanoseconds(value).is_none() {
            self.unusable.note(field, value);
        }
    }

    pub(super) fn event(&mut self, event: &Event<'_>) {
        match event.category() {
            None if event.name == b"Record Window End" => self.window_end = event.start(),
            None | Some(Category::Overhead) => {}
            Some(Category::Window) => {
                if self.window.is_none_or(|(_, length)| event.duration() > length) {
                    self.window = Some((event.start(), event.duration()));
                }
            }
            Some(category) => {
                self.check_time("ts", event.ts);
                self.check_time("dur", event.dur);
                if self.implied_rank.is_none() && event.name == b"record_param_comms" {
                    self.implied_rank = global_rank(event);
                }
                self.events += 1;
                self.gpu_events +=
                    u64::from(matches!(category, Category::Kernel | Category::Copy | Category::Fill));
            }
        }
    }
}

/// The global rank of the process that began this collective, if its group's ranks are listed up to its own.
fn global_rank(collective: &Event<'_>) -> Option<i32> {
    let [operation, in_group, members] =
        collective.arguments(["Collective name", "Rank", "Process Group Ranks"]);
    // Some releases put the peer there.
    if matches!(operation, b"send" | b"recv") {
        return None;
    }
    // A long list has `...` in place of its middle.
    let members = str::from_utf8(members).ok()?.trim_matches(['[', ']']).split(',');
    members.map_while(|rank| whole(rank.trim().as_bytes())).nth(whole(in_group)?).filter(|&rank| rank >= 0)
}
