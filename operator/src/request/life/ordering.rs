//! From the processes that a request has found to its orders: the turn, the window and the attempt.

use std::collections::BTreeMap;
use std::time::Duration;

use gputrace_api::{Length, Phase};
use gputrace_protocol::limits::MAX_ATTEMPTS;
use gputrace_protocol::schedule::start_time;
use gputrace_protocol::{Candidate, CaptureKind, Failure, Order, Purpose, Reason, RecordOptions, Window};

use super::effect::Effect;
use super::moment::{Moment, Transition};
use super::stage::Stage;
use crate::policy::OnDelete;
use crate::request::claims::Turn;
use crate::request::plan::{self, Alignment, Findings, Pick};
use crate::request::status::{count_processes, warn};

/// Past this many nodes, their agents' own writes of the status would overload the API server.
pub const MAX_DIRECT_NODES: usize = 8;

/// Ends the step with no attempt under way, and says in the status what the request waits for.
pub fn wait(mut moment: Moment<'_>, awaited: Failure, effects: Vec<Effect>, pause: Duration) -> Transition {
    (moment.status.reason, moment.status.message) = (Some(awaited.reason), awaited.message);
    moment.rest_in(Stage::Waiting, effects, pause)
}

pub fn after_claim(moment: Moment<'_>, findings: Findings, turn: Turn) -> Transition {
    let pause = findings.survey_interval();
    if let Turn::After(other) = turn {
        return wait(
            moment,
            Reason::WaitingForTurn.because(format!("The request {other} comes first")),
            Vec::new(),
            pause,
        );
    }
    // An agent takes no new attempt until it has let go of the last one's processes.
    if moment.status.attempt > 0 && findings.picks.iter().any(|pick| pick.process.held_by.is_some()) {
        return moment.rest_in(Stage::Waiting, Vec::new(), pause);
    }
    let must_align =
        moment.spec().iterations.is_some() && plan::is_one_job(&findings.picks, findings.same_owner);
    let Some(Pick { node, process }) = findings.picks.iter().find(|pick| must_align && !pick.process.unsure)
    else {
        return commit(moment, findings, 1);
    };

    let slowest_poll = findings.picks.iter().map(|pick| pick.process.poll_interval).max().unwrap_or_default();
    let (measurement, node_time) =
        (findings.measurements.get(node).copied(), findings.clocks.to_node(node, moment.now));
    let effects = match plan::align(measurement, slowest_poll + findings.round_trip * 2, node_time) {
        Alignment::Go(align) => return commit(moment, findings, align),
        Alignment::Wait => Vec::new(),
        Alignment::Measure { round, align } => {
            let order = Order {
                attempt: round,
                purpose: Purpose::Pacing,
                record: RecordOptions::default(),
                ..order_for(
                    &moment,
                    &findings,
                    node,
                    vec![process.clone()],
                    Window::Steps { count: 1, align },
                )
            };
            // Its answer is not read: if it fails, the next survey shows why.
            vec![Effect::Order(vec![(node.clone(), order)])]
        }
    };
    let cause = "One rank's step is being measured, so that all record the same steps";
    wait(moment, Reason::AligningSteps.because(cause), effects, pause)
}

/// Writes the attempt and its nodes into the status. After a crash, the next leader therefore knows
/// every node that may have an order.
fn commit(mut moment: Moment<'_>, findings: Findings, align: u32) -> Transition {
    let status = &mut moment.status;
    (status.phase, status.reason) = (Phase::Tracing, None);
    status.attempt += 1;
    status.target_nodes = findings.nodes();
    status.batched |= status.target_nodes.len() > MAX_DIRECT_NODES;
    status.missing = findings.obstacles.iter().map(|obstacle| obstacle.missing.clone()).collect();

    let nodes = match status.target_nodes.len() {
        1 => "1 node".to_owned(),
        nodes => format!("{nodes} nodes"),
    };
    let retry = if status.attempt > 1 {
        format!(", attempt {} of {MAX_ATTEMPTS}", status.attempt)
    } else {
        String::new()
    };
    status.message = format!("Tracing {} on {nodes}{retry}.", count_processes(findings.picks.len()));
    if let Some(warning) = findings.clocks.warning() {
        warn(status, &warning);
    }
    moment.go_to(Stage::Committing { findings, align }, vec![Effect::WriteStatus])
}

/// Sends the committed attempt. Its start is chosen only now, however long the write took.
pub fn send(moment: Moment<'_>, findings: &Findings, align: u32) -> Transition {
    let spec = moment.spec();
    let window = match spec.length() {
        Length::Steps(count) => Window::Steps { count, align },
        Length::Time { duration, warmup } => {
            let duration = findings.default_duration.filter(|_| spec.duration.is_none()).unwrap_or(duration);
            let warmup = findings.default_warmup.filter(|_| spec.warmup.is_none()).unwrap_or(warmup);
            let processes: Vec<_> = findings.picks.iter().map(|pick| &pick.process).collect();
            Window::Timed {
                start: start_time(&processes, warmup, moment.now, findings.round_trip, moment.status.attempt),
                warmup,
                duration: duration.min(moment.facts.policy.max_duration.into()),
            }
        }
    };
    let orders = findings.processes_by_node().into_iter().map(|(node, processes)| {
        let order = order_for(&moment, findings, &node, processes, window);
        (node, order)
    });
    let orders = Effect::Order(orders.collect());
    moment.go_to(Stage::Ordering { outages: BTreeMap::new() }, vec![orders])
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
        kind: CaptureKind::Trace,
        attempt: moment.status.attempt,
        purpose: if moment.status.batched { Purpose::BatchedTrace } else { Purpose::Trace },
        processes: Vec::new(),
        window: Window::Steps { count: 1, align: 1 },
        record: spec.record,
        ignore_headroom: spec.ignore_headroom,
        deadline: moment.deadline().unwrap_or(moment.now + spec.timeout()),
    }
}

/// The order for one node, with its times by that node's clock.
fn order_for(
    moment: &Moment<'_>,
    findings: &Findings,
    node: &str,
    processes: Vec<Candidate>,
    mut window: Window,
) -> Order {
    if let Window::Timed { start, .. } = &mut window {
        *start = findings.clocks.to_node(node, *start);
    }
    let order = empty_order(moment);
    Order { processes, window, deadline: findings.clocks.to_node(node, order.deadline), ..order }
}
