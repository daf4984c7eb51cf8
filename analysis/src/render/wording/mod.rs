//! Every sentence of a finding, a verdict and a comparison.

mod caveats;
pub(crate) mod changes;
pub(super) mod costs;
pub(crate) mod findings;
pub(crate) mod merging;
pub(crate) mod parts;
mod ranks;
pub(crate) mod setting;
pub(crate) mod values;
pub(crate) mod verdict;
