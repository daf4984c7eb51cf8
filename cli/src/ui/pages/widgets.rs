//! The small parts that several pages use.

use maud::{Markup, html};

/// A page that has only a title and a few words.
pub fn message(title: &str, body: Markup) -> Markup {
    html! { section.message { h1 { (title) } (body) } }
}

/// Shows a state in words and with a sign, so that its colour is only a help.
pub fn badge(state: &str) -> Markup {
    let (class, sign) = match state {
        "Running" | "Tracing" | "Alive" | "Moving" => ("busy", "●"),
        "Finished" | "Succeeded" | "Healthy" | "Ready" => ("good", "✓"),
        "Errored" | "Failed" | "Faulty" | "Lost" | "Unreachable" | "Stalled" => ("bad", "✕"),
        "Aborted" | "PartiallySucceeded" | "Stale" | "Dead" | "Slow" => ("warn", "!"),
        _ => ("idle", "○"),
    };
    html! { span.badge.(class) { span aria-hidden="true" { (sign) } " " (state) } }
}

/// A table of these rows. A column whose name begins with `#` holds numbers.
pub fn table(columns: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll tabindex="0" { table.list {
            thead { tr { @for column in columns { th.number[column.starts_with('#')] scope="col" { (column.trim_start_matches('#')) } } } }
            tbody { (rows) }
        } }
    }
}

pub fn percent(value: Option<u32>) -> Markup {
    html! { @if let Some(value) = value { meter min="0" max="100" value=(value) aria-hidden="true" {} (value) "%" } @else { "–" } }
}

pub fn bytes(value: Option<u64>) -> String {
    value.map_or_else(|| "–".to_owned(), |value| indicatif::HumanBytes(value).to_string())
}

pub fn number(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "–".to_owned(), |value| value.to_string())
}

pub fn ago(time: Option<k8s_openapi::apimachinery::pkg::apis::meta::v1::Time>) -> Markup {
    html! { @if let Some(time) = time { time datetime=(time.0) title=(time.0) { (crate::output::age(Some(time.0))) " ago" } } @else { "–" } }
}
