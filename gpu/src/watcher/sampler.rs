//! The threads. One sampler reads every GPU in turn, which costs one wakeup a round. Around each
//! step it sets and clears a timer, on which a watchdog sleeps, so that one wakes only for a hang.
//!
//! A call that hangs cannot be cancelled. The watchdog leaves that thread to it and starts a new
//! sampler, which skips the GPU until the call returns. So each GPU holds at most one thread.

use std::io;
use std::os::fd::OwnedFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parking_lot::{Condvar, Mutex, MutexGuard};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

use super::state::{Nvml, State, Step, Subject};
use crate::host;
use crate::inventory::{Gpu, Inventory};
use crate::nvml::session::Session;
use crate::recording::Point;
use crate::sample::GpuSample;
use crate::watcher::settings::Settings;
use crate::watcher::update::Update;

const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
const LONGEST_PERIOD: Duration = Duration::from_hours(24);
/// Without persistence mode, opening NVML starts every GPU, which takes seconds for each.
const OPENING_TIMEOUT_FACTOR: u32 = 10;

/// What the handles share with the threads.
pub struct Shared {
    pub settings: Settings,
    /// Never held across a call to NVML.
    pub state: Mutex<State>,
    pub wake: Condvar,
    pub has_panicked: AtomicBool,
    timer: OwnedFd,
}

impl Shared {
    pub fn new(mut settings: Settings) -> io::Result<Self> {
        let interval = Some(&mut settings.interval).filter(|interval| !interval.is_zero());
        for period in [&mut settings.dense_interval, &mut settings.patience, &mut settings.refresh]
            .into_iter()
            .chain(interval)
        {
            *period = (*period).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        }
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        Ok(Self {
            settings,
            state: Mutex::default(),
            wake: Condvar::new(),
            has_panicked: AtomicBool::new(false),
            timer,
        })
    }

    pub fn stop(&self) {
        let mut state = self.state.lock();
        state.stopped = true;
        self.set_timer(Duration::from_nanos(1));
        self.wake.notify_all();
    }

    /// Zero clears it. Call it with the state locked.
    fn set_timer(&self, after: Duration) {
        let time =
            Itimerspec { it_interval: Timespec::default(), it_value: after.try_into().unwrap_or_default() };
        // It fails only for a wrong descriptor or time.
        let _ = rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &time);
    }
}

/// What only the threads hold, so that closing NVML never falls to whoever drops the watcher.
struct Threads {
    shared: Arc<Shared>,
    session: Mutex<Option<Arc<Session>>>,
    on_update: Box<dyn Fn(Update) + Send + Sync>,
}

enum Outcome {
    Nothing,
    Host(Inventory),
    Opened(Nvml, u32),
    Described(u32, Result<Gpu, String>),
    Sampled(u32, GpuSample),
    Point(u32, Point),
}

pub fn start(shared: Arc<Shared>, on_update: Box<dyn Fn(Update) + Send + Sync>) -> io::Result<()> {
    let threads = Arc::new(Threads { shared, session: Mutex::default(), on_update });
    threads.start_sampler(0)?;
    threads.spawn("gpu-watchdog", Threads::watch)
}

impl Threads {
    fn start_sampler(self: &Arc<Self>, number: u64) -> io::Result<()> {
        self.spawn("gpu-sampler", move |threads| threads.sample(number))
    }

    /// Starts a thread, and notes if it panics.
    fn spawn(self: &Arc<Self>, name: &str, work: impl FnOnce(&Arc<Self>) + Send + 'static) -> io::Result<()> {
        let threads = Arc::clone(self);
        let run = move || {
            if catch_unwind(AssertUnwindSafe(|| work(&threads))).is_err() {
                threads.shared.has_panicked.store(true, Ordering::Relaxed);
            }
        };
        std::thread::Builder::new().name(name.into()).spawn(run).map(drop)
    }

    fn watch(self: &Arc<Self>) {
        let Shared { settings, state, timer, .. } = &*self.shared;
        let mut vacant = false;
        loop {
            // Whatever ended the read, the state says what to do.
            let _ = rustix::io::read(timer, &mut [0_u8; 8]);
            let mut state = state.lock();
            if state.stopped {
                return;
            }
            if let Some((subject, _)) = state.running.filter(|(_, deadline)| *deadline <= Instant::now()) {
                tracing::warn!(?subject, "A call to the NVIDIA driver hangs; going on without it");
                state.give_up(subject, settings);
                vacant = true;
            }
            if vacant {
                match self.start_sampler(state.sampler) {
                    Ok(()) => vacant = false,
                    Err(error) => {
                        tracing::warn!(%error, "Cannot start the GPU sampler; check the agent's limits");
                        self.shared.set_timer(settings.patience);
                    }
                }
            }
        }
    }

    fn sample(&self, number: u64) {
        let Shared { settings, state, wake, .. } = &*self.shared;
        let mut state = state.lock();
        while !state.stopped && state.sampler == number {
            match state.next_step(settings).map(|step| (step, step.subject())) {
                Some((step, Some(subject))) => self.run_watched(&mut state, step, subject),
                Some((_, None)) => {
                    let updates = state.publish(settings, Timestamp::now());
                    MutexGuard::unlocked(&mut state, || updates.into_iter().for_each(&self.on_update));
                }
                None => {
                    if let Some(sleep) = state.plan(settings, Instant::now()) {
                        wake.wait_for(&mut state, sleep);
                    }
                }
            }
        }
    }

    fn run_watched(&self, state: &mut MutexGuard<State>, step: Step, subject: Subject) {
        let settings = &self.shared.settings;
        let number = state.sampler;
        let opening = step == Step::Open && self.session.lock().is_none();
        let patience = settings.patience * if opening { OPENING_TIMEOUT_FACTOR } else { 1 };
        let known = match step {
            Step::Describe(index) => state.slots.get(index as usize).map(|slot| slot.gpu.clone()),
            _ => None,
        };
        state.running = Some((subject, Instant::now() + patience));
        self.shared.set_timer(patience);

        let outcome = MutexGuard::unlocked(state, || self.run(step, known.unwrap_or_default()));

        let late = state.sampler != number;
        if late {
            state.hung.remove(&subject);
        } else if !state.stopped {
            state.running = None;
            self.shared.set_timer(Duration::ZERO);
        }
        match outcome {
            Outcome::Host(host) => state.host = host,
            Outcome::Opened(nvml, count) => {
                state.opened(nvml, count);
                if late && count > 0 {
                    state.hurry();
                    self.shared.wake.notify_all();
                }
            }
            // Late figures are from an unknown time, and perhaps from an NVML that was since replaced.
            Outcome::Described(index, gpu) if !late => state.described(index, gpu),
            Outcome::Sampled(index, sample) if !late => state.sampled(index, sample),
            Outcome::Point(index, point) if !late => state.add_point(index, point),
            _ => {}
        }
        if step == Step::Open && !late {
            state.plan_gpus(settings);
        }
    }

    fn run(&self, step: Step, known: Gpu) -> Outcome {
        let session = self.session.lock().clone();
        match (step, session) {
            (Step::Host, _) => Outcome::Host(host::read(&self.shared.settings.procfs)),
            (Step::Open, Some(session)) if session.is_current() => Outcome::Nothing,
            (Step::Open, session) => {
                drop(session);
                self.reopen()
            }
            (Step::Close, _) => {
                self.close();
                Outcome::Nothing
            }
            (Step::Describe(index), Some(session)) => {
                Outcome::Described(index, session.describe(index, known))
            }
            (Step::Sample(index), Some(session)) => Outcome::Sampled(index, session.sample(index)),
            (Step::Sample(index), None) => Outcome::Sampled(index, GpuSample::default()),
            (Step::Dense(index), Some(session)) => {
                session.point(index).map_or(Outcome::Nothing, |point| Outcome::Point(index, point))
            }
            _ => Outcome::Nothing,
        }
    }

    fn close(&self) {
        // In two statements, so that the lock is free by the time NVML shuts down.
        let session = self.session.lock().take();
        drop(session);
    }

    fn reopen(&self) -> Outcome {
        self.close();
        let settings = &self.shared.settings;
        match Session::open(&settings.library, settings.driver_dir.as_deref()) {
            Ok(session) => {
                let (driver_version, cuda_version) =
                    (session.driver_version.clone(), session.cuda_version.clone());
                let count = session.count;
                *self.session.lock() = Some(Arc::new(session));
                Outcome::Opened(Nvml::Found { driver_version, cuda_version }, count)
            }
            Err(cause) => Outcome::Opened(Nvml::Failed(cause), 0),
        }
    }
}
