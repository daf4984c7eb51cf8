//! A trigger's status, from what the reviews of its namespace's runs have left.

use std::collections::BTreeMap;

use gputrace_analysis::render::counted;
use gputrace_api::trigger::{Firing, GpuTraceTrigger, GpuTraceTriggerStatus as Status, RunNote};
use gputrace_protocol::{Failure, Reason};
use jiff::Timestamp;
use kube::ResourceExt;

use super::board::{RunNotes, Standing};
use crate::conditions::{Explanation, conditions};
use crate::pace::whole_seconds;

const MAX_LISTED: usize = 100;

/// `refusal` is what the policy would say to its requests.
pub fn status_of(
    trigger: &GpuTraceTrigger,
    runs: &BTreeMap<String, RunNotes>,
    firing: Option<&Firing>,
    refusal: Option<Failure>,
    now: Timestamp,
) -> Status {
    let (old, name) = (trigger.status.clone().unwrap_or_default(), trigger.name_any());
    let selected: Vec<_> =
        runs.iter().filter_map(|(run, notes)| Some((run, notes.standings.get(&name)?))).collect();
    let notes = |text: fn(&Standing) -> Option<&String>| -> Vec<_> {
        let note = |&(run, standing): &(&String, &Standing)| {
            Some(RunNote { run: run.clone(), message: text(standing)?.clone() })
        };
        selected.iter().filter_map(note).take(MAX_LISTED).collect()
    };
    let watched: Vec<_> =
        selected.iter().filter(|(_, standing)| standing.unwatched.is_none()).map(|(run, _)| *run).collect();
    let unwatched = selected.len() - watched.len();

    let (reason, message) = match (&refusal, watched.len(), unwatched) {
        (Some(failure), ..) => (failure.reason.into(), format!("It makes no requests. {}", failure.message)),
        (None, 0, 0) => ("Watching", "No running run matches it.".to_owned()),
        (None, watched, 0) => ("Watching", format!("It watches {}.", counted(watched, "run"))),
        (None, watched, unwatched) => (
            "Watching",
            format!(
                "It watches {}, and cannot watch {unwatched}: see status.unwatched.",
                counted(watched, "run")
            ),
        ),
    };
    // A pause passes, and must not fail everybody's deployments.
    let is_refused = refusal.is_some_and(|failure| failure.reason != Reason::Paused);
    let states: &[_] =
        if is_refused { &[("Ready", "False"), ("Stalled", "True")] } else { &[("Ready", "True")] };
    let explanation = Explanation { reason, message: &message, generation: trigger.metadata.generation };
    Status {
        observed_generation: trigger.metadata.generation.unwrap_or_default(),
        watched_count: watched.len().try_into().unwrap_or(i64::MAX),
        watched: watched.into_iter().take(MAX_LISTED).cloned().collect(),
        unwatched_count: unwatched.try_into().unwrap_or(i64::MAX),
        unwatched: notes(|standing| standing.unwatched.as_ref()),
        held_back: notes(|standing| standing.held_back.as_ref()),
        last_fired: firing.cloned().or(old.last_fired.clone()),
        conditions: conditions(states, &explanation, &old.conditions, whole_seconds(now).0),
        message,
    }
}
