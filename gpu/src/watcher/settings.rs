//! Where NVML is, and how often it is asked.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub struct Settings {
    /// NVML's file name, or its absolute path.
    pub library: PathBuf,
    /// A driver's installation to look for that name in, before the loader's own folders.
    pub driver_dir: Option<PathBuf>,
    pub procfs: PathBuf,
    /// Between samples. With zero there are none, dense or not, and NVML is closed after each inventory.
    pub interval: Duration,
    /// Between samples while a [`DenseGuard`] lives.
    pub dense_interval: Duration,
    /// How long the calls for one GPU may take before they count as hung.
    pub patience: Duration,
    /// Between inventories, and at most between two attempts to load NVML.
    pub refresh: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            // Only development packages have the name without the version.
            library: "libnvidia-ml.so.1".into(),
            driver_dir: None,
            procfs: "/proc".into(),
            interval: Duration::from_secs(5),
            dense_interval: Duration::from_millis(100),
            patience: Duration::from_secs(3),
            refresh: Duration::from_mins(1),
        }
    }
}
