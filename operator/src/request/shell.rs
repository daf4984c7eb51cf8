//! Takes one step of a request: asks [`life::next`] what to do, does it, and tells it what came of that.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use gputrace_api::manifest::pack;
use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status, Mode};
use gputrace_protocol::calls::{
    Discard, PlaceInspectionOrder, PlaceOrder, TakeInspectionSurvey, TakeSurvey, Withdraw,
};
use gputrace_protocol::{NodeEntry, Order, RequestRef, Withdrawal, WithdrawalCause};
use jiff::Timestamp;
use kube::Api;
use kube::api::{DeleteParams, Preconditions};

use super::context::Context;
use super::large_status::LargeStatus;
use super::life::{self, Effect, Facts, Observation, Reports, State, Transition};
use super::queue::QueueOrder;
use super::session::Session;
use super::status_writer::StatusWriter;
use crate::agents::{Agents, Interest, Replies, WAIT_FOR_THE_LAST, are_the_last_few};
use crate::cached_request::NodeArtifacts;
use crate::results::{self, Summarized};
use crate::target;

const WAIT_FOR_LARGE_WORK: Duration = Duration::from_secs(1);

/// Gives the time after which the next step is due, if nothing wakes the request sooner.
pub async fn step(
    context: &Context,
    session: &Session,
    request: &RequestRef,
) -> kube::Result<Option<Duration>> {
    let _stepping = session.stepping.lock().await;
    let api = Api::<GpuTraceRequest>::namespaced(context.uses.client.clone(), &request.namespace);
    // Never from the cache: a stale copy of a finished request would trace again.
    let found = api.get_opt(&request.name).await?;
    let Some(object) = found.filter(|object| object.metadata.uid.as_ref() == Some(&request.uid)) else {
        return Ok(None);
    };
    let namespace_uid = context.uses.namespaces.uid(&request.namespace);
    let facts = Facts {
        request: &object,
        policy: &context.uses.policy,
        on_delete: context.uses.on_delete,
        namespace_uid: namespace_uid.as_deref(),
    };
    let writer = StatusWriter::new(&api, &object, &context.uses.events, &context.uses.metrics);
    // If this step fails, the next one starts from the status alone, as after a crash.
    let (stage, unlisted) = (session.stage.lock().take(), session.unlisted.lock().take());
    let is_large_and_finished =
        object.status.as_ref().is_some_and(|status| status.manifest.is_some() && status.phase.is_finished());
    let mut _large_work = None;
    if is_large_and_finished && unlisted.is_none() {
        let Ok(turn) = context.large_work.try_lock() else { return Ok(Some(WAIT_FOR_LARGE_WORK)) };
        _large_work = Some(turn);
    }
    let mut large = LargeStatus::new(&context.uses, request, &object);
    let (mut observed, lists) = match large.read_lists(unlisted).await {
        Ok(lists) => (Observation::Woken, lists),
        Err(cause) => (Observation::ListsUnreadable(cause), None),
    };
    let mut shell = Shell { context, session, request, object: &object, api: &api, writer, large };
    let mut state = State::resume(&object, stage, lists);
    loop {
        let Transition { state: next, effects } = life::next(facts, state, observed, Timestamp::now());
        state = next;
        observed = Observation::Done;
        for effect in effects {
            if let Effect::Sleep(pause) = effect {
                return Ok(shell.rest(state, pause));
            }
            observed = shell.perform(effect, &mut state.status).await?;
        }
    }
}

struct Shell<'a> {
    context: &'a Context,
    session: &'a Session,
    request: &'a RequestRef,
    object: &'a GpuTraceRequest,
    api: &'a Api<GpuTraceRequest>,
    writer: StatusWriter<'a>,
    large: LargeStatus<'a>,
}

impl Shell<'_> {
    /// Leaves in the session what the next step needs, and gives the time after which that is due.
    fn rest(self, State { stage, status }: State, pause: Option<Duration>) -> Option<Duration> {
        let (is_finished, is_large) = (status.phase.is_finished(), status.manifest.is_some());
        *self.session.last_batched_step.lock() =
            (status.batched && !is_finished || is_large).then(Instant::now);
        *self.session.stage.lock() = Some(stage).filter(|_| is_finished || !self.large.is_unreadable());
        if !is_large {
            return pause;
        }
        let review = self.large.next_review(&status);
        *self.session.unlisted.lock() = self.large.leave(status);
        pause.into_iter().chain(review).min()
    }

    async fn perform(&mut self, effect: Effect, status: &mut Status) -> kube::Result<Observation> {
        let (context, request, metadata) = (self.context, self.request, &self.object.metadata);
        let (uses, mode, limit) = (&context.uses, self.object.spec.mode, Agents::FAN_OUT_TIMEOUT);
        Ok(match effect {
            Effect::TakePlace => {
                let neighbours = context.neighbours(metadata, mode);
                Observation::Place(context.queue.lock().take_place(&neighbours, metadata))
            }
            Effect::LeavePlace => {
                context.queue.lock().leave_place(&request.uid);
                context.wake_next_in_line(metadata);
                Observation::Done
            }
            Effect::Resolve { if_absent } => {
                let mut resolved =
                    uses.resolver.resolve(&request.namespace, &self.object.spec.target, if_absent).await?;
                if status.job.is_empty() {
                    resolved.job = target::name_jobs(&uses.resolver, &resolved).await;
                }
                Observation::Resolved(resolved)
            }
            Effect::Survey(bodies) => Observation::Surveyed(match mode {
                Mode::Trace => uses.agents.call_each::<TakeSurvey>(bodies, limit).await,
                Mode::Inspect => uses.agents.call_each::<TakeInspectionSurvey>(bodies, limit).await,
            }),
            Effect::Claim { picks, surveyed } => {
                let order = QueueOrder::of(metadata);
                Observation::Turn(context.claims.lock().claim(
                    request,
                    order,
                    &picks,
                    surveyed,
                    Timestamp::now(),
                ))
            }
            Effect::ReleaseClaim => {
                context.claims.lock().release(&request.uid, Timestamp::now());
                Observation::Done
            }
            Effect::Order(bodies) => Observation::Answered(self.order(bodies, status).await),
            Effect::Listen { nodes, interest } => Observation::Reported(self.listen(&nodes, interest)),
            Effect::Withdraw { nodes, cause } => Observation::Reported(self.withdraw(nodes, cause).await),
            Effect::Summarize => Observation::Summarized(self.summarize(status).await),
            Effect::Discard(bodies) => {
                Observation::Chosen(uses.agents.call_each::<Discard>(bodies, limit).await)
            }
            Effect::LocateTraces => {
                let artifacts: Vec<_> = status.nodes.iter().map(NodeArtifacts::of).collect();
                Observation::Located(uses.storage.of(
                    request,
                    &status.trace_path,
                    &artifacts,
                    status.storage.as_ref(),
                ))
            }
            Effect::WriteStatus => {
                if status.manifest.is_some() {
                    self.large.write(&mut self.writer, status).await?;
                } else {
                    self.writer.write(status).await?;
                }
                Observation::Done
            }
            Effect::Delete => {
                let unchanged = Preconditions {
                    uid: metadata.uid.clone(),
                    resource_version: metadata.resource_version.clone(),
                };
                self.api.delete(&request.name, &DeleteParams::default().preconditions(unchanged)).await?;
                Observation::Done
            }
            Effect::Sleep(_) => Observation::Done,
        })
    }

    async fn order(&self, orders: Vec<(String, Order)>, status: &Status) -> Replies<NodeEntry> {
        // A large request that asks a few silent nodes again must not be held up by them.
        let is_asking_again = status.manifest.is_some()
            && orders.iter().all(|(_, order)| order.processes.is_empty())
            && are_the_last_few(orders.len(), status.nodes.len());
        let limit = if is_asking_again { WAIT_FOR_THE_LAST } else { Agents::FAN_OUT_TIMEOUT };
        match self.object.spec.mode {
            Mode::Trace => self.context.uses.agents.call_each::<PlaceOrder>(orders, limit).await,
            Mode::Inspect => self.context.uses.agents.call_each::<PlaceInspectionOrder>(orders, limit).await,
        }
    }

    async fn summarize(&mut self, status: &Status) -> Summarized {
        let (files, is_large) = (&self.context.uses.files, status.manifest.is_some());
        let _turn = if is_large { Some(self.context.large_work.lock().await) } else { None };
        let (summarized, report) = match self.object.spec.mode {
            Mode::Trace => results::summarize(files, self.request, status).await,
            Mode::Inspect => results::summarize_inspection(files, self.request, status).await,
        };
        self.large.report = (is_large && summarized.summary.is_some()).then(|| pack(&report).ok()).flatten();
        summarized
    }

    fn listen(&self, nodes: &BTreeSet<String>, interest: Interest) -> Reports {
        let mut subscription = self.session.subscription.lock();
        subscription.follow(&self.context.uses.agents, nodes, interest);
        Reports { entries: subscription.entries(), outages: subscription.outages() }
    }

    async fn withdraw(&self, mut nodes: BTreeSet<String>, cause: WithdrawalCause) -> Reports {
        nodes.extend(self.session.subscription.lock().nodes());
        let outages = self.listen(&nodes, Interest::Entries).outages;
        let withdrawal = Withdrawal { request: self.request.clone(), cause };
        let mut reports = Reports { entries: Vec::new(), outages };
        for (node, reply) in
            self.context.uses.agents.call_all::<Withdraw>(nodes, withdrawal, Agents::FAN_OUT_TIMEOUT).await
        {
            match reply {
                Ok(reply) => {
                    reports.entries.extend(reply.answer.map(|entry| NodeEntry { name: node, ..entry }));
                }
                Err(outage) => _ = reports.outages.entry(node).or_insert(outage),
            }
        }
        reports
    }
}
