//! A trigger with its defaults filled in.

use std::time::Duration;

use gputrace_api::trigger::{
    DEFAULT_COOLDOWN, DEFAULT_KEEP, DEFAULT_SLOW_FOR, GpuTraceTrigger, GpuTraceTriggerSpec, When,
};
use gputrace_api::{GpuTraceRequestSpec, Target, Workload};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::core::{Duration as GoDuration, Selector};
use kube::{Resource, ResourceExt};

/// The name of the trigger that the chart can put on every namespace. It is no object.
pub const BUILT_IN: &str = "gputrace-stall";
/// Below NCCL's timeout, so that a firing for a first checkpoint does not hide a hang just after it.
const BUILT_IN_COOLDOWN: Duration = Duration::from_mins(5);
/// A request must outlive its end by this many seconds, or its verdict could not be read.
const LEAST_TIME_TO_LIVE: u32 = 60;

#[derive(Clone, Debug)]
pub struct Rule {
    pub name: String,
    /// Absent for the built-in one.
    pub owner: Option<OwnerReference>,
    /// Absent if it cannot be read, and then it matches nothing.
    pub selector: Option<Selector>,
    pub stalled_for: Option<Duration>,
    /// By how many percent, and for how long.
    pub slower_by: Option<(u32, Duration)>,
    pub every: Option<Duration>,
    pub cooldown: Duration,
    pub keep: usize,
    pub template: GpuTraceRequestSpec,
    process_limit: Option<usize>,
}

impl Rule {
    pub fn of(trigger: &GpuTraceTrigger) -> Self {
        let spec = &trigger.spec;
        let slower_by = spec.when.slower_by.as_ref();
        Self {
            name: trigger.name_any(),
            owner: trigger.owner_ref(&()),
            selector: spec.selector.clone().unwrap_or_default().try_into().ok(),
            stalled_for: spec.when.stalled_for.map(Into::into),
            slower_by: slower_by
                .map(|slower| (slower.percent, slower.lasting.map_or(DEFAULT_SLOW_FOR, Into::into))),
            every: spec.when.every.map(Into::into),
            cooldown: spec.cooldown.map_or(DEFAULT_COOLDOWN, Into::into),
            keep: spec.keep.unwrap_or(DEFAULT_KEEP),
            template: spec.template(),
            process_limit: spec.process_limit,
        }
    }

    pub fn built_in(stalled_for: GoDuration) -> Self {
        let when = When { stalled_for: Some(stalled_for), ..When::default() };
        Self::of(&GpuTraceTrigger::new(
            BUILT_IN,
            GpuTraceTriggerSpec {
                when,
                cooldown: Some(BUILT_IN_COOLDOWN.into()),
                ..GpuTraceTriggerSpec::default()
            },
        ))
    }

    /// The spec of its request for the run with this name.
    pub fn request_for(&self, run: &str) -> GpuTraceRequestSpec {
        let workload = Workload { kind: "TrainingRun".into(), name: run.into() };
        let time_to_live = self.template.ttl_seconds_after_finished;
        GpuTraceRequestSpec {
            target: Target {
                workload: Some(workload),
                process_limit: self.process_limit,
                ..Target::default()
            },
            ttl_seconds_after_finished: time_to_live.map(|seconds| seconds.max(LEAST_TIME_TO_LIVE)),
            ..self.template.clone()
        }
    }
}
