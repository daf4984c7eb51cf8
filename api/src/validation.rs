//! The CEL rules with which the API server refuses a bad spec.

use std::time::Duration;

use gputrace_protocol::limits::{
    DEFAULT_DURATION, DEFAULT_INSPECTION, DEFAULT_TIMEOUT, DEFAULT_WARMUP, MAX_DURATION, MAX_ITERATIONS,
    MAX_PROCESSES, MAX_WAIT, MAX_WARMUP,
};

pub(crate) struct Rule {
    /// The field that `self` is, below `spec`, with dots.
    pub(crate) field: &'static str,
    pub(crate) cel: String,
    pub(crate) message: String,
}

/// What Go reads as a duration, less signs and units below a millisecond.
const DURATION: &str = "^([0-9]{1,6}([.][0-9]{1,6})?(ms|s|m|h)){1,4}$";
const NAME: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";
const INSPECTS: &str = "self.?mode.orValue('Trace') == 'Inspect'";
const KEEPS_ALL: &str = "self.?keepTraces.orValue('All') == 'All'";
const FROZEN: [&str; 10] = [
    "target",
    "mode",
    "duration",
    "iterations",
    "warmup",
    "record",
    "keepTraces",
    "startAfter",
    "timeout",
    "ignoreHeadroom",
];

pub(crate) fn rule(field: &'static str, cel: impl Into<String>, message: impl Into<String>) -> Rule {
    Rule { field, cel: cel.into(), message: message.into() }
}

pub(crate) fn rules() -> Vec<Rule> {
    [whole_spec(), template_rules(), target()].into_iter().flatten().collect()
}

/// Those that also hold for a trigger's template, which has no target and can be edited.
pub(crate) fn template_rules() -> Vec<Rule> {
    [choices(), times()].into_iter().flatten().collect()
}

/// The rule that `self` is a time from `least` to `most` seconds.
pub(crate) fn within(least: &str, most: u64) -> String {
    format!(
        "self.matches('{DURATION}') && duration(self) >= duration('{least}') && duration(self) <= duration('{most}s')"
    )
}

/// The rule for the `matchExpressions` at this field.
pub(crate) fn expressions(field: &'static str) -> Rule {
    rule(
        field,
        "self.all(e, has(e.values) && size(e.values) > 0 ? e.operator in ['In', 'NotIn'] \
         : e.operator in ['Exists', 'DoesNotExist'])",
        "write the operator In or NotIn with values, or Exists or DoesNotExist without",
    )
}

/// The rule for the limit on processes or pods at this field.
pub(crate) fn limit(field: &'static str) -> Rule {
    let message = format!("write a number from 1 to {MAX_PROCESSES}, or leave it out for the default");
    rule(field, format!("self >= 1 && self <= {MAX_PROCESSES}"), message)
}

fn whole_spec() -> Vec<Rule> {
    let holds_as_before = |test: &str| format!("({test}) == ({})", test.replace("self", "oldSelf"));
    let unchanged = FROZEN.map(|field| match field {
        "mode" => holds_as_before(INSPECTS),
        "keepTraces" => holds_as_before(KEEPS_ALL),
        "ignoreHeadroom" => format!("(has(self.{field}) && self.{field}) == (has(oldSelf.{field}) && oldSelf.{field})"),
        _ => format!("(has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field}))"),
    });
    vec![
        rule(
            "",
            "has(self.target) && [has(self.target.pod), has(self.target.workload), has(self.target.selector), \
             has(self.target.node)].filter(set, set).size() in (has(self.target.acceleratorType) ? [0, 1] : [1])",
            "write exactly one of target.pod, target.workload, target.selector and target.node, \
             such as `target: {pod: trainer-0}`",
        ),
        rule(
            "",
            unchanged.join(" && "),
            "only cancel and ttlSecondsAfterFinished can be edited: new name, new capture",
        ),
        rule(
            "",
            "!oldSelf.?cancel.orValue(false) || self.?cancel.orValue(false)",
            "cancel cannot be turned off: new name, new capture",
        ),
    ]
}

fn choices() -> Vec<Rule> {
    vec![
        rule(
            "",
            "!has(self.duration) || !has(self.iterations)",
            "write either duration or iterations, not both",
        ),
        rule(
            "",
            "!has(self.warmup) || !has(self.iterations)",
            "warmup is for a trace by duration: leave it out with iterations",
        ),
        rule(
            "",
            format!("!({INSPECTS}) || !has(self.iterations) && !has(self.warmup) && !has(self.record)"),
            "iterations, warmup and record are for a trace: leave them out with mode Inspect, whose length is duration",
        ),
        rule(
            "",
            format!("!({INSPECTS}) || {KEEPS_ALL}"),
            "keepTraces is for a trace: leave it out with mode Inspect, whose files are small",
        ),
        rule(
            "iterations",
            format!("self >= 1 && self <= {MAX_ITERATIONS}"),
            format!("write a number of optimizer steps from 1 to {MAX_ITERATIONS}"),
        ),
        rule(
            "ttlSecondsAfterFinished",
            "self >= 0",
            "write 0 or more seconds, or leave it out to keep the request",
        ),
    ]
}

fn times() -> Vec<Rule> {
    let (minutes, hours) = (MAX_DURATION.as_secs() / 60, MAX_WAIT.as_secs() / 3600);
    let or_default = |field: &str, for_trace: Duration, for_inspection: Duration| {
        let (trace, inspection) = (for_trace.as_millis(), for_inspection.as_millis());
        format!("(has(self.{field}) ? self.{field} : {INSPECTS} ? '{inspection}ms' : '{trace}ms')")
    };
    let duration = or_default("duration", DEFAULT_DURATION, DEFAULT_INSPECTION);
    let warmup = or_default("warmup", DEFAULT_WARMUP, Duration::ZERO);
    let timeout = or_default("timeout", DEFAULT_TIMEOUT, DEFAULT_TIMEOUT);
    vec![
        rule(
            "duration",
            within("1ms", MAX_DURATION.as_secs()),
            format!("write a time from 1ms to {minutes}m, such as 500ms, 1.5s or 1m30s"),
        ),
        rule(
            "warmup",
            within("0s", MAX_WARMUP.as_secs()) + " && duration(self).getMilliseconds() % 1000 == 0",
            format!("write whole seconds from 0s to {}s, such as 2s", MAX_WARMUP.as_secs()),
        ),
        rule(
            "startAfter",
            within("0s", MAX_WAIT.as_secs()),
            format!("write a time from 0s to {hours}h, such as 30s or 5m"),
        ),
        rule(
            "timeout",
            within("1s", MAX_WAIT.as_secs()),
            format!("write a time from 1s to {hours}h, such as 90s or 10m"),
        ),
        rule(
            "",
            // A time that cannot be read already has its own message.
            format!(
                "has(self.iterations) || !{duration}.matches('{DURATION}') || !{warmup}.matches('{DURATION}') || \
                 !{timeout}.matches('{DURATION}') || duration({timeout}) > duration({duration}) + duration({warmup})"
            ),
            format!(
                "write a timeout (default {}m) that is longer than warmup plus duration, with 15s to spare",
                DEFAULT_TIMEOUT.as_secs() / 60
            ),
        ),
    ]
}

fn target() -> Vec<Rule> {
    let name = |field, what: &str| {
        let message =
            format!("write the {what}'s bare name, as `kubectl get` shows it: lower case, with no `/`");
        rule(field, format!("self.matches('{NAME}')"), message)
    };
    vec![
        name("target.pod", "pod"),
        name("target.node", "node"),
        name("target.container", "container"),
        name("target.workload.name", "workload"),
        rule(
            "target.workload.kind",
            "self.matches('^[A-Za-z][-A-Za-z0-9.]*$')",
            "write a kind as kubectl reads it, such as Job or jobs.batch",
        ),
        rule(
            "target.selector",
            "(has(self.matchLabels) && size(self.matchLabels) > 0) || \
             (has(self.matchExpressions) && size(self.matchExpressions) > 0)",
            "write matchLabels or matchExpressions: an empty selector would trace every pod",
        ),
        expressions("target.selector.matchExpressions"),
        rule(
            "target.pids",
            "self == [0] || self.all(pid, pid > 0)",
            "write pids of 1 or more, or leave it out for all",
        ),
        rule(
            "target.ranks",
            "self.all(rank, rank >= 0)",
            "write ranks of 0 or more, or leave it out for all",
        ),
        rule("target.jobId", "self >= 0", "write a job id of 0 or more, or leave it out for any"),
        rule(
            "target.acceleratorType",
            "self.matches('^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$')",
            "write a type as `kubectl get gpunodes` shows it, or its first words, such as A100",
        ),
        limit("target.processLimit"),
        limit("target.podLimit"),
    ]
}
