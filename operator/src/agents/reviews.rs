//! Which agents may have missed a call since the operator last reviewed what they hold.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use gputrace_protocol::Capability;

use super::pool::Agents;

/// One review of one node.
pub struct Review {
    pub node: String,
    began: Instant,
    /// What [`Agents::disruptions`] gave before it.
    disruptions: u64,
}

/// Each node's last review that went through. The default keeps one until the node's next disruption.
#[derive(Default)]
pub struct Reviews {
    done: HashMap<String, Review>,
    max_age: Option<Duration>,
}

impl Reviews {
    /// Makes a node due again after this time, even if its connection was steady.
    pub fn repeated_every(interval: Duration) -> Self {
        Self { done: HashMap::new(), max_age: Some(interval) }
    }

    /// Gives a review for each connected agent that needs one, and can list what it holds.
    pub fn due(&mut self, agents: &Agents) -> Vec<Review> {
        let can_list =
            |node: &String| agents.nodes().agent(node).is_some_and(|agent| agent.can(Capability::Listing));
        let nodes = agents.nodes().names().into_iter().filter(can_list);
        let connected = nodes.filter_map(|node| Some((node.clone(), agents.disruptions(&node)?))).collect();
        self.due_among(connected, Instant::now())
    }

    /// `connected` has each node's count of disruptions.
    fn due_among(&mut self, connected: HashMap<String, u64>, now: Instant) -> Vec<Review> {
        self.done.retain(|node, review| {
            connected.get(node) == Some(&review.disruptions)
                && self.max_age.is_none_or(|max_age| now < review.began + max_age)
        });
        let unreviewed = connected.into_iter().filter(|(node, _)| !self.done.contains_key(node));
        unreviewed.map(|(node, disruptions)| Review { node, began: now, disruptions }).collect()
    }

    pub fn note_done(&mut self, review: Review) {
        self.done.insert(review.node.clone(), review);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_due_until_it_is_reviewed_and_again_after_a_disruption_or_in_time() {
        let (start, minute) = (Instant::now(), Duration::from_mins(1));
        let mut reviews = Reviews::repeated_every(minute);
        let mut review = |disruptions, now, succeeds| {
            let due = reviews.due_among(HashMap::from([("a".to_owned(), disruptions)]), now).pop();
            due.map(|review| {
                if succeeds {
                    reviews.note_done(review);
                }
            })
            .is_some()
        };
        assert!(review(0, start, false));
        assert!(review(0, start, true), "the first review failed");
        assert!(!review(0, start, true));
        assert!(review(1, start, true), "it may have missed a call");
        assert!(!review(1, start + minute / 2, true));
        assert!(review(1, start + minute, true));
    }
}
