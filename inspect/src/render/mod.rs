//! A report for people, and stacks for other tools.

mod flames;
mod html;
mod speedscope;
mod text;

pub use html::{html_body, html_page};
pub use speedscope::speedscope;
pub use text::{inspected, text};
