//! The pages, as HTML. maud escapes every name.
#![expect(clippy::needless_pass_by_value, reason = "markup is made to be handed over")]

mod form;
mod lists;
mod nodes;
mod plot;
mod run;
mod shell;
mod steps;
mod trace;
mod widgets;

pub use self::lists::{folders, requests, runs};
pub use self::nodes::nodes;
pub use self::run::run;
pub use self::shell::{CLUSTER_TABS, DISK_TABS, error_page, shell};
pub use self::trace::trace;
