//! The form that traces or inspects a run.

use std::time::Duration;

use gputrace_api::run::TrainingRunStatus as Status;
use gputrace_protocol::Candidate;
use gputrace_protocol::headroom::spoken;
use gputrace_protocol::limits::MAX_ITERATIONS;
use gputrace_protocol::plan::default_duration;
use maud::{Markup, html};

use crate::ui::models::Rights;

/// Enough to name a straggler, also when the first and the last step are cut. A report asks for as many.
const DEFAULT_ITERATIONS: u32 = 10;

/// Its empty duration is the operator's default, which it shows as far as the status tells.
pub fn form(path: &str, status: &Status, rights: Rights) -> Markup {
    let step = status.progress.as_ref().and_then(|progress| progress.step_us);
    let step = step.map(|micros| Duration::from_micros(micros.unsigned_abs()));
    let default =
        default_duration(&[Candidate { step, uses_gpu: status.gpu_count > 0, ..Candidate::default() }]);
    html! {
        // A refresh leaves a form as it is, unless the id around it changes.
        div id=(if rights.may_trace { "editor" } else { "viewer" }) { form #trace .card action={ "api/" (path) } {
            label { "Ranks" input name="ranks" placeholder="all, or 0,4-7" size="12"; }
            label { "By" select #by { option value="duration" { "duration" } option value="iterations" { "iterations" } } }
            label { "Duration" input name="duration" placeholder={ "about " (spoken(default)) } title="By default about six whole steps, as far as the job's limits allow" size="10"; }
            label hidden { "Steps" input name="iterations" type="number" value=(DEFAULT_ITERATIONS) min="1" max=(MAX_ITERATIONS) required disabled; }
            @if rights.may_trace {
                button.primary value="trace" { "Trace" }
                button value="why" title="Says which rank holds the job up, and at which line. It only reads." { "Why" }
            }
            button value="manifest" { "Show manifest" }
            @if !rights.may_trace { span.soft { "Tracing needs the role edit. You can take the manifest to Git." } }
            output aria-live="polite" {}
        } }
    }
}
