//! A status that is too large for etcd. Its lists go into the pages of a manifest, and it keeps their counts.
//!
//! During a step the lists are in the status all the same, so every other function works alike at any size.

use gputrace_api::GpuTraceRequestStatus as Status;
use gputrace_api::manifest::{Manifest, Page};
use gputrace_protocol::limits::MAX_LISTED_PROCESSES;
use gputrace_protocol::{NodeEntry, clip};

use super::entries::{nodes_of_attempt, stored_traces, traces};
use super::fold::failure_groups;

/// A page takes nodes until it has this many processes.
const PAGE_SIZE: usize = 1024;
/// The rest of 100 kB is for the names of the pages, the spec and the metadata.
const MAX_BYTES: usize = 80_000;
const SHORT_TEXT: usize = 160;

/// Gives the status a manifest if these processes, or what is missing, are too many to list. It keeps it for good.
pub fn page_if_large(status: &mut Status, processes: usize) {
    if processes.max(status.missing.len()) > MAX_LISTED_PROCESSES {
        status.batched = true;
        status.manifest.get_or_insert_default();
    }
    if let Some(manifest) = &mut status.manifest {
        manifest.processes = count(processes);
    }
}

fn count(length: usize) -> i64 {
    length.try_into().unwrap_or(i64::MAX)
}

/// Brings the manifest's counts up to date with the lists.
pub fn recount(status: &mut Status) {
    let Some(manifest) = status.manifest.clone() else { return };
    let (listed, stored) = (traces(status).count(), stored_traces(status).count());
    status.manifest = Some(Manifest {
        nodes: count(nodes_of_attempt(status).len()),
        // An agent leaves a helper that recorded nothing out of its entry.
        processes: if status.target_nodes.is_empty() { count(listed) } else { manifest.processes },
        stored: count(stored),
        discarded: count(traces(status).filter(|(_, trace)| trace.discarded).count()),
        failed: count(traces(status).filter(|(_, trace)| trace.reason.is_some()).count()),
        missing: count(status.missing.len()),
        uploading: count(traces(status).filter(|(_, trace)| trace.storage.awaits_upload()).count()),
        failures: failure_groups(status),
        ..manifest
    });
}

pub fn take_lists(status: &mut Status) -> Page {
    let Status { nodes, target_nodes, missing, .. } = status;
    Page {
        nodes: std::mem::take(nodes),
        target_nodes: std::mem::take(target_nodes),
        missing: std::mem::take(missing),
    }
}

pub fn put_lists(status: &mut Status, lists: Page) {
    Page { nodes: status.nodes, target_nodes: status.target_nodes, missing: status.missing } = lists;
}

/// Cuts the lists into pages, lowest ranks first. There is at least one.
pub fn pages(lists: &Page) -> impl Iterator<Item = Page> {
    let mut entries: Vec<_> = lists.nodes.iter().collect();
    entries.sort_by_cached_key(|entry| entry.traces.iter().filter_map(|trace| trace.rank).min());
    let mut parts = Vec::<(usize, Vec<&NodeEntry>)>::new();
    for entry in entries {
        if parts.last().is_none_or(|(processes, _)| *processes >= PAGE_SIZE) {
            parts.push(Default::default());
        }
        if let Some((processes, part)) = parts.last_mut() {
            *processes += entry.traces.len().max(1);
            part.push(entry);
        }
    }
    let of_nodes = parts
        .into_iter()
        .map(|(_, part)| Page { nodes: part.into_iter().cloned().collect(), ..Page::default() });
    // Equal messages take next to no room in gzip.
    let rest =
        Page { nodes: Vec::new(), target_nodes: lists.target_nodes.clone(), missing: lists.missing.clone() };
    let has_rest = rest != Page::default() || lists.nodes.is_empty();
    of_nodes.chain(has_rest.then_some(rest))
}

/// Whether a status without its lists is worth a write after `written`. Counts that move all the time are written
/// only at each quarter of their way.
pub fn is_worth_writing(status: &Status, written: &Status) -> bool {
    let outline = |status: &Status| {
        let mut status = status.clone();
        let is_finished = status.phase.is_finished();
        if let Some(manifest) = &mut status.manifest {
            let all = manifest.processes.max(1);
            manifest.uploading = if is_finished { (manifest.uploading * 4 + all - 1) / all } else { 0 };
            if !is_finished {
                let quarters = ((manifest.stored + manifest.failed) * 4 / all).min(3);
                *manifest =
                    Manifest { stored: quarters, pages: manifest.pages.clone(), ..Manifest::default() };
            }
        }
        status.storage.iter_mut().for_each(|storage| storage.message.clear());
        status
    };
    outline(status) != outline(written)
}

/// Shortens the texts of a status without its lists until it fits. The manifest's files have them whole.
pub fn fit(status: &mut Status) {
    let cuts: [fn(&mut Status); 3] = [
        |status| {
            for group in status.manifest.iter_mut().flat_map(|manifest| &mut manifest.failures).skip(4) {
                (group.concerns, group.message) = (String::new(), clip(&group.message, SHORT_TEXT));
            }
        },
        |status| {
            let Some(summary) = &mut status.summary else { return };
            summary.findings.truncate(4);
            summary.stragglers.truncate(4);
            summary.hang.iter_mut().for_each(|hang| hang.culprits.truncate(4));
        },
        |status| {
            status.highlights.truncate(16);
            status.warnings.iter_mut().skip(2).for_each(|warning| *warning = clip(warning, SHORT_TEXT));
            let failures = status.manifest.iter_mut().flat_map(|manifest| &mut manifest.failures);
            failures.skip(4).for_each(|group| group.message.clear());
        },
    ];
    for cut in cuts {
        if serde_json::to_vec(status).is_ok_and(|json| json.len() <= MAX_BYTES) {
            return;
        }
        cut(status);
    }
}

#[cfg(test)]
mod tests {
    use gputrace_api::Phase;
    use gputrace_api::manifest::Highlight;
    use gputrace_api::summary::{Culprit, Finding, Hang, Summary};
    use gputrace_protocol::limits::MAX_PROCESSES;
    use gputrace_protocol::{Missing, Reason, TraceEntry, TraceState};
    use strum::IntoEnumIterator;

    use super::*;

    /// Its nodes' names are in the reverse order of their ranks.
    fn large(stored: i32) -> Status {
        let trace = |rank| TraceEntry {
            rank: Some(rank),
            state: if rank < stored { TraceState::Stored } else { TraceState::Recording },
            ..TraceEntry::default()
        };
        let entry = |node: i32| NodeEntry {
            name: format!("node-{:04}", 2047 - node),
            attempt: 1,
            traces: (node * 8..node * 8 + 8).map(trace).collect(),
            ..NodeEntry::default()
        };
        let mut status =
            Status { attempt: 1, nodes: (0..2048).rev().map(entry).collect(), ..Status::default() };
        page_if_large(&mut status, 16_384);
        recount(&mut status);
        status
    }

    #[test]
    fn only_more_than_2048_processes_get_a_manifest() {
        for (processes, is_paged) in [(2048, false), (2049, true)] {
            let mut status = Status::default();
            page_if_large(&mut status, processes);
            assert_eq!((status.manifest.is_some(), status.batched), (is_paged, is_paged));
        }
    }

    #[test]
    fn the_pages_hold_every_entry_once_with_the_lowest_ranks_first() {
        let mut lists = take_lists(&mut large(0));
        lists.missing = vec![Missing::new("pod", "", Reason::PodNotRunning.because("It is pending")); 5000];
        let all: Vec<_> = pages(&lists).collect();
        let ranks =
            all.iter().flat_map(|page| &page.nodes).flat_map(|entry| &entry.traces).map(|trace| trace.rank);
        assert!(ranks.eq((0..16_384).map(Some)));
        assert_eq!((all.len(), &all[16].missing), (17, &lists.missing));
    }

    #[test]
    fn counts_are_written_at_each_quarter_and_exactly_once_the_request_has_finished() {
        let small = |stored, phase| Status { nodes: Vec::new(), phase, ..large(stored) };
        let is_due = |before, after, phase| is_worth_writing(&small(after, phase), &small(before, phase));
        assert!(!is_due(0, 4095, Phase::Tracing) && is_due(4095, 4096, Phase::Tracing));
        assert!(is_due(16_376, 16_384, Phase::PartiallySucceeded));
    }

    #[test]
    fn the_wordiest_status_stays_under_100_kb() {
        // JSON writes each quotation mark as two bytes.
        let (text, name) = (|length| "\"".repeat(length), "n".repeat(253));
        let mut status = large(0);
        let missing = |reason| Missing { pod: name.clone(), node: name.clone(), reason, message: text(1000) };
        status.missing = Reason::iter().cycle().take(MAX_PROCESSES).map(missing).collect();
        recount(&mut status);
        let groups = &status.manifest.as_ref().unwrap().failures;
        assert_eq!(groups.iter().map(|group| group.count).sum::<i64>(), count(MAX_PROCESSES));
        take_lists(&mut status);
        let [title, concerns, evidence, next_step, location] = [500; 5].map(text);
        let finding = Finding { kind: "Hang".into(), title, concerns, evidence, next_step, location };
        let (pod, node) = (name.clone(), name.clone());
        let culprit = Culprit { rank: Some(1), pod, node, location: text(500), cause: text(500) };
        let hang = Some(Hang { seconds: 1, culprits: vec![culprit; 32] });
        status.summary =
            Some(Summary { verdict: text(500), hang, findings: vec![finding; 12], ..Summary::default() });
        (status.message, status.warnings) = (text(2400), vec![text(1000); 16]);
        status.highlights =
            vec![Highlight { pod: name.clone(), node: name.clone(), file: name, ..Highlight::default() }; 32];
        crate::request::status::conditions::set_conditions(&mut status, jiff::Timestamp::UNIX_EPOCH);
        fit(&mut status);
        let bytes = serde_json::to_vec(&status).unwrap().len();
        assert!(bytes < 90_000, "{bytes}");
    }
}
