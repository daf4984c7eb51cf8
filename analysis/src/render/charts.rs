//! The page's charts, as SVG whose geometry is all in attributes, since a strict CSP forbids inline styles.

use itertools::Itertools;
use maud::{Markup, html};

use super::account::{largest_parts, look, row_name, stack};
use crate::digest::account::Account;
use crate::digest::summary::{Timeline, Window};
use crate::report::TraceReport;

/// The CSS class of each layer of a timeline, in the order in which they stack.
const LAYERS: [&str; 3] = ["compute", "undivided", "loading"];

fn layers(timeline: &Timeline) -> [Vec<u32>; 3] {
    [&timeline.compute, &timeline.communication, &timeline.data_loading]
        .map(|digits| digits.chars().filter_map(|digit| digit.to_digit(10)).collect())
}

fn description(trace: &TraceReport, account: Option<&Account>) -> String {
    match account {
        Some(account) => format!("{}: {}", row_name(trace, account), largest_parts(account, 6)),
        None => format!("{}: recorded nothing", trace.name),
    }
}

pub(super) fn bar(trace: &TraceReport, account: &Account) -> Markup {
    html! {
        svg.bar viewBox="0 0 100 1" preserveAspectRatio="none" role="img" {
            title { (description(trace, Some(account))) }
            @for (part, start, size) in stack(account) {
                rect class=(look(part).1) x=(format!("{start:.2}")) width=(format!("{size:.2}")) height="1" {}
            }
        }
    }
}

/// An upright bar for each trace, in a row with room for `slots`. A flagged one gets a mark above it.
pub(super) fn columns(traces: &[(&TraceReport, bool)], slots: usize) -> Markup {
    // Gaps between very thin bars would only shimmer.
    let width = if slots > 96 { "1" } else { ".84" };
    html! {
        svg.columns viewBox=(format!("0 -16 {slots} 116")) preserveAspectRatio="none" role="img" {
            @for (x, &(trace, is_flagged)) in traces.iter().enumerate() {
                g transform=(format!("translate({x})")) {
                    title { (description(trace, trace.accounts.first())) }
                    rect.rest width=(width) height="100" {}
                    @for (part, start, size) in trace.accounts.iter().take(1).flat_map(stack).filter(|part| part.2 >= 0.5) {
                        rect class=(look(part).1) y=(format!("{:.1}", 100.0 - start - size)) width=(width) height=(format!("{size:.1}")) {}
                    }
                    @if is_flagged { path.flag d="M-.3-15h1.6L.5-3z" {} }
                }
            }
        }
    }
}

/// The trace's slices, placed on the time `axis`.
pub(super) fn timeline(trace: &TraceReport, axis: Window) -> Markup {
    let (window, layers) = (trace.summary.timeline.window, layers(&trace.summary.timeline));
    let slices = layers[0].len();
    let scale = 1000.0 / axis.duration_us.max(1.0);
    let transform = format!(
        "translate({:.2}) scale({:.5} 1)",
        (window.start_us - axis.start_us) * scale,
        window.duration_us * scale / slices.max(1) as f64,
    );
    // Each layer is drawn as high as it and those below it together, and they then cover it.
    let outline = |top: usize| {
        let heights = (0..slices)
            .map(|slice| layers[..=top].iter().filter_map(|layer| layer.get(slice)).sum::<u32>().min(9));
        let steps =
            heights.dedup_with_count().map(|(width, height)| format!("V{}h{width}", 9 - height)).join("");
        format!("M0 9{steps}V9z")
    };
    html! {
        svg.timeline viewBox="0 0 1000 9" preserveAspectRatio="none" role="img" aria-label=(format!("Timeline of {}", trace.name)) {
            g transform=(transform) {
                rect.rest width=(slices) height="9" {}
                @for (top, class) in LAYERS.iter().enumerate().rev() { path class=(class) d=(outline(top)) {} }
            }
        }
    }
}
