//! From a plan to its orders: the attempt and its window.

use std::collections::BTreeMap;
use std::time::Duration;

use gputrace_api::trigger::TRIGGER_LABEL;
use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status, Mode, Phase};
use gputrace_protocol::limits::MAX_ATTEMPTS;
use gputrace_protocol::plan::Extent;
use gputrace_protocol::storage::Description;
use gputrace_protocol::{CaptureKind, Failure, Order, Purpose, Window};
use kube::ResourceExt;

use super::effect::Effect;
use super::moment::{Moment, Transition};
use super::stage::Stage;
use super::{inspecting, length};
use crate::policy::OnDelete;
use crate::request::plan::{Findings, Pick};
use crate::request::status::{count_processes, page_if_large, some_of, warn};

/// Past this many nodes, their agents' own writes of the status would overload the API server.
pub const MAX_DIRECT_NODES: usize = 8;

/// Ends the step with no attempt under way, and says in the status what the request waits for.
pub fn wait(mut moment: Moment<'_>, awaited: Failure, effects: Vec<Effect>, pause: Duration) -> Transition {
    (moment.status.reason, moment.status.message) = (Some(awaited.reason), awaited.message);
    moment.rest_in(Stage::Waiting, effects, pause)
}

/// Writes the attempt and its nodes into the status. After a crash, the next leader therefore knows
/// every node that may have an order.
pub fn commit(mut moment: Moment<'_>, findings: Findings, extent: Extent) -> Transition {
    let is_trace = moment.spec().mode.is_trace();
    let verb = if is_trace { "Tracing" } else { "Inspecting" };
    (moment.status.length, moment.status.length_reason) = length::describe(&moment, &findings, extent);
    let keeps_all = moment.spec().keep_traces.is_all();
    let status = &mut moment.status;
    (status.phase, status.reason) = (Phase::Tracing, None);
    status.attempt += 1;
    status.target_nodes = findings.nodes();
    // Which traces were deleted must be in the same write that ends the request.
    status.batched |= status.target_nodes.len() > MAX_DIRECT_NODES || !keeps_all;
    status.missing = findings.obstacles.iter().map(|obstacle| obstacle.missing.clone()).collect();

    page_if_large(status, findings.picks.len());
    let nodes = match status.target_nodes.len() {
        1 => "1 node".to_owned(),
        nodes => format!("{nodes} nodes"),
    };
    let retry = if status.attempt > 1 {
        format!(", attempt {} of {MAX_ATTEMPTS}", status.attempt)
    } else {
        String::new()
    };
    status.message = format!("{verb} {} on {nodes}{retry}.", count_processes(findings.picks.len()));
    if let Some(warning) = findings.clocks.warning().filter(|_| is_trace) {
        warn(status, &warning);
    }
    if !findings.helpers.is_empty() {
        let pods = some_of(&findings.helpers.iter().map(|pod| format!("pod/{pod}")).collect::<Vec<_>>());
        warn(
            status,
            &format!(
                "Left out, since they serve the job and run no rank: {pods}. To trace one, name it in target.pod."
            ),
        );
    }
    moment.go_to(Stage::Committing { findings, extent }, vec![Effect::WriteStatus])
}

/// Sends the committed attempt. Its start is chosen only now, however long the write took.
pub fn send(moment: Moment<'_>, findings: &Findings, extent: Extent) -> Transition {
    let picks: Vec<_> = findings.picks.iter().collect();
    let orders = match moment.spec().mode {
        Mode::Trace => orders(&moment, findings, &picks, extent, moment.status.attempt),
        Mode::Inspect => inspecting::orders(&moment, findings, &empty_order(&moment)),
    };
    moment.go_to(
        Stage::Ordering { outages: BTreeMap::new(), nearly_done_since: None },
        vec![Effect::Order(orders)],
    )
}

/// The latest attempt's order, with no process in it. It settles whether a node has the real one.
///
/// An agent takes one order for each attempt. If it has the real one, it answers with that entry.
/// If not, it answers with an empty entry, and the real one can no longer start anything.
pub fn empty_order(moment: &Moment<'_>) -> Order {
    let spec = moment.spec();
    Order {
        request: moment.reference(),
        namespace_uid: moment.facts.namespace_uid.map(Into::into),
        erase_with_request: moment.facts.on_delete == OnDelete::EraseTraces,
        description: description(moment.facts.request, &moment.status),
        awaits_choice: !spec.keep_traces.is_all(),
        kind: if spec.mode.is_trace() { CaptureKind::Trace } else { CaptureKind::Inspection },
        inspection: None,
        attempt: moment.status.attempt,
        purpose: if moment.status.batched { Purpose::BatchedTrace } else { Purpose::Trace },
        processes: Vec::new(),
        window: Window::Steps { count: 1, align: 1 },
        whole_steps_after: None,
        is_planned: false,
        record: spec.record,
        ignore_headroom: spec.ignore_headroom,
        deadline: moment.deadline().unwrap_or(moment.now + spec.timeout()),
    }
}

/// What is stored with the request's files, for when it is gone.
pub fn description(request: &GpuTraceRequest, status: &Status) -> Description {
    Description {
        target: status.target.clone(),
        job: status.job.clone(),
        length: status.length.clone(),
        trigger: request.labels().get(TRIGGER_LABEL).cloned().unwrap_or_default(),
    }
}

/// The order for each node of these picks, with its times by that node's clock. `tries` counts this one too.
pub fn orders(
    moment: &Moment<'_>,
    findings: &Findings,
    picks: &[&Pick],
    extent: Extent,
    tries: i32,
) -> Vec<(String, Order)> {
    let processes = picks.iter().map(|pick| &pick.process);
    let traced: Vec<_> = processes.filter(|process| process.refusal.is_none()).collect();
    let (window, whole_steps_after) = extent.schedule(&traced, moment.now, findings.round_trip, tries);
    let order = |(node, processes): (String, _)| {
        let (to_node, empty) = (|time| findings.clocks.to_node(&node, time), empty_order(moment));
        let order = Order {
            processes,
            window: match window {
                Window::Timed { start, warmup, duration } => {
                    Window::Timed { start: to_node(start), warmup, duration }
                }
                Window::Steps { .. } => window,
            },
            whole_steps_after: whole_steps_after.map(to_node),
            is_planned: findings.sampling.is_some(),
            deadline: to_node(empty.deadline),
            ..empty
        };
        (node, order)
    };
    findings.processes_by_node(picks).into_iter().map(order).collect()
}
