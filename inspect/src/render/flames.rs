//! A flame graph as SVG, with the root at the top. It needs no script.

use gputrace_analysis::render::clipped;
use maud::{Markup, html};

use crate::frame::Frame;
use crate::report::ProfileStack;

const WIDTH: f64 = 1080.0;
const ROW_HEIGHT: usize = 18;
const LETTER_WIDTH: f64 = 6.7;
/// A narrower box is left out, with all below it.
const LEAST_WIDTH: f64 = 2.0;
const MAX_ROWS: usize = 96;
const MAX_BOXES: usize = 3000;

struct Box<'a> {
    frame: &'a Frame,
    row: usize,
    /// In samples.
    start: f64,
    samples: f64,
}

pub fn flames(profile: &[ProfileStack]) -> Markup {
    let mut sorted: Vec<_> = profile.iter().collect();
    sorted.sort_by(|a, b| a.stack.cmp(&b.stack));
    let all = samples(&sorted);
    let (scale, mut boxes) = (WIDTH / all.max(1.0), Vec::new());
    add_row(&sorted, 0, 0.0, scale, &mut boxes);
    let rows = boxes.iter().map(|one| one.row + 1).max().unwrap_or(0);
    html! {
        svg.flames viewBox=(format!("0 0 {WIDTH} {}", rows * ROW_HEIGHT)) role="img" aria-label="A flame graph of all ranks' stacks" {
            @for Box { frame, row, start, samples } in boxes {
                @let (x, y, width) = (start * scale, row * ROW_HEIGHT, samples * scale);
                g class=(look(frame)) {
                    title { (frame.label()) (format!(": {:.1}%", samples * 100.0 / all)) }
                    rect x=(format!("{x:.1}")) y=(y) width=(format!("{:.1}", width - 0.5)) height=(ROW_HEIGHT - 1) rx="2" {}
                    @if let Some(label) = fitted(frame, width) {
                        text x=(format!("{:.1}", x + 3.0)) y=(y + 13) { (label) }
                    }
                }
            }
        }
    }
}

fn samples(stacks: &[&ProfileStack]) -> f64 {
    stacks.iter().map(|stack| stack.samples as f64).sum()
}

/// Adds a box for each frame that these stacks have at this row, and the rows below each.
fn add_row<'a>(
    stacks: &[&'a ProfileStack],
    row: usize,
    mut start: f64,
    scale: f64,
    boxes: &mut Vec<Box<'a>>,
) {
    for alike in stacks.chunk_by(|a, b| a.stack.get(row) == b.stack.get(row)) {
        let samples = samples(alike);
        let is_shown = samples * scale >= LEAST_WIDTH && row < MAX_ROWS && boxes.len() < MAX_BOXES;
        if let Some(frame) = alike[0].stack.get(row).filter(|_| is_shown) {
            boxes.push(Box { frame, row, start, samples });
            add_row(alike, row + 1, start, scale, boxes);
        }
        start += samples;
    }
}

/// The class that colors a frame.
fn look(frame: &Frame) -> &'static str {
    match frame.path_in_torch() {
        Some(path) if path.starts_with("distributed/") => "communication",
        Some(_) => "compute",
        None if frame.is_users() => "code",
        None => "overhead",
    }
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "a width is small and positive")]
fn fitted(frame: &Frame, width: f64) -> Option<String> {
    let letters = ((width - 6.0).max(0.0) / LETTER_WIDTH) as usize;
    (letters >= 5).then(|| clipped(&frame.location(), letters))
}
