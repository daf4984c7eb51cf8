//! Whose turn it is when requests want the same process.
//!
//! A request takes all of its processes or none, and never passes an older one that waits for any
//! of them. The oldest is held up only by traces that run, so none starves and none deadlocks.
//! Requests that share no process never wait for each other, however slow an agent is.

use std::collections::HashMap;
use std::time::Duration;

use gputrace_protocol::{ProcessRef, RequestRef, since};
use jiff::Timestamp;

use super::plan::Pick;
use super::queue::QueueOrder;

/// A waiting request renews its claim more often than this, and no survey is this old when it is used.
const CLAIM_LIFETIME: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Turn {
    Now,
    /// After the request of this name.
    After(String),
}

/// The claims, by the request's uid. After a restart, each waiting request claims again.
#[derive(Default)]
pub struct ProcessClaims(HashMap<String, Claim>);

struct Claim {
    name: String,
    order: QueueOrder,
    /// By their nodes.
    processes: HashMap<String, Vec<ProcessRef>>,
    state: State,
    /// When the request last had its turn. A survey from before then may not show the holds of its orders.
    turn_ended: Option<Timestamp>,
    renewed: Timestamp,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting,
    /// It is its turn, and its orders may be on their way.
    Ordering,
    Released,
}

impl Claim {
    fn release(&mut self, now: Timestamp) {
        if self.state == State::Ordering {
            (self.turn_ended, self.renewed) = (Some(now), now);
        }
        self.state = State::Released;
    }

    fn has(&self, pick: &Pick) -> bool {
        self.processes.get(&pick.node).is_some_and(|own| own.contains(&pick.process.process))
    }

    fn holds_up(&self, order: &QueueOrder, surveyed: Timestamp) -> bool {
        self.state == State::Ordering
            || (self.state == State::Waiting && self.order < *order)
            || self.turn_ended.is_some_and(|ended| ended > surveyed)
    }
}

impl ProcessClaims {
    /// Claims the processes that a survey, begun at `surveyed`, has found.
    pub fn claim(
        &mut self,
        request: &RequestRef,
        order: QueueOrder,
        picks: &[Pick],
        surveyed: Timestamp,
        now: Timestamp,
    ) -> Turn {
        self.release(&request.uid, now);
        let turn_ended = self.0.remove(&request.uid).and_then(|own| own.turn_ended);
        let rivals = (self.0.values())
            .filter(|claim| claim.holds_up(&order, surveyed) && picks.iter().any(|pick| claim.has(pick)));
        // The one just ahead changes least often, and each change is a write of the status.
        let ahead = rivals.max_by_key(|claim| &claim.order).map(|claim| &claim.name);
        let mut holders = picks.iter().filter_map(|pick| pick.process.held_by.as_ref());
        let holder = holders.find(|holder| holder.uid != request.uid).map(|holder| &holder.name);
        let turn = ahead.or(holder).cloned().map_or(Turn::Now, Turn::After);

        let mut processes = HashMap::<_, Vec<_>>::new();
        for pick in picks {
            processes.entry(pick.node.clone()).or_default().push(pick.process.process);
        }
        let state = if turn == Turn::Now { State::Ordering } else { State::Waiting };
        let claim = Claim { name: request.name.clone(), order, processes, state, turn_ended, renewed: now };
        self.0.insert(request.uid.clone(), claim);
        turn
    }

    /// Ends the request's turn or its wait, and forgets every claim that has run out.
    pub fn release(&mut self, uid: &str, now: Timestamp) {
        if let Some(claim) = self.0.get_mut(uid) {
            claim.release(now);
        }
        self.0.retain(|_, claim| since(claim.renewed, now) < CLAIM_LIFETIME);
    }
}

#[cfg(test)]
mod tests {
    use kube::core::ObjectMeta;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn after(name: &str) -> Turn {
        Turn::After(name.into())
    }

    /// Claims one process on each node, which may have a holder. Names that sort first are older.
    fn claim(
        claims: &mut ProcessClaims,
        name: &str,
        nodes: &[(&str, Option<&str>)],
        surveyed: i64,
        now: i64,
    ) -> Turn {
        let request =
            |name: &str| RequestRef { name: name.into(), uid: name.into(), ..RequestRef::default() };
        let pick = |&(node, holder): &(&str, Option<&str>)| {
            let mut pick = Pick { node: node.into(), ..Pick::default() };
            pick.process.held_by = holder.map(request);
            pick
        };
        let order = QueueOrder::of(&ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() });
        claims.claim(
            &request(name),
            order,
            &nodes.iter().map(pick).collect::<Vec<_>>(),
            at(surveyed),
            at(now),
        )
    }

    #[test]
    fn a_young_request_cannot_starve_an_older_one_that_overlaps_it() {
        let claims = &mut ProcessClaims::default();
        assert_eq!(claim(claims, "a", &[("x", Some("z")), ("y", None)], 0, 0), after("z"));
        assert_eq!(claim(claims, "b", &[("y", None)], 0, 0), after("a"));
        assert_eq!(claim(claims, "c", &[("elsewhere", None)], 0, 0), Turn::Now);
        assert_eq!(claim(claims, "a", &[("x", None), ("y", Some("a"))], 0, 0), Turn::Now);
        assert_eq!(claim(claims, "b", &[("y", None)], 60, 60), Turn::Now, "a claim runs out");
    }

    #[test]
    fn a_persons_request_passes_a_triggers_that_waits() {
        let claims = &mut ProcessClaims::default();
        assert_eq!(claim(claims, "auto--old", &[("x", Some("holder"))], 0, 0), after("holder"));
        assert_eq!(claim(claims, "young", &[("x", None)], 1, 1), Turn::Now);
    }

    #[test]
    fn a_survey_that_could_not_see_anothers_order_is_not_acted_on() {
        let claims = &mut ProcessClaims::default();
        assert_eq!(claim(claims, "young", &[("x", None)], 0, 1), Turn::Now);
        assert_eq!(claim(claims, "old", &[("x", None)], 0, 2), after("young"), "the order is on its way");
        claims.release("young", at(4));
        assert_eq!(claim(claims, "old", &[("x", None)], 3, 5), after("young"), "the survey is too old");
        assert_eq!(claim(claims, "old", &[("x", None)], 6, 7), Turn::Now);
    }
}
