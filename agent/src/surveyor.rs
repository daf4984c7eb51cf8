//! Answers the operator's questions about processes.

use std::sync::Arc;
use std::time::Duration;

use gputrace_node::capture::kineto::preflight::checks::Preflight;
use gputrace_node::capture::kineto::{listing, survey};
use gputrace_node::capture::service::Captures;
use gputrace_node::daemon::base_config::BaseConfig;
use gputrace_node::processes::census::Census;
use gputrace_node::processes::software;
use gputrace_protocol::{
    AgentCheck, Missing, Problem, ProcessList, ProcessListRequest, Survey, SurveyRequest,
};
use gputrace_service::Bucket;
use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio::time::timeout;

const BUCKET_PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Its methods block, so call them on one of the runtime's blocking threads.
pub struct Surveyor {
    pub census: Arc<Census>,
    pub captures: Arc<Captures>,
    pub base_config: Arc<BaseConfig>,
    pub preflight: Preflight,
    pub bucket: Option<Bucket>,
}

impl Surveyor {
    /// Says which processes a request reaches here, or why it reaches none.
    pub fn survey(&self, question: &SurveyRequest) -> Survey {
        let asked = Timestamp::now();
        let (uid, base) = (&question.request.uid, self.base_config.get());
        let sampling = self.captures.sampling(uid);
        let groups = self.census.take(&self.census.scan(), question);
        let mut choice = survey::choose(&groups);
        self.captures.appraise(&question.request, &mut choice.candidates);
        Survey {
            asked,
            candidates: choice.candidates,
            problems: choice.problems,
            ordered: self.captures.latest_attempt(uid),
            pacing: self.captures.measurement(uid),
            duration: base.duration,
            warmup: base.warmup,
            sampling: Some(sampling),
            contents: software::contents(&groups, &self.census.watchdog),
            now: Timestamp::now(),
        }
    }

    /// Lists every process that polls, and what a request for them would meet, for `ps` and `doctor`.
    pub fn list(&self, ProcessListRequest { question, rehearse }: &ProcessListRequest) -> ProcessList {
        let groups = self.census.take(&self.census.scan(), question);
        let choice = survey::choose(&groups);
        let (starting, problems): (Vec<_>, Vec<_>) =
            choice.problems.into_iter().partition(|problem| problem.passing);
        let missing = |problem: Problem| Missing::new(&problem.pod, "", problem.failure);
        let builds = software::builds(&groups, &self.census.watchdog);
        let mut list = ProcessList {
            processes: listing::list(&groups, &builds),
            problems: problems.into_iter().map(missing).collect(),
            starting: starting.into_iter().map(missing).collect(),
            version_warnings: software::version_warnings(&builds),
            contents: software::contents(&groups, &self.census.watchdog),
            ..ProcessList::default()
        };
        let mut check = AgentCheck { version: gputrace_service::VERSION.to_owned(), ..AgentCheck::default() };
        if *rehearse {
            let rehearsal = self.preflight.rehearse(&question.request, &choice.candidates);
            list.problems.extend(rehearsal.problems);
            list.warnings = rehearsal.warnings;
            check.bucket_error =
                self.bucket.as_ref().and_then(|bucket| Handle::current().block_on(probe(bucket)));
        }
        ProcessList { agents: vec![check], ..list }
    }
}

/// Writes an empty object, always the same one. Gives the error, if there is one.
async fn probe(bucket: &Bucket) -> Option<String> {
    match timeout(BUCKET_PROBE_TIMEOUT, bucket.put(".probe", Vec::new())).await {
        Ok(written) => written.err().map(|error| error.to_string()),
        Err(_) => Some("it did not answer in time".to_owned()),
    }
}
