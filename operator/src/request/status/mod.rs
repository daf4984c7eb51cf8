//! Pure functions on a request's status. They are the same whether the agents or the operator write
//! the nodes' entries.

mod compaction;
mod conditions;
mod entries;
mod fold;
mod paging;
mod setbacks;
mod warnings;

pub use self::compaction::operators_part;
pub use self::conditions::set_conditions;
pub use self::entries::{Progress, has_stored_traces, merge, nodes_of_attempt, progress, stored_traces};
pub use self::fold::{
    count_processes, finish, mentions_recording, note_stopped_recording, set_path, some_of,
};
pub use self::paging::{fit, is_worth_writing, page_if_large, pages, put_lists, recount, take_lists};
pub use self::setbacks::{Setbacks, setbacks};
pub use self::warnings::warn;
