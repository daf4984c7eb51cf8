//! From a request's target to the pods on each node.

mod helper_pods;
mod kinds;
mod near_names;
mod obstacle;
mod owners;
mod pods;
mod replicas;
mod resolved;
mod resolver;
mod top_owners;

pub use self::helper_pods::Sign;
pub use self::obstacle::{Obstacle, Wait};
pub use self::owners::{is_suspended, outcome};
pub use self::pods::{Exit, Pod, natural_order};
pub use self::resolved::{Resolved, survey_request};
pub use self::resolver::{Lookup, Resolver};
pub use self::top_owners::{TopOwners, name_jobs};
