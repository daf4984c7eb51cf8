//! `ui`: the dashboard, served on loopback with the user's own rights.
//!
//! A page is rendered here from the model that its JSON route gives. The browser only fetches it
//! again every two seconds, and patches what changed.

mod files;
mod guard;
mod history;
mod models;
mod pages;
mod prepared;
mod query;
mod routes;
pub mod server;
mod source;
