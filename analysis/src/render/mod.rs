//! Reports for people, as text and as HTML.

mod account;
mod charts;
mod html;
mod text;
pub(crate) mod units;
mod view;
pub(crate) mod wording;

pub use html::{CSS, html_body, html_findings, html_page, html_page_around};
pub use text::{diff_text, text};
pub use units::{capitalized, counted, time};
pub use view::evidence;
pub use wording::costs::{COLLECTOR_ADVICE, CPU_ADVICE, GPU_ADVICE, LOADER_ADVICE, cpu_trouble, gpu_trouble};

pub use crate::text::{clipped, is_unprintable, printable};
