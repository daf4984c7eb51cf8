//! What the watcher knows, and which step comes next. Nothing here calls NVML or reads a clock.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::inventory::{Gpu, Inventory, Source};
use crate::recording::Point;
use crate::sample::{GpuSample, Health, Sample};
use crate::watcher::settings::Settings;
use crate::watcher::update::Update;

const MAX_DENSE: usize = 9000;
const FIRST_RETRY: Duration = Duration::from_secs(2);
/// With sampling off, each inventory opens NVML anew, which can take seconds. So they are rarer.
const CLOSED_REFRESHES: u32 = 10;

const HUNG: &str = "An NVML call does not return; check nvidia-smi and the kernel's log on the node";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Host,
    /// Opens NVML, or checks that the open one is still good.
    Open,
    Close,
    Describe(u32),
    Sample(u32),
    Dense(u32),
    Publish,
}

/// What a step can hang on. While one does, its other steps are skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Procfs,
    Library,
    Gpu(u32),
}

impl Step {
    pub fn subject(self) -> Option<Subject> {
        match self {
            Self::Host => Some(Subject::Procfs),
            Self::Open | Self::Close => Some(Subject::Library),
            Self::Describe(index) | Self::Sample(index) | Self::Dense(index) => Some(Subject::Gpu(index)),
            Self::Publish => None,
        }
    }
}

#[derive(Default)]
pub struct Slot {
    pub gpu: Gpu,
    described: bool,
    /// Why it could not be described.
    problem: Option<String>,
    sample: Option<GpuSample>,
    pub dense: VecDeque<Point>,
}

/// What the latest attempt to open NVML gave.
#[derive(Default)]
pub enum Nvml {
    #[default]
    Untried,
    Failed(String),
    Found {
        driver_version: String,
        cuda_version: String,
    },
}

#[derive(Default)]
pub struct State {
    pub inventory: Option<Arc<Inventory>>,
    pub latest: Option<Arc<Sample>>,
    pub slots: Vec<Slot>,
    pub guards: usize,
    pub host: Inventory,
    nvml: Nvml,

    /// The rest of the round. It is kept here so that a new sampler goes on where a hung one stopped.
    pub steps: VecDeque<Step>,
    pub hung: BTreeSet<Subject>,
    /// The sampler's step, and when it counts as hung.
    pub running: Option<(Subject, Instant)>,
    /// Counts the samplers. Only the newest may go on.
    pub sampler: u64,
    pub stopped: bool,

    last_round: Option<Instant>,
    last_refresh: Option<Instant>,
    last_dense: Option<Instant>,
    retry: Duration,
}

impl State {
    /// Queues the steps that are due, or else says how long to sleep.
    pub fn plan(&mut self, settings: &Settings, now: Instant) -> Option<Duration> {
        let left = |last: Option<Instant>, period: Duration| {
            last.map_or(Duration::ZERO, |last| period.saturating_sub(now.duration_since(last)))
        };
        let sampling = !self.slots.is_empty() && !settings.interval.is_zero();
        let period = match (self.slots.is_empty(), sampling) {
            (true, _) => self.retry,
            (false, true) => settings.interval,
            (false, false) => settings.refresh.saturating_mul(CLOSED_REFRESHES),
        };
        let mut sleep = left(self.last_round, period);
        if sleep.is_zero() {
            self.last_round = Some(now);
            self.retry = self.retry.saturating_mul(2).max(FIRST_RETRY).min(settings.refresh);
            // A refresh rides on a round, and so needs no wakeup of its own.
            if self.slots.is_empty() || left(self.last_refresh, settings.refresh).is_zero() {
                self.last_refresh = Some(now);
                self.slots.iter_mut().for_each(|slot| slot.described = false);
                self.steps.push_back(Step::Host);
            }
            self.steps.push_back(Step::Open);
            return None;
        }
        if sampling && self.guards > 0 {
            sleep = sleep.min(left(self.last_dense, settings.dense_interval));
            if sleep.is_zero() {
                self.last_dense = Some(now);
                self.steps.extend((0..).zip(&self.slots).map(|(index, _)| Step::Dense(index)));
                return None;
            }
        }
        Some(sleep)
    }

    /// Makes a round due now.
    pub fn hurry(&mut self) {
        self.last_round = None;
    }

    /// The next step that would not hang as an earlier one still does.
    pub fn next_step(&mut self, settings: &Settings) -> Option<Step> {
        loop {
            let step = self.steps.pop_front()?;
            if step.subject().is_none_or(|subject| !self.hung.contains(&subject)) {
                return Some(step);
            }
            if step == Step::Open {
                self.plan_gpus(settings);
            }
        }
    }

    /// The part of a round that follows `Open`, however that went.
    pub fn plan_gpus(&mut self, settings: &Settings) {
        for (index, slot) in (0..).zip(&self.slots) {
            self.steps.extend((!slot.described).then_some(Step::Describe(index)));
            self.steps.extend((!settings.interval.is_zero()).then_some(Step::Sample(index)));
        }
        self.steps.extend(settings.interval.is_zero().then_some(Step::Close));
        self.steps.push_back(Step::Publish);
    }

    /// NVML was opened anew, or could not be.
    pub fn opened(&mut self, nvml: Nvml, count: u32) {
        self.nvml = nvml;
        // With the same count, procfs lists the same GPUs, and can name one that NVML cannot.
        let known = Some(&self.host.gpus).filter(|gpus| gpus.len() == count as usize);
        let slot = |index: u32| {
            let gpu = known.and_then(|gpus| gpus.get(index as usize)).cloned().unwrap_or_default();
            Slot { gpu: Gpu { index: index.into(), ..gpu }, ..Slot::default() }
        };
        self.slots = (0..count).map(slot).collect();
    }

    pub fn described(&mut self, index: u32, gpu: Result<Gpu, String>) {
        let Some(slot) = self.slots.get_mut(index as usize) else { return };
        slot.described = gpu.is_ok();
        slot.problem = gpu.map(|gpu| slot.gpu = gpu).err();
    }

    pub fn sampled(&mut self, index: u32, sample: GpuSample) {
        let Some(slot) = self.slots.get_mut(index as usize) else { return };
        let before = slot.sample.as_ref().map(|sample| sample.health);
        let same_parts =
            slot.gpu.mig_instances.iter().map(|mig| &mig.uuid).eq(sample.mig.iter().map(|mig| &mig.uuid));
        if !same_parts || before.is_some_and(|before| before != sample.health) {
            self.steps.push_front(Step::Describe(index));
        }
        if sample.health != before.unwrap_or(Health::Healthy) {
            tracing::warn!(gpu = index, health = ?sample.health, "A GPU's health changed. {}", sample.message);
        }
        slot.sample = Some(sample);
    }

    pub fn add_point(&mut self, index: u32, point: Point) {
        let Some(slot) = self.slots.get_mut(index as usize).filter(|_| self.guards > 0) else { return };
        if slot.dense.len() == MAX_DENSE {
            slot.dense.pop_front();
        }
        slot.dense.push_back(point);
    }

    pub fn release_guard(&mut self) {
        self.guards -= 1;
        if self.guards == 0 {
            // A new one, so that the memory is given back.
            self.slots.iter_mut().for_each(|slot| slot.dense = VecDeque::new());
        }
    }

    /// Gives up on the running step. The getters show it at once, since the round's end may be
    /// several more hangs away.
    pub fn give_up(&mut self, subject: Subject, settings: &Settings) {
        self.running = None;
        self.sampler += 1;
        self.hung.insert(subject);
        if let Subject::Gpu(index) = subject
            && let Some(slot) = self.slots.get_mut(index as usize)
        {
            let sample = slot.sample.get_or_insert_default();
            (sample.index, sample.health, sample.message) = (index.into(), Health::Stale, HUNG.into());
        }
        // Only `Open` leaves no steps behind it.
        if subject == Subject::Library && self.steps.is_empty() {
            self.plan_gpus(settings);
        }
        self.latest = self.latest.as_ref().and_then(|latest| self.current_sample(latest.time));
    }

    pub fn publish(&mut self, settings: &Settings, now: Timestamp) -> Vec<Update> {
        let mut updates = Vec::new();
        let inventory = self.current_inventory();
        if self.inventory.as_deref() != Some(&inventory) {
            let Inventory { source, gpu_count, message, .. } = &inventory;
            tracing::info!(?source, gpu_count, "Took the GPU inventory. {message}");
            updates.push(Update::Inventory(self.inventory.insert(Arc::new(inventory)).clone()));
        }
        self.latest = self.current_sample(now).filter(|_| !settings.interval.is_zero());
        updates.extend(self.latest.clone().map(Update::Sample));
        updates
    }

    fn current_sample(&self, time: Timestamp) -> Option<Arc<Sample>> {
        let gpu = |slot: &Slot| GpuSample {
            index: slot.gpu.index,
            uuid: slot.gpu.uuid.clone(),
            ..slot.sample.clone().unwrap_or_default()
        };
        let gpus: Vec<_> = self.slots.iter().map(gpu).collect();
        let stale = self.hung.iter().any(|subject| *subject != Subject::Procfs)
            || gpus.iter().any(|gpu| gpu.health == Health::Stale);
        (!gpus.is_empty()).then(|| Arc::new(Sample { time, stale, gpus }))
    }

    fn current_inventory(&self) -> Inventory {
        let mut inventory = self.host.clone();
        let cause = match &self.nvml {
            Nvml::Found { driver_version, cuda_version } => {
                inventory.source = Source::Nvml;
                if !driver_version.is_empty() {
                    inventory.driver_version.clone_from(driver_version);
                }
                inventory.cuda_version.clone_from(cuda_version);
                inventory.set_gpus(self.slots.iter().map(|slot| slot.gpu.clone()).collect());
                for (index, slot) in (0..).zip(&self.slots) {
                    let hung = self.hung.contains(&Subject::Gpu(index)).then_some(HUNG);
                    if let Some(problem) = hung.or(slot.problem.as_deref()) {
                        inventory.add_message(&format!("GPU {index}: {problem}"));
                    }
                }
                return inventory;
            }
            Nvml::Failed(cause) if !self.hung.contains(&Subject::Library) => cause,
            Nvml::Failed(_) | Nvml::Untried => HUNG,
        };
        inventory.add_message(if inventory.gpus.is_empty() { "no GPUs" } else { "no GPU telemetry" });
        inventory.add_message(cause);
        inventory
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the schedule on a made-up clock, and counts the sleeps, each of which ends in a wakeup.
    fn wakeups_in_an_hour(settings: &Settings, gpus: u32, guards: usize) -> (usize, State) {
        let mut state = State { guards, ..State::default() };
        let (start, mut elapsed, mut wakeups) = (Instant::now(), Duration::ZERO, 0);
        state.opened(Nvml::Untried, gpus);
        while elapsed < Duration::from_hours(1) {
            match state.next_step(settings) {
                Some(Step::Open) => state.plan_gpus(settings),
                Some(Step::Dense(index)) => state.add_point(index, Point::default()),
                Some(Step::Publish) => drop(state.publish(settings, Timestamp::UNIX_EPOCH + elapsed)),
                Some(_) => {}
                None => {
                    if let Some(sleep) = state.plan(settings, start + elapsed) {
                        elapsed += sleep;
                        wakeups += 1;
                    }
                }
            }
        }
        (wakeups, state)
    }

    #[test]
    fn eight_gpus_take_one_wakeup_a_sample_and_no_gpus_one_a_minute() {
        let settings = Settings::default();
        assert_eq!(wakeups_in_an_hour(&settings, 8, 0).0, 720);
        assert_eq!(wakeups_in_an_hour(&settings, 0, 0).0, 64);
        assert_eq!(wakeups_in_an_hour(&Settings { interval: Duration::ZERO, ..settings }, 8, 1).0, 6);
    }

    #[test]
    fn the_dense_samples_are_bounded() {
        let (_, mut state) = wakeups_in_an_hour(&Settings::default(), 1, 1);
        assert_eq!(state.slots[0].dense.len(), MAX_DENSE);
        state.release_guard();
        assert_eq!(state.slots[0].dense.capacity(), 0);
    }
}
