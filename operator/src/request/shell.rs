//! Takes one step of a request: asks [`life::next`] what to do, does it, and tells it what came of that.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status, Mode};
use gputrace_protocol::calls::{
    PlaceInspectionOrder, PlaceOrder, TakeInspectionSurvey, TakeSurvey, Withdraw,
};
use gputrace_protocol::{NodeEntry, RequestRef, Withdrawal, WithdrawalCause};
use jiff::Timestamp;
use kube::Api;
use kube::api::{DeleteParams, Preconditions};

use super::context::Context;
use super::life::{self, Effect, Facts, Observation, Reports, State, Transition};
use super::queue::QueueOrder;
use super::session::Session;
use super::status_writer::StatusWriter;
use crate::agents::{Agents, Interest};
use crate::cached_request::NodeArtifacts;
use crate::{results, target};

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
    let mut shell = Shell { context, session, request, object: &object, api: &api, writer };

    // If this step fails, the next one starts from the status alone, as after a crash.
    let mut state = State::resume(&object, session.stage.lock().take());
    let mut observed = Observation::Woken;
    loop {
        let Transition { state: next, effects } = life::next(facts, state, observed, Timestamp::now());
        state = next;
        observed = Observation::Done;
        for effect in effects {
            if let Effect::Sleep(pause) = effect {
                let is_batch_open = state.status.batched && !state.status.phase.is_finished();
                *session.last_batched_step.lock() = is_batch_open.then(Instant::now);
                *session.stage.lock() = Some(state.stage);
                return Ok(pause);
            }
            observed = shell.perform(effect, &state.status).await?;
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
}

impl Shell<'_> {
    async fn perform(&mut self, effect: Effect, status: &Status) -> kube::Result<Observation> {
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
            Effect::Order(bodies) => Observation::Answered(match mode {
                Mode::Trace => uses.agents.call_each::<PlaceOrder>(bodies, limit).await,
                Mode::Inspect => uses.agents.call_each::<PlaceInspectionOrder>(bodies, limit).await,
            }),
            Effect::Listen { nodes, interest } => Observation::Reported(self.listen(&nodes, interest)),
            Effect::Withdraw { nodes, cause } => Observation::Reported(self.withdraw(nodes, cause).await),
            Effect::Summarize => Observation::Summarized(match mode {
                Mode::Trace => results::summarize(&uses.files, request, status).await,
                Mode::Inspect => results::summarize_inspection(&uses.files, request, status).await,
            }),
            Effect::LocateTraces => {
                let artifacts: Vec<_> = status.nodes.iter().cloned().map(NodeArtifacts::from).collect();
                Observation::Located(uses.storage.of(
                    request,
                    &status.trace_path,
                    &artifacts,
                    status.storage.as_ref(),
                ))
            }
            Effect::WriteStatus => {
                self.writer.write(status).await?;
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
