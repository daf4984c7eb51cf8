//! Reads config text: a base config, or what a caller of dynolog's RPC sent.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use crate::config::Options;
use crate::other_keys::OtherKeys;

pub const MAX_DURATION: Duration = Duration::from_mins(10);
pub const MAX_WARMUP: Duration = Duration::from_mins(1);
pub const MAX_ITERATIONS: u32 = 1000;
/// The longest text, in bytes.
pub const MAX_TEXT: usize = 16 << 10;
/// Keys that start a snapshot whose thread spins for the life of the job, or that are ours to set.
const DROPPED: [&str; 4] =
    ["PROFILE_MEMORY", "PROFILE_MEMORY_DURATION_MSECS", "REQUEST_TRACE_ID", "PROFILE_START_ITERATION"];

/// What a text sets. The lines that we have no field for are checked, and kept as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub file: Option<String>,
    pub duration: Option<Duration>,
    pub warmup: Option<Duration>,
    /// In milliseconds from the epoch.
    pub start: Option<u64>,
    pub iterations: Option<u32>,
    pub align: Option<u32>,
    pub options: Options,
    pub other: OtherKeys,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadSettings {
    #[error("it is longer than {MAX_TEXT} bytes")]
    TooLong,
    #[error("line {0} is not KEY=value, with a key in capitals and one `=`")]
    NotAPair(usize),
    #[error("line {line}: {key} takes {wanted}")]
    WrongValue { line: usize, key: String, wanted: String },
}

impl Settings {
    /// Reads `text` over these settings, which are then its defaults.
    pub fn and(mut self, text: &str) -> Result<Self, BadSettings> {
        if text.len() > MAX_TEXT {
            return Err(BadSettings::TooLong);
        }
        for (line, content) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
            let content = content.split('#').next().unwrap_or_default().trim();
            if content.is_empty() {
                continue;
            }
            let (key, value) =
                content.split_once('=').map(|(key, value)| (key.trim(), value.trim())).unwrap_or_default();
            let is_key = !key.is_empty()
                && key.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_');
            if !is_key || value.contains(|c: char| c == '=' || c.is_control()) {
                return Err(BadSettings::NotAPair(line));
            }
            self.set(key, value).map_err(|wanted| BadSettings::WrongValue {
                line,
                key: key.to_owned(),
                wanted,
            })?;
        }
        Ok(self)
    }

    /// What holds for any trace, as text to put before a request's own.
    pub fn defaults(&self) -> String {
        let mut lines = self.options.lines();
        lines.extend(self.duration.map(|time| format!("ACTIVITIES_DURATION_MSECS={}", time.as_millis())));
        lines.extend(self.warmup.map(|time| format!("ACTIVITIES_WARMUP_PERIOD_SECS={}", time.as_secs())));
        lines.extend(self.other.lines());
        lines.join("\n")
    }

    /// The error says what the key takes.
    fn set(&mut self, key: &str, value: &str) -> Result<(), String> {
        if let Some((_, switch)) = self.options.switches().into_iter().find(|(name, _)| *name == key) {
            *switch = match value.to_lowercase().as_str() {
                "true" | "t" | "yes" | "y" => true,
                "false" | "f" | "no" | "n" => false,
                _ => return Err("true or false".into()),
            };
            return Ok(());
        }
        match key {
            "ACTIVITIES_LOG_FILE" => self.file = Some(value.to_owned()).filter(|file| !file.is_empty()),
            "ACTIVITIES_DURATION_MSECS" => {
                self.duration = Some(Duration::from_millis(number(value, 1, MAX_DURATION.as_secs() * 1000)?));
            }
            "ACTIVITIES_DURATION_SECS" => {
                self.duration = Some(Duration::from_secs(number(value, 1, MAX_DURATION.as_secs())?));
            }
            "ACTIVITIES_WARMUP_PERIOD_SECS" => {
                self.warmup = Some(Duration::from_secs(number(value, 0, MAX_WARMUP.as_secs())?));
            }
            "PROFILE_START_TIME" => {
                let start = number(value, 0, 1 << 46).map_err(|_| "milliseconds from the epoch, or 0")?;
                self.start = (start > 0).then_some(start);
            }
            "ACTIVITIES_ITERATIONS" => self.iterations = Some(number(value, 1, MAX_ITERATIONS)?),
            "PROFILE_START_ITERATION_ROUNDUP" => self.align = Some(number(value, 0, 1_000_000)?),
            "PROFILE_START_ITERATION" if value != "0" => {
                return Err(
                    "0, since a far step blocks the process; use PROFILE_START_ITERATION_ROUNDUP".into()
                );
            }
            _ if DROPPED.contains(&key) => {}
            _ => drop(self.other.0.insert(key.to_owned(), value.to_owned())),
        }
        Ok(())
    }
}

fn number<T: FromStr + PartialOrd + Copy + Display>(text: &str, least: T, most: T) -> Result<T, String> {
    text.parse()
        .ok()
        .filter(|number| (least..=most).contains(number))
        .ok_or_else(|| format!("{least} to {most}"))
}
