//! How many requests triggers may make in an hour, in each namespace and in the cluster.

use std::time::Duration;

use gputrace_api::progress::Cause;
use gputrace_protocol::since;
use jiff::Timestamp;

use crate::trigger_limits::TriggerLimits;

const PERIOD: Duration = Duration::from_hours(1);

pub struct Budget {
    limits: TriggerLimits,
    /// The namespace and the time of each request.
    spent: Vec<(String, Timestamp)>,
}

impl Budget {
    pub fn new(limits: TriggerLimits, spent: Vec<(String, Timestamp)>) -> Self {
        Self { limits, spent }
    }

    /// Counts one more request, or says which budget is used up. Schedules get only the first half of each, so that
    /// they leave room for a hang.
    pub fn spend(&mut self, namespace: &str, cause: Cause, now: Timestamp) -> Result<(), String> {
        self.spent.retain(|(_, time)| since(*time, now) < PERIOD);
        let in_namespace = self.spent.iter().filter(|(spender, _)| spender == namespace).count();
        for (spent, limit, whose, value) in [
            (in_namespace, self.limits.max_triggered_per_namespace, "namespace", "maxPerNamespacePerHour"),
            (self.spent.len(), self.limits.max_triggered, "cluster", "maxPerHour"),
        ] {
            let (part, allowed) =
                if cause == Cause::Schedule { ("Half of the", limit.div_ceil(2)) } else { ("The", limit) };
            if spent >= allowed {
                return Err(format!(
                    "{part} {whose}'s budget of {limit} automatic requests an hour is used up. An administrator can \
                     raise triggers.{value}."
                ));
            }
        }
        self.spent.push((namespace.to_owned(), now));
        Ok(())
    }
}
