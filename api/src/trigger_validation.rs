//! The CEL rules with which the API server refuses a bad trigger.

use crate::trigger::{LONGEST_HOLD, SHORTEST_HOLD};
use crate::validation::{Rule, expressions, limit, rule, within};

const MONTH_SECONDS: u64 = 720 * 3600;

pub(crate) fn trigger_rules() -> Vec<Rule> {
    let shortest = format!("{}s", SHORTEST_HOLD.as_secs());
    let hold = |field| {
        let message = format!("write a time from {shortest} to 1h, such as 30s or 2m");
        rule(field, within(&shortest, LONGEST_HOLD.as_secs()), message)
    };
    vec![
        rule(
            "",
            "has(self.when) && (has(self.when.stalledFor) || has(self.when.slowerBy) || has(self.when.every))",
            "write one or more of when.stalledFor, when.slowerBy and when.every, such as `when: {stalledFor: 2m}`",
        ),
        hold("when.stalledFor"),
        hold("when.slowerBy.for"),
        rule(
            "when.slowerBy",
            "has(self.percent) && self.percent >= 5 && self.percent <= 1000",
            "write a percent from 5 to 1000, such as `slowerBy: {percent: 20, for: 2m}`",
        ),
        rule(
            "when.every",
            within("10s", MONTH_SECONDS),
            "write a time from 10s to 720h, such as 24h for each day",
        ),
        rule("cooldown", within("0s", MONTH_SECONDS), "write a time from 0s to 720h, such as 30m"),
        rule("keep", "self >= 1 && self <= 1000", "write a number of requests from 1 to 1000"),
        limit("processLimit"),
        expressions("selector.matchExpressions"),
        rule(
            "request",
            "!has(self.target)",
            "leave request.target out: each request is for the run that fired. Choose the runs with selector",
        ),
        rule(
            "request",
            "!self.?cancel.orValue(false)",
            "leave request.cancel out: to stop a trigger, delete it",
        ),
    ]
}
