//! Answers the operator's questions about processes.

use std::sync::Arc;

use gputrace_node::capture::inspection;
use gputrace_node::capture::kineto::preflight::checks::{Preflight, Rehearsal};
use gputrace_node::capture::kineto::{listing, survey};
use gputrace_node::capture::service::Captures;
use gputrace_node::daemon::base_config::BaseConfig;
use gputrace_node::processes::census::Census;
use gputrace_node::processes::software;
use gputrace_protocol::{
    AgentCheck, CaptureKind, Missing, Problem, ProcessList, ProcessListRequest, Sampling, Survey,
    SurveyRequest,
};
use gputrace_service::Bucket;
use jiff::Timestamp;
use tokio::runtime::Handle;

use crate::runs::paces::Paces;

/// Its methods block, so call them on one of the runtime's blocking threads.
///
/// The census and the preflight may wait for three looks in turn, which is all that a call has time for.
/// So whatever else may hang is begun before the preflight, and waited for after it.
pub struct Surveyor {
    pub node: String,
    pub census: Arc<Census>,
    pub captures: Arc<Captures>,
    pub base_config: Arc<BaseConfig>,
    pub preflight: Preflight,
    pub paces: Arc<Paces>,
    pub bucket: Option<Bucket>,
}

impl Surveyor {
    /// Says which processes a request reaches here, or why it reaches none.
    pub fn survey(&self, question: &SurveyRequest) -> Survey {
        let asked = Timestamp::now();
        let (uid, base) = (&question.request.uid, self.base_config.get());
        let sampling = self.captures.sampling(uid);
        let groups = self.census.take(&self.census.scan(), question);
        let contents = software::contents(&groups, &self.census.watchdog);
        let mut choice = survey::choose(&groups, &question.request);
        self.captures.appraise(&question.request, &mut choice.candidates);
        for candidate in &mut choice.candidates {
            candidate.step = self.paces.estimated_step(candidate.process);
        }
        Survey {
            asked,
            candidates: choice.candidates,
            problems: choice.problems,
            ordered: self.captures.latest_attempt(uid),
            pacing: self.captures.measurement(uid),
            duration: base.duration,
            warmup: base.warmup,
            sampling: Some(sampling),
            contents: contents.wait(),
            now: Timestamp::now(),
        }
    }

    /// Says which processes a request can inspect here, or why it can inspect none.
    pub fn survey_for_inspection(&self, question: &SurveyRequest) -> Survey {
        let mut survey =
            Survey { asked: Timestamp::now(), sampling: Some(Sampling::default()), ..Survey::default() };
        if self.captures.allows_inspection() {
            let groups = self.census.take_for(CaptureKind::Inspection, &self.census.scan(), question);
            let contents = software::contents(&groups, &self.census.watchdog);
            (survey.candidates, survey.problems) = inspection::survey::choose(&groups, &self.census.watchdog);
            survey.contents = contents.wait();
        } else {
            survey.problems = vec![Problem {
                pod: String::new(),
                failure: inspection::order::turned_off(),
                passing: false,
            }];
        }
        Survey { now: Timestamp::now(), ..survey }
    }

    /// Lists every process that polls, and what a request for them would meet, for `ps` and `doctor`.
    pub fn list(&self, ProcessListRequest { question, rehearse }: &ProcessListRequest) -> ProcessList {
        let runtime = Handle::current();
        let bucket_trial = self.bucket.clone().filter(|_| *rehearse).map(|bucket| {
            let node = self.node.clone();
            runtime.spawn(async move { bucket.try_as_agent(&node).await.err() })
        });
        let groups = self.census.take(&self.census.scan(), question);
        let builds = software::builds(&groups, &self.census.watchdog);
        let contents = software::contents(&groups, &self.census.watchdog);
        let choice = survey::choose(&groups, &question.request);
        let rehearsal = if *rehearse {
            self.preflight.rehearse(&question.request, &choice.candidates)
        } else {
            Rehearsal::default()
        };

        let (starting, problems): (Vec<_>, Vec<_>) =
            choice.problems.into_iter().partition(|problem| problem.passing);
        let missing = |problem: Problem| Missing::new(&problem.pod, "", problem.failure);
        let builds = builds.wait();
        let bucket_error = bucket_trial
            .and_then(|trial| runtime.block_on(trial).unwrap_or_else(|error| Some(error.to_string())));
        let check = AgentCheck {
            version: gputrace_service::VERSION.to_owned(),
            bucket_error,
            ..AgentCheck::default()
        };
        ProcessList {
            processes: listing::list(&groups, &builds),
            problems: problems.into_iter().map(missing).chain(rehearsal.problems).collect(),
            starting: starting.into_iter().map(missing).collect(),
            warnings: rehearsal.warnings,
            version_warnings: software::version_warnings(&builds),
            contents: contents.wait(),
            agents: vec![check],
        }
    }
}
