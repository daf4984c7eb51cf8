//! Every status that a namespace's requests have had, recorded with one watch.
//!
//! A wait reads this record, so it cannot miss a state that has already passed.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, Weak};
use std::time::Duration;

use serde_json::Value;

use crate::api;
use crate::command::wait_timeout;
use crate::status::Status;

/// The watch is made again this often, which is when its thread sees that the history was dropped.
const WATCH_SECONDS: u32 = 20;
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Timeline {
    statuses: Vec<Status>,
    /// The index of the status that ended the last wait.
    reached: usize,
}

#[derive(Default)]
pub struct History {
    /// By the request's uid.
    timelines: Mutex<HashMap<String, Timeline>>,
    changed: Condvar,
}

impl History {
    /// Records the changes to a collection of requests since `created` was made, or else from now on.
    pub fn record(collection: String, created: Option<&Value>) -> Arc<Self> {
        let version = created.and_then(version_of);
        let history = Arc::default();
        let weak = Arc::downgrade(&history);
        std::thread::spawn(move || watch(&weak, &collection, version));
        history
    }

    pub fn statuses(&self, uid: &str) -> Vec<Status> {
        self.timelines.lock().unwrap().get(uid).map(|timeline| timeline.statuses.clone()).unwrap_or_default()
    }

    /// Waits for the first status that `matches`, from the one that ended the last wait on.
    pub fn next(&self, uid: &str, matches: impl Fn(&Status) -> bool) -> Option<Status> {
        let mut found = None;
        let is_missing = |timelines: &mut HashMap<String, Timeline>| {
            let timeline = timelines.entry(uid.to_owned()).or_default();
            if let Some(offset) = timeline.statuses[timeline.reached..].iter().position(&matches) {
                timeline.reached += offset;
                found = Some(timeline.statuses[timeline.reached].clone());
            }
            found.is_none()
        };
        drop(self.changed.wait_timeout_while(self.timelines.lock().unwrap(), wait_timeout(), is_missing));
        found
    }

    /// Asserts that no request's phase or conditions changed after it had finished.
    pub fn assert_finished_stays_finished(&self) {
        for timeline in self.timelines.lock().unwrap().values() {
            let mut finished = timeline.statuses.iter().skip_while(|status| !status.phase.is_finished());
            let Some(first) = finished.next() else { continue };
            let changed =
                finished.find(|later| (later.phase, &later.conditions) != (first.phase, &first.conditions));
            assert_eq!(changed, None, "a request changed after it had finished as {first:?}");
        }
    }

    fn add(&self, request: &mut Value) {
        let status: Status = serde_json::from_value(request["status"].take()).unwrap();
        let uid = request["metadata"]["uid"].as_str().unwrap().to_owned();
        let mut timelines = self.timelines.lock().unwrap();
        let statuses = &mut timelines.entry(uid).or_default().statuses;
        if statuses.last() != Some(&status) {
            statuses.push(status);
            self.changed.notify_all();
        }
    }
}

/// Adds the present state of each request, and gives the version to watch from.
fn list(history: &Weak<History>, collection: &str) -> Option<String> {
    let (mut listed, history) = (api::get(collection).ok()?, history.upgrade()?);
    listed["items"].as_array_mut()?.iter_mut().for_each(|request| history.add(request));
    version_of(&listed)
}

fn version_of(object: &Value) -> Option<String> {
    object["metadata"]["resourceVersion"].as_str().map(str::to_owned)
}

fn watch(history: &Weak<History>, collection: &str, mut version: Option<String>) {
    while history.strong_count() > 0 {
        version = version.or_else(|| list(history, collection));
        let path = version.as_ref().map(|from| {
            format!("{collection}?watch=1&allowWatchBookmarks=1&timeoutSeconds={WATCH_SECONDS}&resourceVersion={from}")
        });
        let lines = path.iter().flat_map(|path| api::lines(path));
        for mut event in lines.map_while(|line| serde_json::from_str::<Value>(&line).ok()) {
            let Some(history) = history.upgrade() else { return };
            // An error has no version. It says that ours is too old, as after the API server's restart.
            version = version_of(&event["object"]);
            if event["type"] == "ADDED" || event["type"] == "MODIFIED" {
                history.add(&mut event["object"]);
            }
        }
        std::thread::sleep(RECONNECT_PAUSE);
    }
}
