//! The `KEY=value` text that starts a trace.
//!
//! libkineto's parser has no quoting, so every value here is a number, a boolean, or text of a
//! type that cannot hold a line break, `#` or `=`.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::other_keys::OtherKeys;

/// How often libkineto's profiler thread looks for work.
pub const TICK: Duration = Duration::from_secs(1);

/// Config text, ready to be handed to a process.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config(String);

impl Config {
    /// Text from a caller who is trusted with every key, as the callers of dynolog's RPC are.
    pub fn trusted(text: &str) -> Self {
        Self(text.trim().to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A trace's `REQUEST_TRACE_ID`. libkineto copies it into the JSON unescaped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TraceId(uuid::Uuid);

impl TraceId {
    pub fn unique() -> Self {
        Self(uuid::Uuid::new_v4())
    }
}

impl fmt::Display for TraceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.simple().fmt(f)
    }
}

/// A path that libkineto takes as it is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TracePath(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "libkineto takes only an absolute path of at most {MAX_PATH} letters, digits and `/._-+@`, \
     with no `..` and no `.json` in it"
)]
pub struct BadTracePath;

const MAX_PATH: usize = 512;

impl TracePath {
    pub fn new(path: &str) -> Result<Self, BadTracePath> {
        let plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+@".contains(c));
        // libkineto puts the pid before the first `.json`, wherever that stands.
        let kept = !path.contains("..") && !path.contains(".json");
        if plain && kept && path.starts_with('/') && path.len() <= MAX_PATH {
            Ok(Self(path.to_owned()))
        } else {
            Err(BadTracePath)
        }
    }
}

/// When a trace starts and ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    /// From a wall-clock time. The process must have the config a [`TICK`] before the warm-up
    /// begins, or it drops it.
    Timed { start: SystemTime, warmup_secs: u32, duration: Duration },
    /// From the next optimizer step whose number is a multiple of `align`.
    Steps { count: u32, align: u32 },
    /// As `Steps`, but no sooner than `warmup` steps after the handover. The profiler attaches that many
    /// steps before it records.
    StepsAfterWarmup { count: u32, align: u32, warmup: u32 },
    /// No time at all, and no GPU activity. A process takes it only when it holds no other
    /// config, which nothing else reveals.
    Probe,
    /// A probe at a wall-clock time. Left to itself, libkineto starts one two ticks after the poll.
    /// Polls keep step with its ticks, so that is often just after a tick, where it drops a start.
    ProbeAt { start: SystemTime },
}

/// What to record beside operators and kernels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "independent switches")]
pub struct Options {
    pub shapes: bool,
    pub stacks: bool,
    pub memory: bool,
    pub flops: bool,
    pub modules: bool,
}

impl Options {
    /// Each switch with its key.
    pub(crate) fn switches(&mut self) -> [(&'static str, &mut bool); 5] {
        [
            ("PROFILE_REPORT_INPUT_SHAPES", &mut self.shapes),
            ("PROFILE_WITH_STACK", &mut self.stacks),
            // Not PROFILE_MEMORY: that snapshot leaves a thread spinning for the life of the job.
            ("PROFILE_PROFILE_MEMORY", &mut self.memory),
            ("PROFILE_WITH_FLOPS", &mut self.flops),
            ("PROFILE_WITH_MODULES", &mut self.modules),
        ]
    }

    /// A line for each switch that is on.
    pub fn lines(mut self) -> Vec<String> {
        self.switches().into_iter().filter(|(_, on)| **on).map(|(key, _)| format!("{key}=true")).collect()
    }
}

/// A request for one trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ActivityConfig {
    pub file: TracePath,
    pub window: Window,
    pub options: Options,
    pub other: OtherKeys,
}

impl From<&ActivityConfig> for Config {
    fn from(ActivityConfig { file, window, options, other }: &ActivityConfig) -> Self {
        let mut lines = vec![format!("ACTIVITIES_LOG_FILE={}", file.0)];
        lines.extend(options.lines());
        match *window {
            Window::Timed { start, warmup_secs, duration } => lines.extend([
                format!("ACTIVITIES_WARMUP_PERIOD_SECS={warmup_secs}"),
                format!("ACTIVITIES_DURATION_MSECS={}", duration.as_millis()),
                // After them: a stale time is a parse error, and only the lines before one apply.
                start_line(start),
            ]),
            Window::Steps { count, align } => lines.extend(step_lines(count, align)),
            Window::StepsAfterWarmup { count, align, warmup } => {
                lines.extend(step_lines(count, align).into_iter().chain([
                    format!("ACTIVITIES_WARMUP_ITERATIONS={warmup}"),
                    // It does not delay the start. But once it is over, the profiler thread spins
                    // for the rest of the warm-up.
                    "ACTIVITIES_WARMUP_PERIOD_SECS=86400".to_owned(),
                ]));
            }
            Window::Probe => lines.extend(probe_lines()),
            Window::ProbeAt { start } => lines.extend(probe_lines().chain([start_line(start)])),
        }
        // libkineto may not know one of their values, and would then ignore the window.
        lines.extend(other.lines());
        Self(lines.join("\n"))
    }
}

fn step_lines(count: u32, align: u32) -> [String; 3] {
    [
        // With any other duration, a process that never stepped is traced by time instead.
        "ACTIVITIES_DURATION_MSECS=0".to_owned(),
        format!("ACTIVITIES_ITERATIONS={count}"),
        if align > 1 {
            format!("PROFILE_START_ITERATION_ROUNDUP={align}")
        } else {
            "PROFILE_START_ITERATION=0".to_owned()
        },
    ]
}

fn start_line(start: SystemTime) -> String {
    format!("PROFILE_START_TIME={}", start.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis())
}

fn probe_lines() -> impl Iterator<Item = String> {
    ["ACTIVITY_TYPES=cpu_op", "ACTIVITIES_WARMUP_PERIOD_SECS=0", "ACTIVITIES_DURATION_MSECS=0"]
        .into_iter()
        .map(str::to_owned)
}
