//! How far each node's clock is from the operator's, from the times of a survey.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

/// A clock is off when it is surely further than this from the others.
const TOLERANCE: SignedDuration = SignedDuration::from_millis(5);
const MAX_NAMED: usize = 5;

/// The four times of one call, as NTP takes them.
#[derive(Clone, Copy, Debug)]
pub struct Exchange {
    pub sent: Timestamp,
    /// By the node's clock.
    pub asked: Timestamp,
    /// By the node's clock.
    pub answered: Timestamp,
    pub received: Timestamp,
}

/// The least and the most that a clock can be ahead of the operator's.
#[derive(Clone, Copy, Debug, Default)]
struct Bounds {
    least: SignedDuration,
    most: SignedDuration,
}

impl Bounds {
    fn middle(self) -> SignedDuration {
        (self.least + self.most) / 2
    }

    fn is_apart_from(self, other: Self) -> bool {
        self.least - other.most > TOLERANCE || other.least - self.most > TOLERANCE
    }
}

#[derive(Clone, Debug, Default)]
pub struct Clocks {
    /// How far most nodes are ahead of the operator. They get exactly the same start time.
    common: SignedDuration,
    /// How far each of the other nodes is ahead of the operator.
    off: BTreeMap<String, SignedDuration>,
}

impl Clocks {
    pub fn measure<'a>(exchanges: impl IntoIterator<Item = (&'a str, Exchange)>) -> Self {
        let bounds = |call: Exchange| Bounds {
            least: call.answered.duration_since(call.received),
            most: call.asked.duration_since(call.sent),
        };
        let nodes: Vec<_> = exchanges.into_iter().map(|(node, exchange)| (node, bounds(exchange))).collect();
        let operator = Bounds::default();
        let apart = nodes.iter().filter(|(_, bounds)| bounds.is_apart_from(operator));
        // The operator's clock has a vote too, and wins a tie.
        let reference = if apart.clone().count() * 2 > nodes.len() + 1 {
            let mut apart: Vec<_> = apart.map(|(_, bounds)| *bounds).collect();
            apart.sort_by_key(|bounds| bounds.middle());
            apart[apart.len() / 2]
        } else {
            operator
        };
        let off = nodes.iter().filter(|(_, bounds)| bounds.is_apart_from(reference));
        Self {
            common: reference.middle(),
            off: off.map(|(node, bounds)| ((*node).to_owned(), bounds.middle())).collect(),
        }
    }

    fn offset(&self, node: &str) -> SignedDuration {
        self.off.get(node).copied().unwrap_or(self.common)
    }

    /// How far a node's clock is ahead of most others.
    pub fn ahead_of_most(&self, node: &str) -> SignedDuration {
        self.offset(node) - self.common
    }

    pub fn to_node(&self, node: &str, time: Timestamp) -> Timestamp {
        time.checked_add(self.offset(node)).unwrap_or(time)
    }

    pub fn to_operator(&self, node: &str, time: Timestamp) -> Timestamp {
        time.checked_sub(self.offset(node)).unwrap_or(time)
    }

    /// The warning for the status, if a node's clock is off.
    pub fn warning(&self) -> Option<String> {
        let describe = |(node, offset): (&String, &SignedDuration)| {
            format!("{node} ({:+} ms)", (*offset - self.common).as_millis())
        };
        let named: Vec<_> = self.off.iter().take(MAX_NAMED).map(describe).collect();
        let more = if self.off.len() > MAX_NAMED { " and others" } else { "" };
        (!named.is_empty()).then(|| {
            format!(
                "The clock is off on {}{more}. The start was moved to match, but those traces' timestamps, and \
                 with them startSkewMicroseconds, are off by as much. Check NTP there.",
                named.join(", ")
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: i64) -> Timestamp {
        Timestamp::from_millisecond(millis).unwrap()
    }

    /// A call that takes `there` and `back` ms on the wire, to a node that is `ahead`.
    fn exchange(ahead: i64, there: i64, back: i64) -> Exchange {
        Exchange {
            sent: at(0),
            asked: at(there + ahead),
            answered: at(there + 50 + ahead),
            received: at(there + 50 + back),
        }
    }

    #[test]
    fn a_slow_call_is_not_taken_for_a_wrong_clock() {
        let clocks = Clocks::measure([("a", exchange(0, 400, 1)), ("b", exchange(2, 1, 300))]);
        assert_eq!(
            (clocks.warning(), clocks.to_node("a", at(7)), clocks.to_node("b", at(7))),
            (None, at(7), at(7))
        );
    }

    #[test]
    fn the_odd_clock_is_named_and_its_start_is_moved() {
        let clocks = Clocks::measure([("a", exchange(0, 1, 1)), ("b", exchange(-800, 1, 1))]);
        assert!(clocks.warning().unwrap().contains("on b (-800 ms)."));
        assert_eq!(
            (clocks.to_node("a", at(0)), clocks.to_node("b", at(0)), clocks.to_operator("b", at(0))),
            (at(0), at(-800), at(800))
        );
    }

    #[test]
    fn nodes_that_agree_outvote_the_operator() {
        let clocks = Clocks::measure([
            ("a", exchange(900, 1, 3)),
            ("b", exchange(900, 4, 1)),
            ("c", exchange(901, 1, 1)),
        ]);
        assert_eq!(clocks.warning(), None);
        assert!(["b", "c"].iter().all(|node| clocks.to_node(node, at(0)) == clocks.to_node("a", at(0))));
        assert!((895..905).contains(&clocks.to_node("a", at(0)).as_millisecond()));
    }
}
