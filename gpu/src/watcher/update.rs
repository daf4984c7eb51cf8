//! What the watcher tells its owner.

use std::sync::Arc;

use crate::inventory::Inventory;
use crate::sample::Sample;

#[derive(Clone, Debug)]
pub enum Update {
    /// The first inventory, or one that differs from the last.
    Inventory(Arc<Inventory>),
    Sample(Arc<Sample>),
}
