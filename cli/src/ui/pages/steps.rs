//! A run's step over time, with its traces and inspections marked, and what its triggers have found.
#![expect(clippy::cast_precision_loss, clippy::cast_possible_truncation, reason = "only for drawing")]

use gputrace_api::Mode;
use gputrace_api::progress::{Progress, ProgressState};
use gputrace_api::run::TrainingRunStatus as Status;
use gputrace_protocol::pace::{StepHistory, spoken_step};
use jiff::Timestamp;
use kube::ResourceExt;
use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

use super::widgets::{ago, badge, table};
use crate::progress;
use crate::ui::models::RunModel;

/// A stretch of the line: times in seconds since 1970, and steps in seconds.
type Line = Vec<(i64, f64)>;

pub fn steps(model: &RunModel, status: &Status) -> Markup {
    let Some(progress) = &status.progress else { return html! {} };
    let end = status.end_time.as_ref().map_or_else(Timestamp::now, |end| end.0).as_second();
    let lines = model
        .steps
        .as_ref()
        .filter(|steps| !steps.points.is_empty())
        .map_or_else(|| of_changes(progress, end), of_history);
    let requests = model
        .requests
        .iter()
        .filter_map(|request| Some((request.creation_timestamp()?.0, request.spec.mode)));
    let captures = status.captures.iter().map(|capture| (capture.time.0, capture.mode));
    let marks: Vec<_> = requests.chain(captures).map(|(time, mode)| (time.as_second(), mode)).collect();
    let (mut svg, last) = (String::new(), if status.end_time.is_some() { "end" } else { "now" });
    let baseline = progress.baseline_us.map(|micros| micros as f64 / 1e6);
    let is_drawn = !lines.is_empty() && draw(&mut svg, &lines, baseline, &marks, (end, last)).is_ok();
    html! {
        figure #steps {
            figcaption {
                h2 { "Step time " (badge(&progress.state.to_string())) }
                span {
                    (progress::figures(progress)) " " (progress.message)
                    @if progress.state != ProgressState::Unknown { span.soft { " " (progress::state(progress)) "." } }
                }
            }
            @if is_drawn {
                // It holds only numbers. The tables below list the same requests.
                div.plot aria-hidden="true" { (PreEscaped(svg)) }
                p.soft { @if baseline.is_some() { "The dashed line is the baseline. " } "T marks a trace, and I an inspection. A gap is a time in which no step ended." }
            }
        }
    }
}

/// The agents' points, in stretches without a gap.
fn of_history(history: &StepHistory) -> Vec<Line> {
    let longest_gap = |step: f64| history.interval_seconds as f64 * 2.0 + step * 2.0 + 2.0;
    let stretches =
        history.points.chunk_by(|a, b| (b.time.saturating_sub(a.time) as f64) < longest_gap(a.step_seconds));
    stretches.map(|stretch| stretch.iter().map(|point| (point.time, point.step_seconds)).collect()).collect()
}

/// Once the pods are gone, or for a user with no ticket, the status still has the step at each change of state.
fn of_changes(progress: &Progress, end: i64) -> Vec<Line> {
    let ends = progress.changes.iter().skip(1).map(|next| next.time.0.as_second()).chain([end]);
    let moving = progress
        .changes
        .iter()
        .zip(ends)
        .filter(|(change, _)| matches!(change.state, ProgressState::Moving | ProgressState::Slow));
    moving
        .filter_map(|(change, end)| {
            let step = change.step_us? as f64 / 1e6;
            Some(vec![(change.time.0.as_second(), step), (end, step)])
        })
        .collect()
}

/// The axis ends at `end`, and `last` is its label there.
fn draw(
    svg: &mut String,
    lines: &[Line],
    baseline: Option<f64>,
    marks: &[(i64, Mode)],
    (end, last): (i64, &str),
) -> Result<(), Box<dyn std::error::Error>> {
    let points = || lines.iter().flatten();
    let end = points().map(|point| point.0).fold(end, i64::max);
    let span = points().map(|point| end.saturating_sub(point.0)).fold(60, i64::max);
    let top = points().map(|point| point.1).chain(baseline).fold(0.001, f64::max) * 1.3;
    let (unit, name) = match span {
        ..300 => (1.0, "s"),
        300..18_000 => (60.0, "min"),
        _ => (3600.0, "h"),
    };
    let (at, left) = (|time: i64| time.saturating_sub(end) as f64 / unit, -span as f64 / unit);

    let root = SVGBackend::with_string(svg, (1080, 190)).into_drawing_area();
    let mut builder = ChartBuilder::on(&root);
    builder.margin(8).margin_right(22).x_label_area_size(18).y_label_area_size(62);
    let mut chart = builder.build_cartesian_2d(left..0.0, 0.0..top)?;
    let across = |x: &f64| if *x > -0.5 { last.to_owned() } else { format!("{} {name}", x.round() as i64) };
    let up = |y: &f64| if *y > 0.0 { spoken_step(*y) } else { "0".to_owned() };
    let mut mesh = chart.configure_mesh();
    mesh.x_labels(6).y_labels(4).max_light_lines(0).disable_x_mesh().set_all_tick_mark_size(3);
    mesh.bold_line_style(BLACK).axis_style(BLACK).label_style(("sans-serif", 14));
    mesh.x_label_formatter(&across).y_label_formatter(&up).draw()?;

    chart.draw_series(baseline.map(|step| PathElement::new([(left, step), (0.0, step)], GREEN)))?;
    for &(time, mode) in marks.iter().filter(|(time, _)| (left..=0.0).contains(&at(*time))) {
        chart.draw_series([PathElement::new([(at(time), 0.0), (at(time), top * 0.9)], RED)])?;
        let letter = Text::new(if mode.is_trace() { "T" } else { "I" }, (-3, -4), ("sans-serif", 14));
        chart.draw_series([EmptyElement::at((at(time), top)) + letter])?;
    }
    for line in lines {
        let line: Vec<_> = line.iter().map(|&(time, step)| (at(time), step)).collect();
        chart.draw_series(line.last().map(|&last| Circle::new(last, 2, BLUE.filled())))?;
        chart.draw_series([PathElement::new(line, BLUE.stroke_width(2))])?;
    }
    Ok(root.present()?)
}

pub fn captures(namespace: &str, status: &Status) -> Markup {
    let rows = html! {
        @for capture in status.captures.iter().rev() {
            tr {
                th scope="row" { a href={ "traces/" (namespace) "/" (capture.request) } { (capture.cause) } small { (capture.trigger) } }
                td { (ago(Some(capture.time.clone()))) }
                td.wide { (progress::outcome(capture)) }
            }
        }
    };
    html! { @if !status.captures.is_empty() { h2 { "Found by triggers" } (table(&["Cause", "Fired", "Verdict"], rows)) } }
}
