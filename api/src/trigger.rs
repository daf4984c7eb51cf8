//! A standing order to look at a run when it stalls or slows, or on a schedule.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, Time};
use kube::CustomResource;
use kube::core::Duration as GoDuration;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::request::{GpuTraceRequestSpec, Mode, as_typed};

/// The labels of a request that a trigger made. The cause is that of [`Cause`](crate::progress::Cause).
pub const TRIGGER_LABEL: &str = "gputrace.dev/trigger";
pub const RUN_LABEL: &str = "gputrace.dev/run";
pub const CAUSE_LABEL: &str = "gputrace.dev/cause";

pub const DEFAULT_COOLDOWN: Duration = Duration::from_mins(30);
pub const DEFAULT_SLOW_FOR: Duration = Duration::from_mins(2);
pub const DEFAULT_KEEP: usize = 10;
/// The bounds of `stalledFor` and of `slowerBy.for`.
pub const SHORTEST_HOLD: Duration = Duration::from_secs(5);
pub const LONGEST_HOLD: Duration = Duration::from_hours(1);

/// Which runs to watch, when to look at one, and how.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "gputrace.dev",
    version = "v1alpha1",
    kind = "GpuTraceTrigger",
    shortname = "gtt",
    category = "gputrace",
    namespaced,
    status = "GpuTraceTriggerStatus",
    doc = "Makes one GpuTraceRequest each time that a training run in its namespace stalls or slows, or on a \
           schedule. The verdict goes into the TrainingRun's status and into an Event.",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type=='Ready')].status"}"#,
    printcolumn = r#"{"name": "Watched", "type": "integer", "jsonPath": ".status.watchedCount"}"#,
    printcolumn = r#"{"name": "Unwatched", "type": "integer", "jsonPath": ".status.unwatchedCount"}"#,
    printcolumn = r#"{"name": "Last Fired", "type": "date", "jsonPath": ".status.lastFired.time"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "jsonPath": ".status.message", "priority": 1}"#
)]
#[serde(rename_all = "camelCase")]
pub struct GpuTraceTriggerSpec {
    /// Only the runs that have a worker in a pod with these labels. The default is all in the namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,

    /// When to fire: one or more of `stalledFor`, `slowerBy` and `every`.
    #[serde(default)]
    pub when: When,

    /// The spec of each request, without `target`, which is the run. The default is `{mode: Inspect}`. As in
    /// any request, one that names no mode is a trace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<GpuTraceRequestSpec>,

    /// Capture at most this many of a run's processes, lowest ranks first: from 1 to 20480. The default is all.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub process_limit: Option<usize>,

    /// The least time between two requests for one run's stalls, and between two for its slowdowns: from 0s to
    /// 720h. The default is 30m.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_typed")]
    #[schemars(with = "Option<String>")]
    pub cooldown: Option<GoDuration>,

    /// How many finished requests to keep, from 1 to 1000. The default is 10. The latest scheduled one of a
    /// running run stays in any case, since the next is compared with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub keep: Option<usize>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct When {
    /// Fire when the run has issued no collective for this long, from 5s to 1h. The silence must also last three
    /// steps, and 1.5 times as long as any earlier pause, such as a checkpoint.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_typed")]
    #[schemars(with = "Option<String>")]
    pub stalled_for: Option<GoDuration>,

    /// Fire when the run's step has stayed longer than its baseline, which is its usual step time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slower_by: Option<SlowerBy>,

    /// Fire once the run is past its start-up, and then at this interval, from 10s to 720h. Each capture is
    /// compared with the one before.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_typed")]
    #[schemars(with = "Option<String>")]
    pub every: Option<GoDuration>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct SlowerBy {
    /// How many percent longer than its baseline the step must be, from 5 to 1000.
    #[serde(default)]
    #[schemars(with = "i32")]
    pub percent: u32,

    /// How long the step must stay that slow, from 5s to 1h. The default is 2m.
    #[serde(rename = "for", skip_serializing_if = "Option::is_none", serialize_with = "as_typed")]
    #[schemars(with = "Option<String>")]
    pub lasting: Option<GoDuration>,
}

impl GpuTraceTriggerSpec {
    /// The spec of its requests, still without a target.
    pub fn template(&self) -> GpuTraceRequestSpec {
        let inspection = || GpuTraceRequestSpec { mode: Mode::Inspect, ..GpuTraceRequestSpec::default() };
        self.request.clone().unwrap_or_else(inspection)
    }
}

/// What the trigger watches, and when it last fired.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GpuTraceTriggerStatus {
    /// The generation of the spec that the operator last saw, or -1 before it saw any.
    pub observed_generation: i64,
    /// What it does now, or why it cannot.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// How many running runs the trigger selects and watches.
    pub watched_count: i64,
    /// The first 100 runs that it watches.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub watched: Vec<String>,
    /// How many running runs it selects but cannot watch, because their step time is not known.
    pub unwatched_count: i64,
    /// The first 100 runs that it cannot watch, each with the reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unwatched: Vec<RunNote>,
    /// The first 100 runs for which it would fire now, if its cooldown, a budget or the policy did not hold it
    /// back.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub held_back: Vec<RunNote>,
    /// Its latest request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_fired: Option<Firing>,
    /// Ready is true once the operator has seen the trigger. If the administrator's policy would refuse its
    /// requests, Ready is false and Stalled is true.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct RunNote {
    /// The `TrainingRun`.
    pub run: String,
    /// Why, and what to do.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub struct Firing {
    /// When it fired.
    pub time: Time,
    /// The `TrainingRun`.
    pub run: String,
    /// Stall, Slowdown or Schedule.
    pub cause: crate::progress::Cause,
    /// The request that it made.
    pub request: String,
}
