//! The list of a target's processes, which `ps` and `doctor` show.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::entry::Missing;
use crate::survey::{PodContents, SurveyRequest};

/// Asks for the processes that a survey would reach, and for launchers and loaders too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct ProcessListRequest {
    pub question: SurveyRequest,
    /// Also make the checks that come before a trace, and try the bucket.
    pub rehearse: bool,
}

/// The processes that a target reaches now.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProcessList {
    pub processes: Vec<ProcessInfo>,
    /// What would keep a default request from a pod or node.
    pub problems: Vec<Missing>,
    /// The pods that are still starting, for which a request would wait.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub starting: Vec<Missing>,
    /// What a trace may do to a process on a GPU.
    pub warnings: Vec<String>,
    /// One for each version of PyTorch that the variable harms.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub version_warnings: Vec<String>,
    /// What each pod in which nothing polls is running, by its name. Only an agent's own list has it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub contents: BTreeMap<String, PodContents>,
    /// The agents that answered.
    pub agents: Vec<AgentCheck>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentCheck {
    pub node: String,
    pub version: String,
    /// The first step of an upload that the bucket refuses it, and why.
    pub bucket_error: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProcessInfo {
    pub node: String,
    pub pod: String,
    pub container: String,
    /// As `target.pids` numbers it.
    pub pid: i32,
    pub rank: Option<i32>,
    /// `worker`, `unsure`, `launcher`, `loader`, `helper` or `starting`.
    pub role: String,
    pub last_poll: Option<Timestamp>,
    /// Its profiler is in use, or a request has it.
    pub busy: bool,
    /// That request.
    pub request: Option<String>,
    pub job_id: i64,
    /// What Ascend's msMonitor last said of its trace and its monitor.
    pub npu: Option<String>,
    /// The version of PyTorch that it has loaded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pytorch: Option<String>,
}
