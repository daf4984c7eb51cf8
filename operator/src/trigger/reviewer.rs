//! Applies a namespace's triggers to one run, and lists each firing in the run's status.

use std::sync::Arc;

use futures::FutureExt;
use gputrace_api::GpuTraceTrigger;
use gputrace_api::progress::{Capture, Cause};
use gputrace_api::run::TrainingRunStatus;
use gputrace_protocol::storage::{AUTOMATIC_PREFIX, is_automatic};
use jiff::Timestamp;
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};
use kube::runtime::reflector::{ObjectRef, Store};
use parking_lot::Mutex;

use super::board::{Board, RunNotes, Standing};
use super::budget::Budget;
use super::decision::{Decision, close_incidents, decide};
use super::rule::{BUILT_IN, Rule};
use crate::cached_request::CachedRequest;
use crate::pace::{History, micros, whole_seconds};
use crate::policy::Policy;
use crate::target::Pod;
use crate::trigger_limits::TriggerLimits;

const MAX_CAPTURES: usize = 20;
/// Past that many, only those stay that a trigger still needs, and no more than this.
const MAX_NEEDED_CAPTURES: usize = 100;

pub struct Reviewer {
    triggers: Store<GpuTraceTrigger>,
    requests: Store<CachedRequest>,
    policy: Policy,
    built_in: Option<Rule>,
    budget: Mutex<Budget>,
    board: Arc<Board>,
}

/// A run at one moment.
pub struct RunView<'a> {
    pub namespace: &'a str,
    pub name: &'a str,
    /// Those of its live workers.
    pub pods: &'a [Arc<Pod>],
    pub history: &'a History,
    pub now: Timestamp,
}

impl Reviewer {
    pub fn new(
        triggers: Store<GpuTraceTrigger>,
        requests: Store<CachedRequest>,
        policy: Policy,
        limits: TriggerLimits,
        board: Arc<Board>,
    ) -> Self {
        let made = requests.state_filter(|request| is_automatic(&request.name_any()));
        let spent =
            made.iter().filter_map(|request| request.namespace().zip(Some(request.creation_timestamp()?.0)));
        let (budget, built_in) =
            (Budget::new(limits, spent.collect()), limits.inspect_stalls_after.map(Rule::built_in));
        Self { triggers, requests, policy, built_in, budget: Mutex::new(budget), board }
    }

    /// Whether every trigger is known. That never comes where their CRD is not installed.
    pub fn is_ready(&self) -> bool {
        self.triggers.wait_until_ready().now_or_never().is_some()
    }

    pub(super) fn rule(&self, namespace: &str, name: &str) -> Option<Rule> {
        let own =
            self.triggers.get(&ObjectRef::new(name).within(namespace)).map(|trigger| Rule::of(&trigger));
        own.or_else(|| self.built_in.clone().filter(|_| name == BUILT_IN))
    }

    /// The rules that select a run with these pods.
    fn rules_for(&self, namespace: &str, pods: &[Arc<Pod>]) -> Vec<Rule> {
        let is_here = |trigger: &GpuTraceTrigger| {
            trigger.metadata.namespace.as_deref() == Some(namespace)
                && trigger.metadata.deletion_timestamp.is_none()
        };
        let selects = |selector: &Selector| pods.iter().any(|pod| selector.matches(pod.labels()));
        let mut rules: Vec<_> =
            self.triggers.state_filter(is_here).iter().map(|trigger| Rule::of(trigger)).collect();
        let is_replaced = rules.iter().any(|rule| rule.name == BUILT_IN);
        rules.retain(|rule| rule.selector.as_ref().is_some_and(selects));
        rules.sort_by(|a, b| a.name.cmp(&b.name));
        if !is_replaced && !pods.is_empty() && rules.iter().all(|rule| rule.stalled_for.is_none()) {
            rules.extend(self.built_in.clone());
        }
        rules
    }

    /// Lists a capture for each trigger that fires. Its request may be made once the status is written.
    pub fn review(&self, run: &RunView<'_>, status: &mut TrainingRunStatus) {
        if !self.is_ready() {
            return;
        }
        let rules = self.rules_for(run.namespace, run.pods);
        close_incidents(&mut status.captures, run.history, |name| {
            rules.iter().find(|rule| rule.name == name)
        });
        let mut notes = RunNotes::default();
        for rule in &rules {
            let held_back = match decide(rule, run.history, &status.captures, run.now) {
                Decision::Nothing => None,
                Decision::CoolingDown { until } => Some(format!("Its cooldown lasts until {until}.")),
                Decision::Fire { cause, began } => {
                    self.admit(run, rule, cause).map(|()| self.list(run, rule, cause, began, status)).err()
                }
            };
            let needs_steps = rule.stalled_for.is_some() || rule.slower_by.is_some();
            let why = status
                .progress
                .as_ref()
                .map(|progress| progress.message.clone())
                .filter(|why| !why.is_empty());
            let unwatched = (needs_steps && !run.history.is_watched())
                .then(|| why.unwrap_or_else(|| "No agent has reported its steps yet.".to_owned()));
            notes.standings.insert(rule.name.clone(), Standing { unwatched, held_back });
        }
        let captures = &status.captures;
        let needed = (0..captures.len()).filter(|&index| {
            !captures[index].is_settled()
                || captures[index].cause == Cause::Schedule && is_latest_settled(captures, index)
        });
        notes.needed = needed.map(|index| captures[index].request.clone()).collect();
        self.board.post(run.namespace, run.name, notes);
    }

    /// Notes that a run has ended or is gone.
    pub fn forget(&self, namespace: &str, run: &str) {
        self.board.remove(namespace, run);
    }

    fn admit(&self, run: &RunView<'_>, rule: &Rule, cause: Cause) -> Result<(), String> {
        self.policy.check(run.namespace, &rule.template).map_err(|failure| failure.message)?;
        self.budget.lock().spend(run.namespace, cause, run.now)
    }

    fn list(
        &self,
        run: &RunView<'_>,
        rule: &Rule,
        cause: Cause,
        began: Option<Timestamp>,
        status: &mut TrainingRunStatus,
    ) {
        // A run that a user has deleted is made again, and counts from the start.
        let request = loop {
            status.capture_count += 1;
            let name = format!("{AUTOMATIC_PREFIX}{}-{}", run.name, status.capture_count);
            if self.requests.get(&ObjectRef::new(&name).within(run.namespace)).is_none() {
                break name;
            }
        };
        status.captures.push(new_capture(rule, cause, began, request, run.history, run.now));
        trim(&mut status.captures);
    }
}

pub(super) fn new_capture(
    rule: &Rule,
    cause: Cause,
    began: Option<Timestamp>,
    request: String,
    history: &History,
    now: Timestamp,
) -> Capture {
    Capture {
        trigger: rule.name.clone(),
        cause,
        since: began.map(whole_seconds),
        time: whole_seconds(now),
        ongoing: cause != Cause::Schedule,
        attempt: history.attempt,
        request,
        mode: rule.template.mode,
        phase: None,
        verdict: String::new(),
        rank: None,
        pod: String::new(),
        location: String::new(),
        step_us: history.step_seconds().map(micros),
        noise_percent: history.noise_percent(),
        comparison: None,
    }
}

/// Whether no later capture of the same trigger and cause has settled.
fn is_latest_settled(captures: &[Capture], index: usize) -> bool {
    let own = &captures[index];
    !captures[index + 1..]
        .iter()
        .any(|later| later.is_settled() && later.trigger == own.trigger && later.cause == own.cause)
}

/// Drops the oldest captures, the scheduled ones first. The latest of each kind stays: a cooldown counts from it.
pub(super) fn trim(captures: &mut Vec<Capture>) {
    while captures.len() > MAX_CAPTURES {
        let spare = (0..captures.len()).filter(|&index| !is_latest_settled(captures, index));
        match spare.min_by_key(|&index| (captures[index].cause != Cause::Schedule, index)) {
            Some(index) => captures.remove(index),
            None if captures.len() > MAX_NEEDED_CAPTURES => captures.remove(0),
            None => return,
        };
    }
}
