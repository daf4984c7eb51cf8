//! The operator's calls to the agents, and what it hears from them.

mod connection;
mod fan_out;
mod gpu_nodes;
mod http2;
mod inbox;
mod link;
mod outage;
mod pool;
mod reviews;
mod subscription;

pub use self::fan_out::{WAIT_FOR_THE_LAST, are_the_last_few, fan_out};
pub use self::gpu_nodes::GpuNodes;
pub use self::inbox::Interest;
pub use self::link::{FileSize, Reply};
pub use self::outage::Outage;
pub use self::pool::{Agents, Replies};
pub use self::reviews::{Review, Reviews};
pub use self::subscription::Subscription;
