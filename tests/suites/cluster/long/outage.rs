//! An outage of the API server that outlasts the operator's lease.

use std::time::Duration;

use crate::servers::trace_through_an_outage;

#[test]
fn the_api_server_is_away_for_30_seconds_and_an_agent_dies_with_its_entry_unwritten() {
    trace_through_an_outage(|| std::thread::sleep(Duration::from_secs(30)));
}
