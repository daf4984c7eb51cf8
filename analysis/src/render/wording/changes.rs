//! The sentences of a comparison.

use super::parts::noun;
use crate::diff::result::{Diff, Lead, Note};
use crate::render::units::{counted, time};
use crate::text::{clipped, printable};

pub(crate) const NOTHING_TO_COMPARE: &str =
    "One side has no trace with any work in it, so there is nothing to compare";

pub(crate) fn verdict(diff: &Diff, lead: Option<&Lead>, notes: &[Note]) -> String {
    if matches!(notes.first(), Some(Note::Hang)) {
        return "The job now looks hung, so its steps say little".into();
    }
    let Some(step) = diff.step else {
        return "Step times cannot be compared without a whole step on both sides: trace with --iterations, \
            or for longer"
            .into();
    };
    let (percent, before, after) = (step.percent.abs(), time(step.before_us), time(step.after_us));
    let change = if !step.is_clear() {
        format!(
            "No clear change: a step takes {before}, then {after}, which is within the noise of {:.0}%",
            step.noise_percent
        )
    } else if step.percent > 0.0 {
        format!("A step takes {percent:.0}% longer: {before}, then {after}")
    } else {
        format!("A step takes {percent:.0}% less time: {before}, then {after}")
    };
    let cause = lead.map(|lead| {
        let rank = lead.rank.as_ref().map(|rank| format!(" on {}", printable(rank))).unwrap_or_default();
        let name = lead
            .name
            .as_ref()
            .map(|name| format!(", most of all in {}", clipped(&printable(name), 80)))
            .unwrap_or_default();
        let (from, to) = (time(lead.change.before_us), time(lead.change.after_us));
        let direction = if lead.change.growth_us() > 0.0 { "rose" } else { "fell" };
        let start = if step.is_clear() { "Time" } else { "But time" };
        format!(". {start} in {}{rank} {direction} from {from} to {to}{name}", noun(lead.change.part))
    });
    let remark = notes.iter().find_map(|note| match note {
        Note::StragglerMoved { from, to } => {
            Some(format!(". The straggler moved from {} to {}", printable(from), printable(to)))
        }
        Note::RanksDiffer { .. } => Some(". The ranks differ".into()),
        _ => None,
    });
    format!("{change}{}{}", cause.unwrap_or_default(), remark.unwrap_or_default())
}

pub(crate) fn note(note: &Note) -> String {
    match note {
        Note::RanksDiffer { before, after, common } => {
            let basis = match common {
                0 => "They have no rank in common, so their means are compared".into(),
                _ => format!("The figures are those of the {} on both sides", counted(common, "rank")),
            };
            format!(
                "The ranks differ: {} before, and {after} after. {basis}, and no finding but a new hang is reported.",
                counted(before, "trace")
            )
        }
        Note::StragglerMoved { from, to } => {
            format!("The straggler moved from {} to {}.", printable(from), printable(to))
        }
        Note::Hang => "Run analyze on the second side to see where its ranks stand.".into(),
        Note::FewSteps => {
            "With fewer than three steps on a side, the noise is only a guess. Trace more steps.".into()
        }
        Note::Caveat { is_after, title } => {
            format!("{}: {}.", if *is_after { "After" } else { "Before" }, printable(title))
        }
    }
}
