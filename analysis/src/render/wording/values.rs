//! What is said of values in a trace that could not be used.

use itertools::Itertools;

use crate::render::units::counted;
use crate::text::{clipped, printable};

const MAX_NOTES: usize = 8;
/// A digest may come from anywhere, so its text is bounded again.
const MAX_LIST_BYTES: usize = 600;

/// Takes each file with its unusable members, and gives one note for the files that have the same.
pub(crate) fn notes<'a>(files: impl Iterator<Item = (&'a str, &'a [String])>) -> Vec<String> {
    let by_members = files.filter(|(_, members)| !members.is_empty()).map(|(file, members)| (members, file));
    let note = |(members, files): (&[String], Vec<&str>)| {
        let others = if files.len() > 1 {
            format!(" and {}", counted(files.len() - 1, "other file"))
        } else {
            String::new()
        };
        printable(&format!(
            "In {}{others}, these values were ignored, since their fields need whole numbers or times: {}. Correct them, or trace again.",
            files[0],
            clipped(&members.join(", "), MAX_LIST_BYTES),
        ))
    };
    by_members.into_group_map().into_iter().sorted().take(MAX_NOTES).map(note).collect()
}
