//! The name and lifetime of a request that the plugin makes.

use gputrace_api::Subject;

/// How long a finished request stays: as long as traces are kept by default.
pub const TTL_SECONDS: u32 = 168 * 3600;

/// Makes a request's name from its target's, with a random ending.
pub fn new_name(subject: Subject<'_>) -> String {
    let stem = match subject {
        Subject::Pod(name) | Subject::Node(name) => name,
        Subject::Workload(workload) => &workload.name,
        Subject::Selector(_) | Subject::Accelerator(_) => "trace",
    };
    let ending = uuid::Uuid::new_v4().simple().to_string();
    format!("{}-{}", stem[..stem.floor_char_boundary(32)].trim_end_matches(['-', '.']), &ending[..5])
}
