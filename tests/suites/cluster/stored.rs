//! Where a request's traces are, for the tests of storage.

use gputrace_api::storage::StorageState;
use gputrace_tests::cluster::{nodes, on_node};
use gputrace_tests::{Sandbox, Status};

#[track_caller]
pub fn until_storage(team: &Sandbox, name: &str, state: StorageState) -> Status {
    team.status_when(name, &state.to_string(), |status| {
        status.storage.as_ref().is_some_and(|s| s.state == state)
    })
}

/// The paths of the namespace's files on the second node, one on each line.
pub fn on_disk(team: &Sandbox) -> String {
    on_node(&nodes()[1], &format!("find /proc/1/root/var/lib/gputrace/{} -type f; true", team.name)).run()
}
