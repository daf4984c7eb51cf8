//! The cases of `tests/workloads/stuck.py`, and whether a verdict on one is right.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::command::repository;

/// A case, and each rank that is to blame with some text of its line. An empty text stands for any line,
/// and `|` separates lines that are all right.
pub type Case = (&'static str, &'static [(i64, &'static str)]);

pub const HANGS: [Case; 14] = [
    ("subprocess", &[(1, "mark: subprocess")]),
    ("pool", &[(0, "mark: pool")]),
    ("prefetch", &[(3, "mark: prefetch")]),
    ("mesh", &[(3, "mark: read")]),
    ("mesh-order", &[(1, "mark: mesh")]),
    ("long-sleep", &[(0, "mark: sleep")]),
    ("polling", &[(2, "mark: poll")]),
    ("two-reasons", &[(0, "mark: read"), (3, "mark: service")]),
    ("start", &[(2, "mark: read")]),
    ("threaded", &[(1, "mark: read")]),
    ("file-lock", &[(2, "mark: flock")]),
    ("other-call", &[(1, "mark: barrier")]),
    ("backward-hook", &[(2, "mark: read")]),
    ("ahead", &[(2, "mark: read")]),
];

/// The cases in which the job takes no step, and is not hung.
pub const PAUSES: [&str; 5] = ["evaluation", "rank-0-evaluation", "tokenizing", "checkpoint", "server"];

pub fn script() -> PathBuf {
    repository().join("tests/workloads/stuck.py")
}

/// Whether a location, as `stuck.py:44 in read_dead_mount`, is a line of the script that has this text.
pub fn is_at(location: &Value, script: &Path, text: &str) -> bool {
    let (name, source) = (script.file_name().unwrap().display(), std::fs::read_to_string(script).unwrap());
    let mut lines =
        source.lines().zip(1..).filter(|(line, _)| text.split('|').any(|part| line.contains(part)));
    text.is_empty()
        || lines.any(|(_, number)| {
            location.as_str().is_some_and(|found| found.starts_with(&format!("{name}:{number} in ")))
        })
}

/// Whether a list of culprits or stragglers has exactly these ranks, at these lines.
pub fn names_exactly(named: &Value, script: &Path, expected: &[(i64, &str)]) -> bool {
    let named = named.as_array().map_or(&[][..], Vec::as_slice);
    let is_right = |(one, &(rank, text)): (&Value, &(i64, &str))| {
        one["rank"] == rank && is_at(&one["location"], script, text)
    };
    named.len() == expected.len() && named.iter().zip(expected).all(is_right)
}
