//! The life of a follower: a confined copy of the agent's program, which reads one process's recorder for as long as that lives.
//!
//! Its standard input has the process as a line of JSON. It answers that line, and each further one, with a line of
//! its own.

use std::io::{self, BufRead, Write};

use serde::{Deserialize, Serialize};

use super::libraries::find_variables;
use super::sampler::now_us;
use super::sandbox::confine;
use super::target::Target;
use crate::history::Recorder;
use crate::recorder::{Roots, Tail};
use crate::steps::{Heartbeat, Tracker};

/// The argument that makes a program a follower.
pub(super) const FOLLOWER_ARGUMENT: &str = "--follow-one-process";

/// Why a process has no heartbeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NoHeartbeat {
    /// It has issued no collective.
    NoCollectives,
    RecorderOff,
    RecorderNotFound,
    UnknownLayout,
    /// The kernel refuses the read, or the follower cannot confine itself, has failed or does not answer.
    Unreadable,
}

pub type Answer = Result<Heartbeat, NoHeartbeat>;

pub(super) fn run() -> io::Result<()> {
    let _ = rustix::thread::set_name(c"gputrace-steps");
    confine().map_err(|error| io::Error::other(error.to_string()))?;
    let (mut input, mut line) = (io::stdin().lock(), String::new());
    input.read_line(&mut line)?;
    let (pid, start_time) = serde_json::from_str(&line)?;
    let mut follower = Follower::default();
    let target = Target { pid, start_time };
    loop {
        let answer = follower.look(target);
        // After the look, so that it cannot have been at a later process with this pid.
        if target.stat().is_none() {
            return Ok(());
        }
        io::stdout().write_all((serde_json::to_string(&answer)? + "\n").as_bytes())?;
        line.clear();
        if input.read_line(&mut line)? == 0 {
            return Ok(());
        }
    }
}

#[derive(Default)]
struct Follower {
    roots: Option<Roots>,
    tail: Tail,
    tracker: Tracker,
    looks: u64,
    is_forbidden: bool,
}

impl Follower {
    fn look(&mut self, target: Target) -> Answer {
        self.looks += 1;
        // The process may still be loading PyTorch's libraries. Searching their symbols takes a while, so
        // that is done less and less often.
        let is_search_due = if self.roots.is_none() {
            self.looks % 4 == 1
        } else {
            self.looks.is_power_of_two() && self.looks > 8
        };
        if is_search_due && self.tracker.heartbeat(0).is_none() {
            self.is_forbidden = target.is_forbidden();
            self.roots = find_variables(target).recorders.or(self.roots);
        }
        if self.is_forbidden {
            return Err(NoHeartbeat::Unreadable);
        }
        let roots = self.roots.as_ref().ok_or(NoHeartbeat::RecorderNotFound)?;
        let new = self.tail.read(roots, &target).map_err(|why| match why {
            Recorder::Off => NoHeartbeat::RecorderOff,
            Recorder::NotFound => NoHeartbeat::RecorderNotFound,
            Recorder::UnknownLayout => NoHeartbeat::UnknownLayout,
            Recorder::Unused | Recorder::Read(_) => NoHeartbeat::NoCollectives,
        })?;
        self.tracker.add(&new.calls, new.follow_a_loss);
        self.tracker.heartbeat(now_us()).ok_or(NoHeartbeat::NoCollectives)
    }
}
