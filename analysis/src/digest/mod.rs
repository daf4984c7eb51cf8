//! What is kept of a trace: small enough to store beside it, and to hold thousands of.
//!
//! Programs a release apart exchange these, so every field has a default. A section's key ends in its
//! version: one whose meaning changes gets a new key, and a reader skips the keys that it does not know.
//! Times are microseconds.

pub(crate) mod account;
pub(crate) mod collectives;
pub(crate) mod compute;
pub(crate) mod exposure;
pub(crate) mod minor;
pub(crate) mod outline;
pub(crate) mod record;
pub(crate) mod summary;
pub(crate) mod upgrade;

use serde::{Deserialize, Serialize};

use account::Account;
use collectives::{Group, GroupOutline, Traffic};
use compute::Compute;
use exposure::Exposure;
use minor::MinorNames;
use record::Record;
use summary::{Activity, Signals, Summary};

/// A trace's summary, and what comparing it with other ranks takes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Digest {
    pub rank: Option<i32>,
    pub world_size: Option<u32>,
    pub host: Option<String>,
    pub summary: Summary,
    pub signals: Signals,
    /// Where the time went that was not spent waiting in a collective, longest first.
    pub activities: Vec<Activity>,
    pub groups: Vec<Group>,
    /// One for each GPU, the busiest first; without GPU events, one for the CPU.
    #[serde(rename = "accounts.v1")]
    pub accounts: Vec<Account>,
    #[serde(rename = "compute.v1")]
    pub compute: Compute,
    #[serde(rename = "exposure.v1")]
    pub exposure: Exposure,
    /// One for each of `groups`.
    #[serde(rename = "traffic.v1")]
    pub traffic: Vec<Traffic>,
    #[serde(rename = "record.v1")]
    pub record: Record,
    #[serde(rename = "minorNames.v1")]
    pub minor_names: MinorNames,
    /// Present only in an outline, which no file holds. It has every group in which the rank made collectives.
    #[serde(rename = "outline.v1", skip_serializing_if = "Option::is_none")]
    pub outline: Option<Vec<GroupOutline>>,
}
