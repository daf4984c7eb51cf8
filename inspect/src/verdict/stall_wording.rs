//! Words for a job that does not move: for how long, and what is left to the user's judgement.

use gputrace_analysis::FindingKind;

use super::absence::Absence;
use super::blame::Blame;
use super::blame_wording::{Account, account};
use super::motion::{PATIENCE_WITHOUT_RHYTHM, Stall};
use super::rank::Rank;
use super::words::{Statement, concerning, duration, finding};
use crate::digest::activity::Activity;
use crate::digest::effort::Effort;
use crate::report::{Hang, Motion};

const MAX_CULPRITS: usize = 32;

pub fn word(stall: &Stall<'_>, ranks: &[Rank<'_>], absence: &Absence<'_>) -> (Statement, Option<Hang>) {
    let time = duration(stall.seconds);
    let opening = match (stall.motion, stall.is_measured) {
        (Motion::Idle, _) => "The job is idle: it waits for requests".to_owned(),
        (Motion::Unclear, _) => format!("No step was seen for {time}, which need not be a hang"),
        (Motion::Hung, true) => format!("The job has not moved for {time}"),
        (Motion::Hung, false) => format!("The job has not moved in the {time} that it was watched"),
        (_, true) => format!("The job has taken no step for {time}"),
        (_, false) => format!("The job took no step in the {time} that it was watched"),
    };
    let Account { accusation, clause, mut details, mut culprits, next_step } = account(stall, ranks, absence);
    let (headline, verdict) = match stall.motion {
        Motion::Hung | Motion::Paused => {
            (format!("{opening}. {accusation}."), format!("{opening}. {accusation}{clause}."))
        }
        _ => (format!("{opening}."), format!("{opening}. {}", details.first().map_or("", String::as_str))),
    };
    let judgement = judgement(stall);
    details.extend(judgement.clone());
    let look_longer = format!("Run it again in a while, or with --duration {PATIENCE_WITHOUT_RHYTHM}s.");
    let (evidence, location) =
        (details.join(" "), culprits.first().map(|culprit| culprit.location.clone()).unwrap_or_default());
    let found = match stall.motion {
        Motion::Hung => Some(finding(FindingKind::Hang, "The job does not move", evidence, next_step)),
        Motion::Paused => Some(finding(FindingKind::Paused, "The job takes no step", evidence, &look_longer)),
        Motion::Unclear => {
            Some(finding(FindingKind::NoWholeStep, "No step was seen", evidence, &look_longer))
        }
        Motion::Idle | Motion::Moving => None,
    };
    let findings = Vec::from_iter(found.map(|found| concerning(found, &stall.blame.ranks(), &location)));
    let culprit_count = culprits.len();
    culprits.truncate(MAX_CULPRITS);
    let hang =
        (stall.motion == Motion::Hung).then_some(Hang { seconds: stall.seconds, culprits, culprit_count });
    (Statement { verdict, headline, details, findings }, hang)
}

/// Says what the evidence leaves to the user.
fn judgement(stall: &Stall<'_>) -> Option<String> {
    if matches!(stall.blame, Blame::Absent(_)) && !stall.is_measured {
        return Some("A pod that is still starting looks the same.".to_owned());
    }
    let Blame::Ranks(culprits) = &stall.blame else { return None };
    let activity = culprits.first()?.usual().activity;
    let sentence = match stall.motion {
        Motion::Paused if stall.effort > Effort::Absent => {
            "It may be at a long task. Only you know how long that should take."
        }
        Motion::Paused => "That need not be a hang.",
        Motion::Hung if activity == Activity::Checkpoint => {
            "A slow checkpoint looks the same. Only you know how long one should take."
        }
        Motion::Hung
            if stall.effort > Effort::Absent || matches!(activity, Activity::Python | Activity::PyTorch) =>
        {
            "That may be a loop with no end, or long work. Only you know how long it should take."
        }
        _ => return None,
    };
    Some(sentence.to_owned())
}
