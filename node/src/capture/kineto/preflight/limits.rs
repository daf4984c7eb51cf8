//! Names the limits that a trace counts against.

use std::hash::{DefaultHasher, Hash, Hasher};

use gputrace_protocol::{Limit, Resource};

/// A limit on this node. `key` tells it from the node's other limits.
pub fn limit(node: &str, key: impl Hash, resource: Resource, free: u64, place: String) -> Limit {
    let mut hasher = DefaultHasher::new();
    (node, resource as u8, key).hash(&mut hasher);
    Limit { id: hasher.finish(), resource, free, set_aside: 0, place }
}
