//! What an agent can do, as its `GpuNode` lists it.

use std::borrow::Cow;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Something that not every release of the agent can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, strum::Display)]
pub enum Capability {
    /// It takes orders for libkineto's traces.
    Trace,
    /// It lists its open orders and its stored folders, so that the operator can catch up on
    /// requests that were deleted while it was away.
    Listing,
    /// It takes surveys and orders for inspections.
    Inspection,
    /// It streams the pace of its pods, keeps their history, and lists one namespace's stored requests.
    Watching,
    /// It reduces its ranks to outlines, keeps only chosen traces, and holds a large request's manifest.
    Reducing,
    /// A capability that only a later release knows.
    #[serde(other)]
    Unknown,
}

impl Capability {
    /// What an agent of this release can do.
    pub const CURRENT: [Self; 5] =
        [Self::Trace, Self::Listing, Self::Inspection, Self::Watching, Self::Reducing];
}

// A plain string, so that this release's CRD accepts a later agent's capabilities.
impl JsonSchema for Capability {
    fn schema_name() -> Cow<'static, str> {
        "Capability".into()
    }

    fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
        String::json_schema(generator)
    }
}
