//! `setKinetOnDemandRequest`: reads a caller's config, and chooses the processes to trace.

use std::sync::Arc;

use anyhow::{anyhow, ensure};
use gputrace_kineto::rpc::{OnDemand, Outcome, Reply};
use gputrace_kineto::{Config, TraceId};
use gputrace_node::capture::destination::Caller;
use gputrace_node::capture::kineto::delivery::Delivery;
use gputrace_node::capture::kineto::survey::{self, Match};
use gputrace_node::capture::service::Captures;
use gputrace_node::daemon::base_config::BaseConfig;
use gputrace_node::daemon::registry::Registry;
use gputrace_node::host::folder::open_in_root;
use gputrace_node::host::process::from_wire;
use gputrace_node::host::watchdog::Subject;
use gputrace_node::pods::LOCAL_NAMESPACE;
use gputrace_node::processes::census::{Census, Group};
use gputrace_protocol::limits::MAX_WAIT;
use gputrace_protocol::{Candidate, Failure, Reason, RequestRef, SurveyRequest, since};
use jiff::Timestamp;

use crate::planning::chosen_start;
use crate::running::Running;

/// libkineto's name for a trace that is given none.
const DEFAULT_FILE: &str = "/tmp/libkineto_activities.json";

/// Does for a caller what the operator does for a request.
pub struct Tracer {
    pub census: Arc<Census>,
    pub captures: Arc<Captures>,
    pub registry: Arc<Registry>,
    pub base_config: Arc<BaseConfig>,
    pub ignore_headroom: bool,
}

/// Whether we can see a process's trace through.
enum Access {
    Watchable,
    /// It is another user's, or the kernel is too old. It gets its config unwatched.
    Foreign,
    Refused(Failure),
}

impl Tracer {
    /// Describes the processes that a question reaches now.
    pub fn find(&self, question: &SurveyRequest) -> Vec<Group> {
        self.census.take(&self.census.scan(), question)
    }

    /// Orders a trace. Gives the reply, and the trace if one is being watched.
    pub fn begin(&self, call: &OnDemand) -> anyhow::Result<(Reply, Option<Running<'_>>)> {
        ensure!(!call.config.trim().is_empty(), "the config is empty");
        let request = RequestRef {
            namespace: LOCAL_NAMESPACE.into(),
            name: "dyno".into(),
            uid: TraceId::unique().to_string(),
        };
        let question = SurveyRequest {
            request,
            pids: call.pids.clone(),
            job_id: Some(call.job_id),
            ..SurveyRequest::default()
        };
        let matches = survey::matches(&self.find(&question), &question.pids);
        let is_npu = !matches.is_empty() && matches.iter().all(|found| found.is_npu);
        let (mut reply, chosen) = choose(matches, call.process_limit);
        if is_npu {
            self.pass_on(&call.config, &chosen, &mut reply);
            return Ok((reply, None));
        }
        let base = self.base_config.get();
        let caller = read_config(base.clone(), &call.config)?;

        let (mut processes, mut foreign, mut refused) = (Vec::new(), Vec::new(), Vec::new());
        for (access, process) in self.check_access(&chosen, &caller.file).into_iter().zip(chosen) {
            match access {
                Access::Watchable => processes.push(process),
                Access::Foreign => foreign.push(process),
                Access::Refused(Failure { reason, message }) => {
                    refused.push(Outcome {
                        pid: process.pid,
                        error: Some(format!("{reason}: {message}")),
                        ..Outcome::default()
                    });
                }
            }
        }
        self.pass_on(&format!("{}\n{}", base.defaults(), call.config), &foreign, &mut reply);

        let ignore_headroom =
            self.ignore_headroom || call.gputrace.is_some_and(|wishes| wishes.ignore_headroom);
        let mut running = Running {
            census: &self.census,
            captures: &self.captures,
            question,
            caller,
            ignore_headroom,
            processes,
            refused,
            attempt: 0,
            warnings: Vec::new(),
        };
        let outcomes = running.start()?;
        let watched = || outcomes.iter().filter(|outcome| outcome.error.is_none()).map(|outcome| outcome.pid);
        let is_watched = watched().next().is_some();
        reply.activity_profilers_triggered.extend(watched());
        // dynolog's own client prints the reply, and has no other way to show why.
        reply.gputrace = (call.gputrace.is_some() || outcomes.iter().any(|outcome| outcome.error.is_some()))
            .then_some(outcomes);
        Ok((reply, is_watched.then_some(running)))
    }

    /// Tries for each process to make the caller's file.
    fn check_access(&self, processes: &[Candidate], file: &str) -> Vec<Access> {
        let start = |process: &Candidate| {
            let (id, file) = (from_wire(process.process), file.to_owned());
            self.census.watchdog.start(Subject::CallersFile(id, file.clone()), move || {
                if open_in_root(id.pid, "/").is_err() {
                    return Access::Foreign;
                }
                Delivery::open(id.pid, &file).map_or_else(Access::Refused, |_| Access::Watchable)
            })
        };
        let hangs = |_| {
            let cause = format!("The folder of {file} does not answer");
            Access::Refused(Reason::TraceFolderNotWritable.with_remedy(cause, "Choose another --log-file."))
        };
        let looks: Vec<_> = processes.iter().map(start).collect();
        looks.into_iter().map(|look| look.wait().unwrap_or_else(hangs)).collect()
    }

    /// Hands over what we cannot watch: msMonitor's commands, and the traces of other users' processes.
    fn pass_on(&self, config: &str, processes: &[Candidate], reply: &mut Reply) {
        let lines: Vec<_> =
            config.lines().filter(|line| !line.trim_start().starts_with("PROFILE_MEMORY")).collect();
        for process in processes {
            match self.registry.offer(
                from_wire(process.process),
                Config::trusted(&lines.join("\n")),
                TraceId::unique(),
            ) {
                Ok(()) => reply.activity_profilers_triggered.push(process.pid),
                Err(_) => reply.activity_profilers_busy += 1,
            }
        }
    }
}

/// Reads a caller's config over the base config.
fn read_config(base: gputrace_kineto::Settings, config: &str) -> anyhow::Result<Caller> {
    let settings = base.and(config).map_err(|error| anyhow!("the config: {error}"))?;
    let file = settings.file.clone().unwrap_or_else(|| DEFAULT_FILE.to_owned());
    // Any user may call, so a name must not be able to replace a file, or mean something to the system.
    ensure!(
        file.strip_suffix(".json").is_some(),
        "the log file's name must end in .json, before which the pid goes"
    );
    if let Some(start) = chosen_start(&settings) {
        let now = Timestamp::now();
        ensure!(
            start > now && since(now, start) <= MAX_WAIT,
            "PROFILE_START_TIME must lie within the next day"
        );
    }
    Ok(Caller { file, settings })
}

/// Picks up to `limit` processes. As with dynolog, a busy process does not count against the limit.
fn choose(matches: Vec<Match>, limit: usize) -> (Reply, Vec<Candidate>) {
    let processes_matched = matches.iter().map(|found| found.candidate.pid).collect();
    let (mut reply, mut chosen) = (Reply { processes_matched, ..Reply::default() }, Vec::new());
    for Match { candidate, is_busy, .. } in matches.into_iter().filter(|found| found.is_wanted) {
        match (chosen.len() < limit, is_busy) {
            (true, true) => reply.activity_profilers_busy += 1,
            (true, false) => chosen.push(candidate),
            (false, _) => {}
        }
    }
    (reply, chosen)
}
