//! The callers' side of the watcher.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use jiff::Timestamp;

use crate::inventory::Inventory;
use crate::recording::{Recording, Series};
use crate::sample::Sample;
use crate::watcher::sampler::{self, Shared};
use crate::watcher::settings::Settings;
use crate::watcher::update::Update;

/// A handle that is cheap to clone. No method calls NVML or waits for it. When the last clone is
/// dropped, the threads are told to end, and are not waited for.
#[derive(Clone)]
pub struct Watcher(Arc<Handle>);

struct Handle(Arc<Shared>);

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Watcher {
    /// Returns at once. `on_update` runs on the sampling thread, after the getters have the update;
    /// the next sample waits for it. It must not own a clone of the watcher, which would never stop.
    pub fn start(settings: Settings, on_update: impl Fn(Update) + Send + Sync + 'static) -> io::Result<Self> {
        let watcher = Self(Arc::new(Handle(Arc::new(Shared::new(settings)?))));
        sampler::start(watcher.shared().clone(), Box::new(on_update))?;
        Ok(watcher)
    }

    fn shared(&self) -> &Arc<Shared> {
        &self.0.0
    }

    /// `None` until the first look at the node has ended or hung.
    pub fn inventory(&self) -> Option<Arc<Inventory>> {
        self.shared().state.lock().inventory.clone()
    }

    /// The latest. `None` without NVML, with sampling off, and before the first.
    pub fn sample(&self) -> Option<Arc<Sample>> {
        self.shared().state.lock().latest.clone()
    }

    /// Whether one of its threads has panicked. The figures may then stand still, so the program should end.
    pub fn has_panicked(&self) -> bool {
        self.shared().has_panicked.load(Ordering::Relaxed)
    }

    /// Samples densely until the guard is dropped. Any number of guards share the same samples.
    #[must_use]
    pub fn dense(&self) -> DenseGuard {
        self.shared().state.lock().guards += 1;
        self.shared().wake.notify_all();
        DenseGuard(self.shared().clone())
    }
}

pub struct DenseGuard(Arc<Shared>);

impl DenseGuard {
    /// The dense samples of the GPUs with these UUIDs. The window is widened by one dense interval
    /// at each end, so that a very short trace has a sample too. The last 9,000 samples are at
    /// hand, which is 15 minutes by default.
    pub fn record(&self, start: Timestamp, end: Timestamp, uuids: &[impl AsRef<str>]) -> Recording {
        let margin = self.0.settings.dense_interval;
        let window = start.checked_sub(margin).unwrap_or(start)..=end.checked_add(margin).unwrap_or(end);
        let state = self.0.state.lock();
        let wanted =
            state.slots.iter().filter(|slot| uuids.iter().any(|uuid| uuid.as_ref() == slot.gpu.uuid));
        let series = wanted.map(|slot| {
            let points: Vec<_> =
                slot.dense.iter().filter(|point| window.contains(&point.time)).copied().collect();
            Series::new(slot.gpu.index, slot.gpu.uuid.clone(), &points)
        });
        Recording { start, end, gpus: series.collect() }
    }
}

impl Drop for DenseGuard {
    fn drop(&mut self) {
        self.0.state.lock().release_guard();
    }
}
