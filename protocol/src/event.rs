//! What an agent tells the operator without being asked.

use serde::{Deserialize, Serialize};

use crate::node_entry::NodeEntry;
use crate::pace::Pace;
use crate::reference::RequestRef;
use crate::roster::Roster;

/// One line of an agent's event stream.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
#[expect(clippy::large_enum_variant, reason = "the large one is the common one")]
pub enum Event {
    /// The entry of a batched order. A stream begins with all that the agent has.
    Entry { request: RequestRef, entry: NodeEntry },
    /// The agent no longer keeps this request's entry.
    Forgotten { uid: String },
    /// A process began to poll, or is free again.
    Processes,
    /// A stream begins with it, and has it again at each change.
    Roster(Roster),
    /// It comes once a second while the node has workers.
    Paces { pods: Vec<Pace> },
    /// An event that only a later release knows.
    #[serde(other)]
    Unknown,
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::survey::Survey;

    #[test]
    fn fields_and_events_of_a_later_release_are_ignored() {
        assert_eq!(serde_json::from_str::<Event>(r#"{"type": "gpu", "index": 1}"#).unwrap(), Event::Unknown);
        let survey = r#"{"asked": "2026-01-01T00:00:00Z", "now": "2026-01-01T00:00:00Z", "candidates": [], "problems": [], "gpus": 8}"#;
        assert_eq!(serde_json::from_str::<Survey>(survey).unwrap().candidates, []);
    }
}
