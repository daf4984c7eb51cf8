//! Keeps a status of up to 2,048 processes small enough for etcd, whose limit for a whole object is 1.5 MB.

use std::collections::HashSet;

use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_protocol::limits::{MAX_LISTED_PROCESSES, MAX_MESSAGE};
use gputrace_protocol::{Reason, TraceEntry, clip};

use super::fold::set_path;
use super::warnings::warn;

/// The largest status. The rest of etcd's limit is for the spec, and for the API server's record of who owns each node's entry.
const MAX_BYTES: usize = 1_050_000;
const MESSAGES_PER_REASON: usize = 4;

/// The part of a status that the operator writes, cut to fit. It has `nodes` only if it is batched.
pub fn operators_part(status: &Status) -> Status {
    let mut part = status.clone();
    if !part.batched {
        part.nodes.clear();
    }
    compact(&mut part);
    part
}

/// Says each message once, and then drops details until the status fits.
fn compact(status: &mut Status) {
    let mut said = HashSet::<(Reason, String)>::new();
    let mut once = |reason: Reason, message: &mut String| {
        let others = said.iter().filter(|(known, _)| *known == reason).count();
        *message = clip(message, MAX_MESSAGE);
        if message.is_empty() || others >= MESSAGES_PER_REASON || !said.insert((reason, message.clone())) {
            message.clear();
        }
    };
    status.missing.truncate(MAX_LISTED_PROCESSES);
    status.missing.iter_mut().for_each(|missing| once(missing.reason, &mut missing.message));
    if !status.batched {
        return;
    }
    for warning in
        status.nodes.iter_mut().flat_map(|entry| std::mem::take(&mut entry.warnings)).collect::<Vec<_>>()
    {
        warn(status, &warning);
    }
    for trace in traces(status) {
        once(trace.reason.unwrap_or(Reason::InternalError), &mut trace.message);
    }
    for entry in status.nodes.iter_mut().filter(|entry| !entry.upload_error.is_empty()).skip(1) {
        entry.upload_error.clear();
    }

    // Least useful first.
    let cuts: [fn(&mut Status); 5] = [
        |status| {
            for entry in &mut status.nodes {
                (entry.first_start, entry.last_start, entry.first_end) = (None, None, None);
            }
            traces(status).for_each(|trace| trace.trace_id.clear());
        },
        shorten_paths,
        |status| traces(status).for_each(|trace| trace.container.clear()),
        |status| status.missing.truncate(100),
        // A file's name begins with its pod's.
        |status| traces(status).filter(|trace| !trace.path.is_empty()).for_each(|trace| trace.pod.clear()),
    ];
    for cut in cuts {
        if serde_json::to_vec(status).is_ok_and(|json| json.len() <= MAX_BYTES) {
            return;
        }
        cut(status);
    }
}

fn traces(status: &mut Status) -> impl Iterator<Item = &mut TraceEntry> {
    status.nodes.iter_mut().flat_map(|entry| &mut entry.traces)
}

fn shorten_paths(status: &mut Status) {
    set_path(status);
    for trace in traces(status) {
        trace.path = trace.file_name().to_owned();
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use gputrace_protocol::storage::StorageState;
    use gputrace_protocol::{NodeEntry, TraceState};

    use super::*;

    /// Every name is as long as a pod's or a node's can be in practice.
    fn largest(ranks_per_node: usize, change: impl Fn(usize, &mut TraceEntry)) -> Status {
        let name = |index: usize| format!("{index:063}");
        let trace = |rank: usize| {
            let (pod, container) = (name(rank), name(0));
            let path = format!(
                "/var/lib/gputrace/{0}/{0}-{1:036}/{pod}_{container}_pid4194304.pt.trace.json.gz",
                name(0),
                0
            );
            let mut trace = TraceEntry {
                pod,
                container,
                pid: 4_194_304,
                rank: Some(2047),
                state: TraceState::Stored,
                trace_id: format!("{:032}", 0),
                path,
                size_bytes: Some(1 << 30),
                sha256: "0".repeat(64),
                storage: StorageState::UploadFailing,
                ..TraceEntry::default()
            };
            change(rank, &mut trace);
            trace
        };
        let entry = |node: usize| {
            let traces = (0..ranks_per_node).map(|local| trace(node * ranks_per_node + local)).collect();
            NodeEntry {
                name: name(node),
                attempt: 1,
                traces,
                upload_error: "e".repeat(400),
                stored_time: Some(k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime(
                    jiff::Timestamp::UNIX_EPOCH,
                )),
                warnings: vec!["w".repeat(200)],
                ..NodeEntry::default()
            }
        };
        let mut status = Status {
            batched: true,
            attempt: 1,
            nodes: (0..MAX_LISTED_PROCESSES / ranks_per_node).map(entry).collect(),
            ..Status::default()
        };
        compact(&mut status);
        status
    }

    fn size(status: &Status) -> usize {
        serde_json::to_vec(status).unwrap().len()
    }

    #[test]
    fn the_largest_success_fits_and_every_path_can_be_put_together() {
        for ranks_per_node in [1, 8] {
            let status = largest(ranks_per_node, |_, _| {});
            assert!(size(&status) <= MAX_BYTES, "{}", size(&status));
            let path = Path::new(&status.trace_path).join(&status.nodes[9].traces[0].path);
            assert!(
                path.starts_with("/var/lib/gputrace") && path.components().count() == 7,
                "{}",
                path.display()
            );
            assert_eq!(status.warnings.len(), 1);
        }
    }

    #[test]
    fn the_largest_failure_fits_and_a_repeated_message_stands_once() {
        for (distinct, kept) in [(1, 1), (MAX_LISTED_PROCESSES, MESSAGES_PER_REASON)] {
            let mut status = largest(1, |rank, trace| {
                (trace.path, trace.sha256, trace.reason) =
                    (String::new(), String::new(), Some(Reason::TraceFolderNotWritable));
                trace.message = format!("{:04}{}", rank % distinct, "x".repeat(5000));
            });
            assert!(size(&status) <= MAX_BYTES, "{}", size(&status));
            assert_eq!(traces(&mut status).filter(|trace| !trace.message.is_empty()).count(), kept);
        }
    }
}
