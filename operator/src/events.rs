//! Creates Events in the background, so that a slow API server does not hold up a trace.
//!
//! kube's `Recorder` would keep each Event in memory for minutes, and would take a second warning
//! for a repeat of the first.

use std::time::Duration;

use futures::{StreamExt, stream};
use gputrace_protocol::clip;
use gputrace_protocol::storage::short;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::core::ObjectMeta;
use kube::{Api, Client, ResourceExt};
use tokio::sync::mpsc;

use crate::identity;

/// The API server's limit for an Event's note.
const MAX_NOTE: usize = 1024;
/// Further Events are dropped. The status has all that they say.
const MAX_WAITING: usize = 1024;
const CREATED_AT_ONCE: usize = 8;
const CREATE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, strum::Display)]
pub enum Severity {
    Normal,
    Warning,
}

#[derive(Clone)]
pub struct Events(mpsc::Sender<Event>);

impl Events {
    /// Also gives the task that creates the Events.
    pub fn new(client: Client) -> (Self, impl Future<Output = ()>) {
        let (sender, mut waiting) = mpsc::channel::<Event>(MAX_WAITING);
        let create = move |event: Event| {
            let api = Api::<Event>::namespaced(client.clone(), &event.namespace().unwrap_or_default());
            async move {
                let created =
                    tokio::time::timeout(CREATE_TIMEOUT, api.create(&PostParams::default(), &event)).await;
                if let Ok(Err(error)) = created {
                    tracing::debug!(%error, "cannot record an Event");
                }
            }
        };
        (
            Self(sender),
            stream::poll_fn(move |task| waiting.poll_recv(task)).for_each_concurrent(CREATED_AT_ONCE, create),
        )
    }

    pub fn record(&self, object: ObjectReference, severity: Severity, reason: &str, note: &str) {
        let event = Event {
            metadata: ObjectMeta {
                namespace: object.namespace.clone(),
                generate_name: Some(format!(
                    "{}-",
                    short(object.name.as_deref().unwrap_or_default()).trim_end_matches(['-', '.'])
                )),
                ..ObjectMeta::default()
            },
            type_: Some(severity.to_string()),
            reason: Some(reason.to_owned()),
            note: Some(clip(note, MAX_NOTE)),
            action: Some("Trace".to_owned()),
            regarding: Some(object),
            event_time: Some(MicroTime(Timestamp::now())),
            reporting_controller: Some(identity::NAME.to_owned()),
            reporting_instance: Some(identity::NAME.to_owned()),
            ..Event::default()
        };
        if self.0.try_send(event).is_err() {
            tracing::debug!(reason, "too many Events wait; dropping one");
        }
    }
}
