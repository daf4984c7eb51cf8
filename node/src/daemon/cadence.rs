//! The rhythm of one process's polls, and when it is safe to answer one.

use std::collections::VecDeque;
use std::time::Duration;

use gputrace_kineto::TICK;
use gputrace_protocol::since;
use jiff::Timestamp;

use crate::host::process;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(5);
const REMEMBERED_POLLS: usize = 4;

/// PyTorch 2.5 stops reading 40 ms after its poll, and later builds after 80 ms. A reply that
/// misses this is read at the next poll, and every reply from then on is one poll late.
pub const SURELY_READ: Duration = Duration::from_millis(30);
const LIKELY_READ: Duration = Duration::from_millis(70);
const SHORTEST_WINDOW: Duration = Duration::from_millis(40);

/// The longest that a reply is held back to move a tick.
const MAX_HOLD_BACK: Duration = Duration::from_millis(27);

/// A process whose memory grew by more pages than this over [`GROWTH_PERIOD`] is loading something.
const GROWTH_PAGES: u64 = 256;
const GROWTH_PERIOD: Duration = Duration::from_millis(2500);

/// A main thread that waits for a core this much of the time gets too little done to be judged by its growth.
const STARVED_PERCENT: u32 = 90;

/// The use of CPU is averaged over one to two of these.
const CPU_PERIOD: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu_ticks: u64,
    /// How long its main thread has waited for a core.
    pub waited: Duration,
    pub resident_pages: u64,
}

impl Usage {
    fn has_grown_since(&self, before: &Self) -> bool {
        self.resident_pages > before.resident_pages + GROWTH_PAGES
    }
}

/// The time between two looks at a process, without that in which it waited for a core.
fn time_not_waiting((from, first): (Timestamp, Usage), (to, last): (Timestamp, Usage)) -> Duration {
    since(from, to).saturating_sub(last.waited.saturating_sub(first.waited))
}

#[derive(Clone, Debug, Default)]
pub struct Cadence {
    /// When each recent poll was sent.
    polls: VecDeque<Timestamp>,
    /// When the last poll was read. After a pause of the agent, that is long after it was sent.
    last_read: Timestamp,
    /// The recent polls that were followed by a look at the process, with what it had used by then.
    usage: VecDeque<(Timestamp, Usage)>,
    /// The look since which its memory has not grown.
    steady_since: Option<(Timestamp, Usage)>,
    /// Two older looks, a [`CPU_PERIOD`] apart. The first marks the end of its start-up.
    landmarks: Option<[(Timestamp, Usage); 2]>,
    /// A late reply may lie unread in the client's socket.
    backlog: bool,
}

impl Cadence {
    pub fn note(&mut self, sent: Timestamp, read: Timestamp) {
        self.last_read = read;
        if self.polls.len() == REMEMBERED_POLLS {
            self.polls.pop_front();
        }
        self.polls.push_back(sent);
    }

    /// Notes what the process has used, as of its last poll.
    pub fn note_usage(&mut self, usage: Usage) {
        if self.usage.len() == REMEMBERED_POLLS {
            self.usage.pop_front();
        }
        let look = (self.last_poll(), usage);
        self.usage.push_back(look);
        let steady_since =
            self.steady_since.filter(|(_, before)| !usage.has_grown_since(before)).unwrap_or(look);
        self.steady_since = Some(steady_since);
        self.landmarks = match self.landmarks {
            None if time_not_waiting(steady_since, look) >= GROWTH_PERIOD => Some([steady_since; 2]),
            Some([_, newer]) if since(newer.0, look.0) >= CPU_PERIOD => Some([newer, look]),
            unchanged => unchanged,
        };
    }

    /// The CPU that the process would have used if it had never waited for a core, in percent of one core.
    /// It covers the last minute at most, and leaves out the start-up.
    ///
    /// Waiting is not work: a process that mostly sleeps also waits each time that it wakes on a busy node.
    pub fn cpu_percent(&self) -> Option<u32> {
        let earlier = self.landmarks.map(|[older, _]| older).or(self.usage.front().copied())?;
        let latest = *self.usage.back()?;
        // Up to one tick may not have been counted yet, and a starved process may get no more than that.
        let used = process::from_ticks(latest.1.cpu_ticks.saturating_sub(earlier.1.cpu_ticks) + 1);
        percent(used, time_not_waiting(earlier, latest))
    }

    /// Whether to answer a poll of this age. One that goes unanswered drains a backlog.
    pub fn should_answer(&mut self, age: Duration, with_config: bool) -> bool {
        !std::mem::take(&mut self.backlog) && age <= if with_config { LIKELY_READ } else { SURELY_READ }
    }

    /// Notes how long after its poll a reply left.
    pub fn answered(&mut self, age: Duration) {
        self.backlog = age >= SHORTEST_WINDOW;
    }

    fn gaps(&self) -> impl Iterator<Item = Duration> {
        self.polls.iter().zip(self.polls.iter().skip(1)).map(|(a, b)| since(*a, *b))
    }

    /// The time between polls, in whole seconds as in libkineto's setting. The first gap after we bind is cut short by the
    /// client's retries, so it takes two to believe in less than the default.
    pub fn interval(&self) -> Duration {
        let mut gaps: Vec<_> = self.gaps().collect();
        gaps.sort_unstable();
        let typical = gaps.get(gaps.len() / 2).copied().unwrap_or_default();
        let seconds = Duration::from_secs((typical + TICK / 2).as_secs().max(1));
        if gaps.len() < 2 { seconds.max(DEFAULT_INTERVAL) } else { seconds }
    }

    pub fn last_poll(&self) -> Timestamp {
        self.polls.back().copied().unwrap_or_default()
    }

    /// The next poll that will be answered.
    pub fn next_poll(&self) -> Timestamp {
        self.last_poll() + self.interval() * (1 + u32::from(self.backlog))
    }

    /// Whether it has missed several polls. The time that its polls lay unread does not count, since a full socket takes no more.
    pub fn has_fallen_silent(&self, now: Timestamp) -> bool {
        since(self.last_read, now) > self.interval() * 3 + DEFAULT_INTERVAL
    }

    /// Whether the process used next to no CPU over its last polls.
    pub fn is_asleep(&self) -> bool {
        let ticks = self
            .usage
            .front()
            .zip(self.usage.back())
            .map(|(first, last)| last.1.cpu_ticks.saturating_sub(first.1.cpu_ticks));
        self.usage.len() >= 3 && ticks <= Some(1)
    }

    /// Whether its memory has stopped growing. A process polls from the start of `import torch`,
    /// long before it has anything to trace.
    pub fn has_settled(&self) -> bool {
        let Some((now, usage)) = self.usage.back() else { return false };
        let earlier = self.usage.iter().rev().find(|(then, _)| since(*then, *now) >= GROWTH_PERIOD);
        earlier.is_some_and(|(_, before)| !usage.has_grown_since(before))
    }

    /// Whether it spent its last polls waiting for a core. `import torch` has stretches in which memory
    /// stands still, and for such a process they last for seconds.
    pub fn is_starved(&self) -> bool {
        let Some(((from, first), (to, last))) = self.usage.front().zip(self.usage.back()) else {
            return false;
        };
        percent(last.waited.saturating_sub(first.waited), since(*from, *to)) >= Some(STARVED_PERCENT)
    }
}

pub fn percent(part: Duration, whole: Duration) -> Option<u32> {
    (part.as_millis() * 100).checked_div(whole.as_millis())?.try_into().ok()
}

/// How long after a poll to send a process its first config.
///
/// Its profiler thread starts when it reads that config, and ticks each second from then on. It
/// drops the trace if the tick just before `warmup_start` comes late. Holding the reply back for
/// a few milliseconds puts that tick just after `warmup_start`, where it is harmless.
pub fn hold_back(poll: Timestamp, warmup_start: Timestamp) -> Duration {
    let ahead = Duration::from_nanos(since(poll, warmup_start).subsec_nanos().into());
    if ahead < MAX_HOLD_BACK { ahead + Duration::from_millis(1) } else { Duration::ZERO }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: i64) -> Timestamp {
        Timestamp::from_millisecond(millis).unwrap()
    }

    /// Each look has its time in milliseconds, the ticks used, the milliseconds waited and the resident pages.
    fn after_looks(looks: impl IntoIterator<Item = (u32, u64, u64, u64)>) -> Cadence {
        let mut cadence = Cadence::default();
        for (millis, cpu_ticks, waited, resident_pages) in looks {
            cadence.note(at(millis.into()), at(millis.into()));
            cadence.note_usage(Usage { cpu_ticks, waited: Duration::from_millis(waited), resident_pages });
        }
        cadence
    }

    fn cadence(polls: &[(u32, u64)]) -> Cadence {
        after_looks(polls.iter().map(|&(millis, ticks)| (millis, ticks, 0, ticks)))
    }

    #[test]
    fn the_interval_is_not_misled_by_one_odd_gap() {
        let interval =
            |times: &[u32]| cadence(&times.iter().map(|&t| (t, 0)).collect::<Vec<_>>()).interval().as_secs();
        assert_eq!(interval(&[0]), 5);
        assert_eq!(interval(&[0, 100]), 5);
        assert_eq!(interval(&[0, 100, 5101]), 5);
        assert_eq!(interval(&[0, 100, 1101]), 1);
        assert_eq!(interval(&[0, 1001, 9000, 10_001]), 1);
        assert_eq!(interval(&[0, 30_000]), 30);
        assert_eq!(interval(&[0, 10, 20, 30]), 1);
    }

    #[test]
    fn a_late_poll_goes_unanswered_and_a_late_answer_is_drained() {
        let (mut cadence, ms) = (cadence(&[(0, 0), (1000, 0), (2000, 0)]), Duration::from_millis);
        assert!(cadence.should_answer(ms(1), false) && !cadence.should_answer(ms(50), false));
        assert!(cadence.should_answer(ms(50), true) && !cadence.should_answer(ms(100), true));
        cadence.answered(ms(50));
        assert_eq!(cadence.next_poll(), at(4000));
        assert!(!cadence.should_answer(ms(1), true) && cadence.should_answer(ms(1), true));
    }

    #[test]
    fn a_pause_of_the_agent_is_not_a_silence_of_the_process() {
        let mut cadence = cadence(&[(0, 0), (1000, 0), (2000, 0)]);
        assert!(!cadence.has_fallen_silent(at(10_000)) && cadence.has_fallen_silent(at(10_001)));
        cadence.note(at(3000), at(30_000));
        assert!(!cadence.has_fallen_silent(at(38_000)) && cadence.has_fallen_silent(at(38_001)));
    }

    #[test]
    fn only_a_process_without_cpu_time_over_three_polls_is_asleep() {
        assert!(cadence(&[(0, 7), (1000, 7), (2000, 8)]).is_asleep());
        assert!(!cadence(&[(0, 7), (1000, 7)]).is_asleep());
        assert!(!cadence(&[(0, 7), (1000, 8), (2000, 9)]).is_asleep());
    }

    #[test]
    fn a_process_has_settled_once_its_memory_stood_still_for_a_few_seconds() {
        assert!(cadence(&[(0, 0), (5000, 9000), (10_000, 9100)]).has_settled());
        assert!(!cadence(&[(0, 0), (1000, 9000), (2000, 9000), (3000, 9000)]).has_settled());
        assert!(!cadence(&[(0, 0), (1000, 0)]).has_settled());
    }

    #[test]
    fn the_use_of_cpu_spans_bursts_and_leaves_out_the_start() {
        let mut looks = vec![(0, 0, 0, 0), (1000, 9000, 0, 9000)];
        let mut cpu_ticks = 9000;
        for second in 2..=50 {
            cpu_ticks += if (20..30).contains(&second) { 100 } else { 0 };
            looks.push((second * 1000, cpu_ticks, 0, 9000));
        }
        assert_eq!(after_looks(looks).cpu_percent(), Some(20));
    }

    #[test]
    fn on_a_busy_node_a_sleepy_process_stays_sleepy_and_a_starved_one_counts_as_busy() {
        let each_second = |ticks: u64, waited: u64| {
            let look =
                |second: u32| (second * 1000, ticks * u64::from(second), waited * u64::from(second), 9000);
            after_looks((0..=20).map(look)).cpu_percent()
        };
        assert_eq!([each_second(2, 0), each_second(2, 700)], [Some(2), Some(6)]);
        assert_eq!([each_second(100, 0), each_second(20, 800)], [Some(100), Some(100)]);
        assert_eq!([each_second(0, 997), each_second(0, 1000)], [Some(111), None]);
    }

    #[test]
    fn the_start_is_left_out_when_polls_are_5_s_apart() {
        let looks = [(0, 0, 0, 0), (5000, 500, 0, 9000), (10_000, 510, 0, 9000)];
        assert_eq!(after_looks(looks).cpu_percent(), Some(2));
    }

    #[test]
    fn the_start_is_left_out_when_its_memory_stood_still_for_want_of_a_core() {
        let importing =
            [(0, 0, 0, 5000), (1000, 20, 800, 5000), (2000, 40, 1600, 5000), (3000, 60, 2400, 5000)];
        let idle = (4..=8).map(|second| (second * 1000, 150 + u64::from(second) * 2, 2400, 9000));
        assert_eq!(after_looks(importing.into_iter().chain(idle)).cpu_percent(), Some(2));
    }

    #[test]
    fn a_reply_is_held_back_only_when_the_tick_would_fall_just_before_the_warmup() {
        assert_eq!(hold_back(at(990), at(3000)), Duration::from_millis(11));
        assert_eq!(hold_back(at(900), at(3000)), Duration::ZERO);
        assert_eq!(hold_back(at(1001), at(3000)), Duration::ZERO);
    }
}
