//! The parts of an account, and places in a program, in words.

use itertools::Itertools;

use crate::digest::account::{Part, Place};
use crate::digest::compute::{Class, Phase};
use crate::text::printable;

/// For a legend or a table.
pub(crate) fn label(part: Part) -> &'static str {
    match part {
        Part::Compute => "Compute",
        Part::Copies => "Copies",
        Part::Transfer => "Transfer",
        Part::Waiting => "Waiting for ranks",
        Part::Communication => "Transfer or waiting",
        Part::DataLoader => "Data loader",
        Part::HostCode => "Own code",
        Part::Sync => "Host syncs",
        Part::Allocator => "Allocator",
        Part::GarbageCollection => "Garbage collection",
        Part::Launching => "Launching",
        Part::OtherGpus => "Other GPUs' turn",
        Part::Profiler => "Profiler",
        Part::WarmUp => "Warm-up",
        Part::Unrecorded => "Records missing",
        Part::Unexplained => "Unexplained",
    }
}

/// Follows "in", as in "5 ms in the data loader".
pub(super) fn noun(part: Part) -> &'static str {
    match part {
        Part::Compute => "compute",
        Part::Copies => "copies",
        Part::Transfer => "transfers between ranks",
        Part::Waiting => "waiting for other ranks",
        Part::Communication => "communication",
        Part::DataLoader => "the data loader",
        Part::HostCode => "the program's own code",
        Part::Sync => "host syncs",
        Part::Allocator => "the GPU's memory allocator",
        Part::GarbageCollection => "garbage collection",
        Part::Launching => "launching kernels",
        Part::OtherGpus => "work on other GPUs",
        Part::Profiler => "the profiler",
        Part::WarmUp => "warm-up",
        Part::Unrecorded => "work whose records are missing",
        Part::Unexplained => "time that the trace does not explain",
    }
}

pub(crate) fn phase_label(phase: Phase) -> &'static str {
    match phase {
        Phase::Forward => "forward",
        Phase::Backward => "backward",
        Phase::Optimizer => "optimizer",
        Phase::Graph => "in CUDA graphs",
        Phase::Unknown => "launch not recorded",
    }
}

pub(crate) fn class_label(class: Class) -> &'static str {
    match class {
        Class::MatrixProduct => "matrix products",
        Class::Attention => "attention",
        Class::Convolution => "convolutions",
        Class::ElementWise => "element-wise",
        Class::Copy => "copies",
        Class::Other => "other",
    }
}

/// As `train.py:88 in log_metrics > save > write`.
pub(crate) fn path(place: &Place) -> String {
    printable(&place.location.iter().chain(&place.calls).join(" > "))
}

/// As `the program's own code (tokenize)`.
pub(super) fn part_at(part: Part, place: Option<&Place>) -> String {
    // A loader's insides are PyTorch's, unless a frame is the user's.
    match place.filter(|place| part != Part::DataLoader || place.location.is_some()) {
        Some(place) => format!("{} ({})", noun(part), path(place)),
        None => noun(part).into(),
    }
}
