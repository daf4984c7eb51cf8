//! Reports for people, as text and as HTML.

mod account;
mod charts;
mod html;
mod text;
pub(crate) mod units;
mod view;
pub(crate) mod wording;

pub use html::{CSS, html_body, html_page};
pub use text::{diff_text, text};
pub use units::counted;
pub use view::evidence;

pub use crate::text::{is_unprintable, printable};
