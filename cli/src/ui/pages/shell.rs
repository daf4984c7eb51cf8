//! The frame around every page, and the page for an error.

use http::StatusCode;
use maud::{DOCTYPE, Markup, html};

use super::widgets::message;
use crate::client::refusal::{Refusal, RefusalKind};
use crate::output::explain;

/// A link in the bar at the top.
pub struct Tab {
    path: &'static str,
    label: &'static str,
}

const TRACES_TAB: Tab = Tab { path: "traces", label: "Traces" };
pub const CLUSTER_TABS: &[Tab] =
    &[Tab { path: "runs", label: "Runs" }, TRACES_TAB, Tab { path: "nodes", label: "Nodes" }];
pub const DISK_TABS: &[Tab] = &[TRACES_TAB];

/// What every URL gives at first. The script fills `<main>`.
pub fn shell(token: &str, perfetto_url: &str, tabs: &[Tab], section: Option<&str>) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta name="color-scheme" content="light dark";
                title { "gputrace" }
                base href={ "/" (token) "/" };
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="app.css";
                script type="module" src="app.js" {}
            }
            body data-perfetto=(perfetto_url) {
                header.top {
                    a.brand href="./" { img src="icon.svg" alt="" width="20" height="20"; "gputrace" }
                    nav aria-label="Pages" {
                        @for Tab { path, label } in tabs {
                            a href=(path) aria-current=[(section.unwrap_or(tabs[0].path) == *path).then_some("page")] { (label) }
                        }
                    }
                }
                p #banner .notice role="alert" hidden {}
                main aria-busy="true" {
                    (message("Loading…", html! { p { "If this lasts, check that " code { "kubectl" } " reaches the cluster. Large traces on disk take a few seconds." } }))
                }
            }
        }
    }
}

/// Says what went wrong, and what to do about it.
pub fn error_page(code: StatusCode, error: &anyhow::Error) -> Markup {
    let (title, next) = match code.as_u16() {
        404 if Refusal::kind_of(error) == RefusalKind::NotInstalled => (
            "gputrace is not installed",
            html! {
                "Once it is, this page goes on by itself. To look at traces on disk meanwhile, run " code { "kubectl gputrace ui DIR" } "."
            },
        ),
        404 if Refusal::kind_of(error) == RefusalKind::NoTracesOnDisk => {
            ("No traces here yet", html! { "This page shows them as soon as there are any." })
        }
        400 => (
            "That cannot be looked up",
            html! { "Go back and correct it, or " a href="./" { "go to the first page" } "." },
        ),
        401 => (
            "Your credentials were refused",
            html! { "Log in to the cluster again. If this page does not go on by itself, restart the dashboard." },
        ),
        403 => (
            "You may not see this",
            html! {
                "Ask an administrator for a role in that namespace, or start with " code { "kubectl gputrace ui -n NAMESPACE" } " for one of your own."
            },
        ),
        404 | 410 => {
            ("Not found", html! { "It may have expired. " a href="./" { "Go to the first page" } "." })
        }
        _ => (
            "The cluster does not answer",
            html! { "This page tries again by itself. " code { "kubectl gputrace doctor" } " finds the broken link." },
        ),
    };
    message(title, html! { p.cause { (explain(error)) } p { (next) } })
}
