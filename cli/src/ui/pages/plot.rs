//! A figure over time, as SVG. The style sheet replaces its colours, for light and dark.
#![expect(
    clippy::cast_precision_loss,
    clippy::cast_possible_truncation,
    clippy::cast_sign_loss,
    reason = "only for drawing"
)]

use jiff::Timestamp;
use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

use crate::ui::history::{HISTORY_LENGTH, Moment};

/// Samples further apart than this many seconds have a gap between them.
const GAP_SECONDS: f64 = 10.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Percent,
    Bytes,
}

impl Unit {
    pub fn show(self, value: u64) -> String {
        match self {
            Self::Percent => format!("{value}%"),
            Self::Bytes if value < 1 << 30 => format!("{} MiB", value >> 20),
            Self::Bytes => format!("{:.1} GiB", value as f64 / f64::from(1 << 30)),
        }
    }
}

/// Plots one figure's median over time, in a band from its least to its greatest value.
pub fn figure(title: &str, unit: Unit, history: &[Moment], pick: fn(&Moment) -> Option<[u64; 3]>) -> Markup {
    let now = history.last().map_or_else(Timestamp::now, |last| last.time);
    let points: Vec<_> = history
        .iter()
        .filter_map(|moment| Some((moment.time.duration_since(now).as_secs_f64(), pick(moment)?)))
        .collect();
    let mut svg = String::new();
    let drawn = draw(&mut svg, unit, &points).is_ok();
    html! {
        figure {
            figcaption {
                h2 { (title) }
                @if let Some((_, [least, median, most])) = points.last() {
                    span { "median " b { (unit.show(*median)) } span.soft { ", workers from " (unit.show(*least)) " to " (unit.show(*most)) } }
                }
            }
            // It holds only numbers.
            div.plot aria-hidden="true" { @if drawn { (PreEscaped(svg)) } }
        }
    }
}

fn draw(svg: &mut String, unit: Unit, points: &[(f64, [u64; 3])]) -> Result<(), Box<dyn std::error::Error>> {
    let most = points.iter().map(|(_, [.., most])| *most).max().unwrap_or(0);
    let (scale, suffix, floor) = match unit {
        Unit::Percent => (1.0, "%", 100.0),
        Unit::Bytes if most < 2 << 30 => (f64::from(1 << 20), " MiB", 100.0),
        Unit::Bytes => (f64::from(1 << 30), " GiB", 1.0),
    };
    let top = (most as f64 / scale * if unit == Unit::Bytes { 1.15 } else { 1.0 }).max(floor);
    let span = points.first().map_or(0.0, |(time, _)| -time).clamp(60.0, HISTORY_LENGTH.as_secs_f64());

    let root = SVGBackend::with_string(svg, (520, 170)).into_drawing_area();
    let mut chart = ChartBuilder::on(&root)
        .margin(8)
        .margin_right(18)
        .x_label_area_size(18)
        .y_label_area_size(58)
        .build_cartesian_2d(-span..0.0, 0.0..top)?;
    let (across, up) = (
        |x: &f64| if *x > -0.5 { "now".to_owned() } else { format!("{x:.0} s") },
        |y: &f64| format!("{}{suffix}", *y as u64),
    );
    let mut mesh = chart.configure_mesh();
    mesh.x_labels(5)
        .y_labels(4)
        .max_light_lines(0)
        .disable_x_mesh()
        .set_all_tick_mark_size(3)
        .bold_line_style(BLACK)
        .axis_style(BLACK);
    mesh.label_style(("sans-serif", 14)).x_label_formatter(&across).y_label_formatter(&up).draw()?;
    for stretch in points.chunk_by(|a, b| b.0 - a.0 < GAP_SECONDS) {
        let line =
            |index: usize| stretch.iter().map(move |(time, values)| (*time, values[index] as f64 / scale));
        chart.draw_series([Polygon::new(line(0).chain(line(2).rev()).collect::<Vec<_>>(), BLUE.mix(0.2))])?;
        chart.draw_series([PathElement::new(line(1).collect::<Vec<_>>(), BLUE.stroke_width(2))])?;
        chart.draw_series(line(1).next_back().map(|last| Circle::new(last, 3, BLUE.filled())))?;
    }
    Ok(root.present()?)
}
