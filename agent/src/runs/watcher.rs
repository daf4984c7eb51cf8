//! Reads each worker's flight recorder once a second, through a follower of its own, and tells the operator.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputrace_inspect::read::{Answer, Follower, NoHeartbeat};
use gputrace_kineto::HostPid;
use gputrace_node::host::process;
use gputrace_node::host::throttling::ThrottleMeter;
use gputrace_node::processes::holds::Holds;
use gputrace_protocol::pace::{NoStep, Pace};
use gputrace_protocol::{CaptureKind, Event, ProcessRef, Roster, RosterPod};
use jiff::Timestamp;
use tokio::sync::broadcast;

use crate::runs::paces::{Paces, pace_of};
use crate::runs::roster::WorkerIndex;

const INTERVAL: Duration = Duration::from_secs(1);
/// An answer that takes longer counts in the next round.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
/// A follower that has failed is started again after this long.
const RESTART_PAUSE: Duration = Duration::from_secs(30);
/// Each takes about a megabyte of the agent's memory limit.
const MAX_FOLLOWERS: usize = 32;

pub struct StepWatcher {
    pub workers: Arc<WorkerIndex>,
    pub holds: Arc<Holds>,
    pub paces: Arc<Paces>,
    pub events: broadcast::Sender<Event>,
    /// False leaves only the CPU's throttling.
    pub reads_recorders: bool,
}

#[derive(Default)]
struct Watched {
    followers: HashMap<ProcessRef, Follower>,
    /// When each one's follower failed.
    failures: HashMap<ProcessRef, Instant>,
    /// Those that were told to end, and have not. They keep their places.
    ending: Vec<Follower>,
    meters: HashMap<ProcessRef, Option<ThrottleMeter>>,
}

impl StepWatcher {
    /// Runs for good. The kernel ends the followers with this thread.
    pub fn run(&self) -> anyhow::Result<()> {
        let mut watched = Watched::default();
        loop {
            let (began, roster) = (Instant::now(), self.workers.roster());
            let mut chosen = in_turns(&roster);
            watched.meters.retain(|process, _| chosen.contains(process));
            chosen.truncate(if self.reads_recorders { MAX_FOLLOWERS } else { 0 });
            watched.follow(&chosen);
            let answers = watched.answers();

            let pods = roster.pods.iter().filter(|(_, pod)| workers(pod).next().is_some());
            let pace = |(uid, pod)| (uid, self.pace(pod, &chosen, &answers, &mut watched));
            let pods: Vec<_> = pods.map(pace).collect();
            let steps = answers.iter().filter_map(|(&process, answer)| Some((process, answer.ok()?.step?)));
            self.paces.note(steps.collect(), &pods, Timestamp::now().as_second());
            if roster.pods.is_empty() && watched.ending.is_empty() {
                self.workers.wait_for_workers();
                continue;
            }
            // An operator that is not listening gets the next one.
            let _ = self.events.send(Event::Paces { pods: pods.into_iter().map(|(_, pace)| pace).collect() });
            std::thread::sleep(INTERVAL.saturating_sub(began.elapsed()));
        }
    }

    fn pace(
        &self,
        pod: &RosterPod,
        chosen: &[ProcessRef],
        answers: &HashMap<ProcessRef, Answer>,
        watched: &mut Watched,
    ) -> Pace {
        let unanswered = if !self.reads_recorders {
            NoStep::TurnedOff
        } else if workers(pod).any(|process| chosen.contains(&process)) {
            NoStep::Unreadable
        } else {
            NoStep::TooManyWorkers
        };
        let own: Vec<_> = workers(pod).filter_map(|process| answers.get(&process).copied()).collect();
        let is_traced =
            |process| self.holds.of(process::from_wire(process)).contains_key(&CaptureKind::Trace);
        let throttled_share = |process: ProcessRef| {
            let start = || ThrottleMeter::start(HostPid(process.host_pid));
            watched.meters.entry(process).or_insert_with(start).as_mut()?.share(Timestamp::now())
        };
        Pace {
            namespace: pod.namespace.clone(),
            pod: pod.name.clone(),
            is_traced: workers(pod).any(is_traced),
            throttled_share: workers(pod).filter_map(throttled_share).reduce(f64::max),
            ..pace_of(&own, unanswered)
        }
    }
}

fn workers(pod: &RosterPod) -> impl Iterator<Item = ProcessRef> {
    pod.members.iter().filter(|member| member.is_worker).map(|member| member.process)
}

/// Every worker: first one of each pod, then the second of each, and so on. So no pod can take all followers.
fn in_turns(roster: &Roster) -> Vec<ProcessRef> {
    let mut all: Vec<_> = roster.pods.values().flat_map(|pod| workers(pod).enumerate()).collect();
    all.sort_by_key(|&(turn, process)| (turn, process.start_time));
    all.into_iter().map(|(_, process)| process).collect()
}

impl Watched {
    /// Ends the followers of all other processes, and starts those that are missing.
    fn follow(&mut self, chosen: &[ProcessRef]) {
        let unwanted = self.followers.extract_if(|process, _| !chosen.contains(process));
        self.ending.extend(unwanted.map(|(_, follower)| follower));
        self.ending.retain_mut(|follower| !follower.stop());
        self.failures.retain(|process, failed| chosen.contains(process) && failed.elapsed() < RESTART_PAUSE);
        for &process in chosen {
            let has_room = self.followers.len() + self.ending.len() < MAX_FOLLOWERS;
            if has_room && !self.followers.contains_key(&process) && !self.failures.contains_key(&process) {
                match Follower::start(process.host_pid, process.start_time) {
                    Ok(follower) => _ = self.followers.insert(process, follower),
                    Err(error) => {
                        tracing::warn!(%error, "cannot start a process to watch a worker; check the agent's limits");
                        self.failures.insert(process, Instant::now());
                    }
                }
            }
        }
    }

    fn answers(&mut self) -> HashMap<ProcessRef, Answer> {
        self.followers.values_mut().for_each(Follower::ask);
        let (deadline, mut answers) = (Instant::now() + ANSWER_TIMEOUT, HashMap::new());
        let has_failed = |&process: &ProcessRef, follower: &mut Follower| {
            let answer = follower.answer_by(deadline);
            answers.extend(answer.as_ref().ok().copied().flatten().map(|answer| (process, answer)));
            answer.is_err()
        };
        for (process, follower) in self.followers.extract_if(has_failed) {
            self.failures.insert(process, Instant::now());
            self.ending.push(follower);
        }
        answers.extend(self.failures.keys().map(|&process| (process, Err(NoHeartbeat::Unreadable))));
        answers
    }
}
