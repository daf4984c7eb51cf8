//! Reads some processes side by side, each by a reader of its own.

use std::sync::Arc;
use std::time::Duration;

use gputrace_inspect::read::{Assignment, Depth, ReadError, Readers};
use gputrace_inspect::{Inspection, Process, Scope};
use gputrace_kineto::HostPid;
use gputrace_protocol::{Candidate, InspectionTerms, Reach};

use super::surroundings::Watch;
use crate::telemetry::gpus::Gpus;

/// How often a wait for a reader asks whether it is still wanted.
const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub struct Inspector<'a> {
    pub node: &'a str,
    pub readers: &'a Arc<Readers>,
    pub gpus: &'a Gpus,
}

impl Inspector<'_> {
    /// Gives each process's inspection, in their order, or None as soon as they are no longer wanted.
    pub fn inspect(
        &self,
        processes: &[Candidate],
        terms: InspectionTerms,
        is_wanted: impl Fn() -> bool,
    ) -> Option<Vec<Result<Inspection, ReadError>>> {
        let dense = self.gpus.watcher.dense();
        let start = |process: &Candidate| {
            let pid = process.process.host_pid;
            let others =
                processes.iter().filter(|other| other.shows_training).map(|other| other.process.host_pid);
            let assignment = Assignment {
                pid,
                start_time: process.process.start_time,
                duration: terms.duration,
                depth: if terms.may_end_early { Depth::UntilClear } else { Depth::Everything },
                other_ranks: others.filter(|&other| other != pid).collect(),
            };
            Ok((self.readers.start(&assignment)?, Watch::start(HostPid(pid))))
        };
        let started: Vec<Result<_, ReadError>> = processes.iter().map(start).collect();
        let mut inspections = Vec::new();
        for (process, started) in processes.iter().zip(started) {
            inspections.push(match started {
                Ok((reader, watch)) => {
                    let reading =
                        std::iter::from_fn(|| is_wanted().then(|| reader.answer_within(CHECK_INTERVAL)))
                            .flatten()
                            .next()?;
                    reading.map(|reading| {
                        Inspection::new(
                            self.describe(process, terms),
                            watch.finish(self.gpus, &dense),
                            reading,
                        )
                    })
                }
                Err(error) => Err(error),
            });
        }
        Some(inspections)
    }

    fn describe(&self, process: &Candidate, terms: InspectionTerms) -> Process {
        let launch = process.launch.unwrap_or_default();
        Process {
            node: self.node.to_owned(),
            pod: process.pod.clone(),
            container: process.container.clone(),
            pid: process.pid,
            rank: process.rank,
            unsure: process.unsure,
            world_size: launch.world_size,
            launched_ranks: launch.ranks,
            job: launch.job,
            scope: match terms.reach {
                Reach::Job => Scope::Job,
                Reach::Pods => Scope::Pods,
                Reach::Processes => Scope::Processes,
            },
            processes: terms.processes,
            clock_ahead_us: terms.clock_ahead_us,
        }
    }
}
