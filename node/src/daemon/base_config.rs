//! The base config, whose settings are the defaults of every request.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use gputrace_kineto::{MAX_TEXT, Settings};
use parking_lot::Mutex;

/// Of the keys that we have no field for, those that belong to one trace. The rest of the file is for
/// the processes themselves.
const PASSED_ON: [&str; 5] = [
    "ACTIVITY_TYPES",
    "ACTIVITIES_MAX_GPU_BUFFER_SIZE_MB",
    "ACTIVITIES_DISPLAY_CUDA_SYNC_WAIT_EVENTS",
    "CUPTI_PER_THREAD_BUFFER_ENABLED",
    "ROCTRACER_MAX_EVENTS",
];

pub struct BaseConfig {
    path: PathBuf,
    last: Mutex<LastRead>,
}

struct LastRead {
    /// The file's text, or why it could not be read.
    text: Result<String, String>,
    /// The last settings that were good.
    good: Settings,
}

impl BaseConfig {
    pub fn new(path: PathBuf) -> Self {
        Self { path, last: Mutex::new(LastRead { text: Ok(String::new()), good: Settings::default() }) }
    }

    /// Gives the current settings. The file is small, so it is simply read each time.
    pub fn get(&self) -> Settings {
        let text = match File::open(&self.path)
            .and_then(|file| io::read_to_string(file.take(MAX_TEXT as u64 + 1)))
        {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
            read => read.map_err(|error| error.to_string()),
        };
        let LastRead { text: last, good } = &mut *self.last.lock();
        if text != *last {
            match text
                .clone()
                .and_then(|text| Settings::default().and(&text).map_err(|error| error.to_string()))
            {
                Ok(Settings { duration, warmup, options, mut other, .. }) => {
                    other.retain(&PASSED_ON);
                    *good = Settings { duration, warmup, options, other, ..Settings::default() };
                    tracing::info!(file = %self.path.display(), "read the base config");
                }
                Err(error) => {
                    tracing::warn!(file = %self.path.display(), error, "the last good base config stays");
                }
            }
            *last = text;
        }
        good.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_seen_and_a_bad_one_leaves_the_last_good() {
        let folder = tempfile::tempdir().unwrap();
        let base = BaseConfig::new(folder.path().join("libkineto.conf"));
        let after = |value: &str| {
            std::fs::write(&base.path, format!("ACTIVITIES_WARMUP_PERIOD_SECS={value}")).unwrap();
            base.get().warmup.map(|warmup| warmup.as_secs())
        };
        assert_eq!(base.get(), Settings::default());
        assert_eq!(["2", "soon", "3"].map(after), [Some(2), Some(2), Some(3)]);
        std::fs::remove_file(&base.path).unwrap();
        assert_eq!(base.get().warmup, None);
    }
}
