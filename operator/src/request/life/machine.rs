//! The table of transitions.

use std::time::Duration;

use jiff::Timestamp;

use super::effect::{Effect, Observation};
use super::moment::{Facts, Moment, Transition};
use super::stage::{Stage, State};
use super::{capturing, ending, ordering, planning, preparing};

/// Gives a request's next stage, and what must be done to get there.
pub fn next(
    facts: Facts<'_>,
    State { stage, status }: State,
    observed: Observation,
    now: Timestamp,
) -> Transition {
    use Observation::{
        Answered, Chosen, Done, ListsUnreadable, Located, Place, Reported, Resolved, Summarized, Surveyed,
        Turn, Woken,
    };

    let moment = Moment { facts, status, now };
    match (stage, observed) {
        (_, ListsUnreadable(cause)) => ending::without_lists(moment, &cause),
        (Stage::Waiting, Woken) => match moment.cause_to_stop() {
            Some(cause) => ending::withdraw(moment, cause),
            None => preparing::begin(moment),
        },
        (Stage::Queueing, Place(place)) => preparing::after_place(moment, place),
        (Stage::Resolving, Resolved(resolved)) => preparing::after_resolving(moment, resolved),
        (Stage::Surveying { resolved, began }, Surveyed(replies)) => {
            preparing::after_survey(moment, &resolved, replies, began)
        }
        (Stage::Claiming(findings), Turn(turn)) => planning::after_claim(moment, findings, turn),
        (Stage::Committing { findings, extent }, Done) => ordering::send(moment, &findings, extent),
        (Stage::Ordering { outages, nearly_done_since }, Answered(replies)) => {
            capturing::after_answers(moment, replies, outages, nearly_done_since)
        }

        (stage @ (Stage::Capturing { .. } | Stage::Withdrawn { .. }), Woken) => {
            capturing::listen(moment, stage)
        }
        (Stage::Capturing { unanswered, nearly_done_since, .. }, Reported(reports)) => {
            capturing::after_reports(moment, unanswered, nearly_done_since, reports)
        }
        (Stage::Withdrawing(cause), Reported(answers)) => ending::after_withdrawal(moment, cause, answers),
        (Stage::Withdrawn { cause, unlisted, until }, Reported(reports)) => {
            ending::await_entries(moment, cause, unlisted, until, &reports.outages)
        }

        (Stage::Summarizing, Summarized(summarized)) => ending::after_summary(moment, summarized),
        (Stage::Choosing, Chosen(replies)) => ending::after_choice(moment, replies),
        (Stage::Finished, Woken) => ending::listen_for_late_entries(moment),
        (Stage::Finished, Reported(reports)) => ending::after_late_entries(moment, reports.entries),
        (Stage::Finished, Located(storage)) => ending::after_locating(moment, storage),

        // No effect gives such an observation. The next step would start again from the status.
        _ => moment.go_to(Stage::Waiting, vec![Effect::Sleep(Some(Duration::from_secs(1)))]),
    }
}
