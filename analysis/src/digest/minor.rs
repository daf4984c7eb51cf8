//! The kernels and operators just below a trace's top lists.
//!
//! A name that is at the top on one rank is often minor on another, and a mean over the ranks needs both.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MinorNames {
    pub kernels: Vec<MinorName>,
    pub operators: Vec<MinorName>,
}

/// The CRC-32 of a name, its count, and its whole microseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MinorName(pub u32, pub u64, pub u64);
