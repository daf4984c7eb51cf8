//! A model of all that surrounds a request: the API server, the agents, the network and the shell.
//!
//! It carries out one effect at a time, so that a test can put anything between any two.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use gputrace_api::{GpuTraceRequest, GpuTraceRequestStatus as Status};
use gputrace_protocol::{Order, Purpose};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::agent::Agent;
use crate::agents::{Outage, Replies, Reply};
use crate::policy::{OnDelete, Policy};
use crate::request::claims::Turn;
use crate::request::life::{Effect, Facts, Observation, Reports, Stage, State, Transition, next};
use crate::request::queue::Place;
use crate::request::status::operators_part;
use crate::results::Summarized;
use crate::settings::Settings;
use crate::target::Resolved;

pub const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
const TICK: Duration = Duration::from_millis(250);
/// No request in these tests lasts this long.
const PATIENCE: Duration = Duration::from_mins(10);

/// What becomes of one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Answered,
    /// It takes effect, but the caller gets an error.
    AnswerLost,
    /// The caller gets an error, and an order may still arrive later.
    Delayed,
}

pub struct World {
    pub now: Timestamp,
    /// `None` once it is deleted.
    pub request: Option<GpuTraceRequest>,
    /// Every status that the operator has written, with the entries that were listed beside it.
    pub written: Vec<Status>,
    pub agents: Vec<Agent>,
    pub policy: Policy,
    pub place: Place,
    /// The orders that are still on their way, each with its agent's index.
    pub delayed: Vec<(usize, Order)>,
    version: u64,
}

/// One replica. The default one has just started.
#[derive(Default)]
pub struct Operator {
    remembered: Option<Stage>,
    listening: BTreeSet<String>,
    step: Option<Step>,
    /// When its last step asked to be followed by the next.
    due: Option<Timestamp>,
}

struct Step {
    request: GpuTraceRequest,
    version: u64,
    state: State,
    effects: VecDeque<Effect>,
    observed: Observation,
}

pub fn request(spec: &Value, status: &Value) -> GpuTraceRequest {
    let mut spec = spec.clone();
    spec["target"] = json!({"selector": {"matchLabels": {"job": "train"}}});
    let metadata = json!({"namespace": "team", "name": "slow", "uid": "u1", "generation": 1});
    serde_json::from_value(json!({"metadata": metadata, "spec": spec, "status": status})).unwrap()
}

impl Operator {
    pub fn listens_to(&self, node: &str) -> bool {
        self.listening.contains(node)
    }

    pub fn next_effect(&self) -> Option<&Effect> {
        self.step.as_ref()?.effects.front()
    }
}

impl World {
    pub fn new(nodes: usize, spec: &Value) -> Self {
        Self {
            now: START,
            request: Some(request(spec, &json!({}))),
            written: Vec::new(),
            agents: (0..nodes).map(|index| Agent::new(format!("node{index}"))).collect(),
            policy: Settings::example(&[]).policy,
            place: Place::Granted,
            delayed: Vec::new(),
            version: 0,
        }
    }

    pub fn status(&self) -> Status {
        self.request.as_ref().and_then(|request| request.status.clone()).unwrap_or_default()
    }

    pub fn edit(&mut self, change: impl FnOnce(&mut GpuTraceRequest)) {
        self.request.as_mut().map(change);
        self.version += 1;
    }

    /// Moves the clock, and lets each agent work and write its own entry.
    pub fn advance(&mut self, time: Duration) {
        self.now += time;
        for index in 0..self.agents.len() {
            self.agents[index].advance(self.now);
            let agent = &self.agents[index];
            let entry = agent.entry_for(Purpose::Trace).filter(|_| !agent.is_mute);
            if let Some(entry) = entry.filter(|entry| !self.status().nodes.contains(entry)) {
                self.edit(|request| {
                    let nodes = &mut request.status.get_or_insert_default().nodes;
                    nodes.retain(|other| other.name != entry.name);
                    nodes.push(entry);
                });
            }
        }
    }

    pub fn deliver_delayed(&mut self) {
        for (index, order) in std::mem::take(&mut self.delayed) {
            self.agents[index].order(order, self.now);
        }
    }

    /// Runs the operator until `is_reached`, which is asked before each effect. As in a cluster, a step
    /// begins only at the operator's own timer, a change of the request, or an agent's event.
    pub fn run_until(&mut self, operator: &mut Operator, is_reached: impl Fn(&Self, &Operator) -> bool) {
        let (limit, mut seen) = (self.now + PATIENCE, None);
        for _ in 0..100_000 {
            if is_reached(self, operator) {
                return;
            }
            assert!(self.now < limit, "it did not get there: {:?}", self.status());
            if operator.step.is_none() {
                let news = Some((self.version, self.reports(&operator.listening).entries));
                if news == seen && operator.due.is_none_or(|due| self.now < due) {
                    self.advance(TICK);
                    continue;
                }
                seen = news;
            }
            self.work(operator, &|_| Fate::Answered);
        }
        panic!("the operator never rests: {:?}", self.status());
    }

    pub fn run_to_end(&mut self, operator: &mut Operator) -> Status {
        self.run_until(operator, |world, _| world.request.is_none() || world.status().phase.is_finished());
        self.status()
    }

    pub fn run_for(&mut self, operator: &mut Operator, time: Duration) {
        let end = self.now + time;
        self.run_until(operator, |world, _| world.now >= end);
    }

    /// Has the operator do one thing: read the request, decide, or carry out one effect. `fate` gets
    /// the index of each agent that is called, and 0 for a write.
    pub fn work(&mut self, operator: &mut Operator, fate: &dyn Fn(usize) -> Fate) {
        let Some(mut step) = operator.step.take() else {
            operator.due = None;
            operator.step = self.request.clone().map(|request| Step {
                state: State::resume(&request, operator.remembered.take(), None),
                request,
                version: self.version,
                effects: VecDeque::new(),
                observed: Observation::Woken,
            });
            return;
        };
        match step.effects.pop_front() {
            None => {
                let facts = Facts {
                    request: &step.request,
                    policy: &self.policy,
                    on_delete: OnDelete::KeepTraces,
                    namespace_uid: None,
                };
                let Transition { state, effects } = next(facts, step.state, step.observed, self.now);
                step = Step { state, effects: effects.into(), observed: Observation::Done, ..step };
            }
            Some(Effect::Sleep(pause)) => {
                (operator.remembered, operator.due) =
                    (Some(step.state.stage), pause.map(|pause| self.now + pause));
                return;
            }
            Some(Effect::WriteStatus) => {
                if !self.write(&mut step, fate(0)) {
                    operator.due = Some(self.now + TICK);
                    return;
                }
                step.observed = Observation::Done;
            }
            Some(effect) => step.observed = self.perform(effect, &mut operator.listening, fate),
        }
        operator.step = Some(step);
    }

    /// Gives whether the operator learns that its write succeeded.
    fn write(&mut self, step: &mut Step, fate: Fate) -> bool {
        if self.request.is_none() || step.version != self.version || fate == Fate::Delayed {
            return false;
        }
        let mut status = operators_part(&step.state.status);
        if !status.batched {
            status.nodes = self.status().nodes;
        }
        if status != self.status() {
            self.written.push(status.clone());
            self.edit(|request| request.status = Some(status));
        }
        step.version = self.version;
        fate == Fate::Answered
    }

    fn perform(
        &mut self,
        effect: Effect,
        listening: &mut BTreeSet<String>,
        fate: &dyn Fn(usize) -> Fate,
    ) -> Observation {
        let now = self.now;
        match effect {
            Effect::TakePlace => Observation::Place(self.place),
            Effect::Resolve { .. } => {
                let nodes = self.agents.iter().map(|agent| (agent.name.clone(), None)).collect();
                Observation::Resolved(Resolved { nodes, ..Resolved::default() })
            }
            Effect::Survey(bodies) => {
                Observation::Surveyed(self.call(bodies, fate, |agent, _| agent.survey(now)))
            }
            Effect::Claim { .. } => Observation::Turn(Turn::Now),
            Effect::Order(orders) => {
                for (node, order) in &orders {
                    let index = self.index_of(node);
                    self.delayed.extend((fate(index) == Fate::Delayed).then(|| (index, order.clone())));
                }
                Observation::Answered(self.call(orders, fate, |agent, order| agent.order(order, now)))
            }
            Effect::Listen { nodes, .. } => {
                *listening = nodes;
                Observation::Reported(self.reports(listening))
            }
            Effect::Withdraw { nodes, cause } => {
                listening.extend(nodes);
                let bodies = listening.iter().map(|node| (node.clone(), cause)).collect();
                let replies = self.call(bodies, fate, Agent::withdraw).into_values();
                let entries = replies.filter_map(|reply| reply.ok()?.answer).collect();
                Observation::Reported(Reports { entries, ..self.reports(listening) })
            }
            Effect::Summarize => Observation::Summarized(Summarized::default()),
            Effect::Discard(bodies) => Observation::Chosen(self.call(bodies, fate, |_, _| None)),
            Effect::LocateTraces => Observation::Located(None),
            Effect::Delete => {
                self.request = None;
                Observation::Done
            }
            Effect::LeavePlace | Effect::ReleaseClaim | Effect::WriteStatus | Effect::Sleep(_) => {
                Observation::Done
            }
        }
    }

    fn call<B, A>(
        &mut self,
        bodies: Vec<(String, B)>,
        fate: &dyn Fn(usize) -> Fate,
        answer: impl Fn(&mut Agent, B) -> A,
    ) -> Replies<A> {
        let now = self.now;
        let call = |(node, body): (String, B)| {
            let index = self.index_of(&node);
            let agent = &mut self.agents[index];
            let answer =
                (agent.cut_off.is_none() && fate(index) != Fate::Delayed).then(|| answer(agent, body));
            let reply = answer.filter(|_| fate(index) == Fate::Answered).map(|answer| Reply {
                sent: now,
                received: now,
                answer,
            });
            (node, reply.ok_or_else(|| Outage::unreachable(agent.cut_off.unwrap_or(now), "no answer")))
        };
        bodies.into_iter().map(call).collect()
    }

    fn reports(&self, nodes: &BTreeSet<String>) -> Reports {
        let mut reports = Reports::default();
        for agent in self.agents.iter().filter(|agent| nodes.contains(&agent.name)) {
            match agent.cut_off {
                Some(since) => {
                    _ = reports.outages.insert(agent.name.clone(), Outage::unreachable(since, "cut off"));
                }
                None => reports.entries.extend(agent.entry_for(Purpose::BatchedTrace)),
            }
        }
        reports
    }

    fn index_of(&self, node: &str) -> usize {
        self.agents.iter().position(|agent| agent.name == node).unwrap()
    }
}
