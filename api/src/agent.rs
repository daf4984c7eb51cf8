//! The paths and names under which release 1 exported the messages of [`gputrace_protocol`].

pub use gputrace_protocol::calls::MAX_BODY;
pub use gputrace_protocol::storage::Fetch;
pub use gputrace_protocol::{
    Assignment, Candidate, Event, Member, Order, PodRef, Problem, ProcessListRequest as Inquiry, ProcessRef,
    Purpose, RequestRef, Roster, RosterPod, StepMeasurement as Pacing, Survey, SurveyRequest as Question,
    Window, Withdrawal, WithdrawalCause as Cause, since,
};
