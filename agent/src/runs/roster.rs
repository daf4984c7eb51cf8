//! The workers on this node, for the operator.
//!
//! A worker stays listed for as long as its process lives, also while it is frozen or the agent
//! has just restarted. So the operator can take one that is absent for dead.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use gputrace_kineto::HostPid;
use gputrace_node::artifacts::data_folder::{DataFolder, JOURNAL};
use gputrace_node::host::process;
use gputrace_node::processes::census::{Census, Scan};
use gputrace_node::telemetry::logs::Logs;
use gputrace_protocol::{Assignment, Event, Member, Roster, RosterPod};
use parking_lot::{Condvar, Mutex};
use tokio::sync::broadcast;

use crate::runs::members::members;
use crate::runs::scout::Scout;

/// A process's role can change for this long after its start.
const SETTLING_TIME: Duration = Duration::from_mins(1);
const REFRESH_INTERVAL: Duration = Duration::from_mins(5);

/// Keeps the roster: in memory, on disk, and with the operators that listen.
pub struct WorkerIndex {
    node: String,
    data: DataFolder,
    logs: Arc<Logs>,
    events: broadcast::Sender<Event>,
    roster: Mutex<Arc<Roster>>,
    changed: Condvar,
    scout: Mutex<Scout>,
    last_refresh: Mutex<Option<(ChangeKey, Instant)>>,
}

/// What is cheap to see, and changes when the roster may have: each pid with the GPUs that it holds.
type ChangeKey = BTreeSet<(HostPid, Vec<i64>)>;

impl WorkerIndex {
    /// Begins with the roster that an earlier agent left.
    pub fn open(node: String, data: DataFolder, logs: Arc<Logs>, events: broadcast::Sender<Event>) -> Self {
        let saved = std::fs::read(file(&data)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let roster: Roster = saved.unwrap_or_default();
        assign_logs(&logs, &roster);
        Self {
            node,
            data,
            logs,
            events,
            roster: Mutex::new(Arc::new(roster)),
            changed: Condvar::new(),
            scout: Mutex::default(),
            last_refresh: Mutex::default(),
        }
    }

    pub fn roster(&self) -> Arc<Roster> {
        Arc::clone(&self.roster.lock())
    }

    /// Blocks while the roster is empty.
    pub fn wait_for_workers(&self) {
        self.changed.wait_while(&mut self.roster.lock(), |roster| roster.pods.is_empty());
    }

    /// Drops the workers that have ended, and looks for new ones if there may be any.
    pub fn refresh(&self, census: &Census, scan: &Scan) {
        let pollers: Vec<_> = census.registry.pollers().iter().map(|polling| polling.process.id).collect();
        let sample = census.gpus.watcher.sample();
        let holders =
            sample.iter().flat_map(|sample| sample.processes()).map(|(_, process)| HostPid(process.pid));
        let with_gpus = |pid| (pid, census.gpus.held_by(pid).into_iter().map(|gpu| gpu.index).collect());
        let others = self.scout.lock().workers(scan, &census.pods);
        let key: ChangeKey =
            pollers.iter().map(|id| id.pid).chain(holders).chain(others).map(with_gpus).collect();

        let mut last = self.last_refresh.lock();
        let is_due = last.as_ref().is_none_or(|(seen, at)| *seen != key || at.elapsed() > REFRESH_INTERVAL)
            || pollers.iter().any(|&id| process::age(id) < SETTLING_TIME);
        let mut found = Vec::new();
        if is_due {
            found = members(census, scan, &self.node, key.iter().map(|(pid, _)| *pid));
            *last = Some((key, Instant::now()));
        }
        self.change(|roster| {
            merge(roster, found, |member| process::is_alive(process::from_wire(member.process)));
        });
    }

    /// Notes whose GPU log each pod's samples go to.
    pub fn assign(&self, assignments: &[Assignment]) {
        self.change(|roster| {
            for Assignment { pod_uid, log } in
                assignments.iter().filter(|assignment| assignment.log.is_valid())
            {
                if let Some(pod) = roster.pods.get_mut(pod_uid) {
                    pod.log = Some(log.clone());
                }
            }
        });
    }

    fn change(&self, change: impl FnOnce(&mut Roster)) {
        let mut current = self.roster.lock();
        let mut roster = Roster::clone(&current);
        change(&mut roster);
        if roster == **current {
            return;
        }
        let bytes = serde_json::to_vec(&roster).unwrap_or_default();
        if let Err(error) = self.data.replace(&file(&self.data), &bytes) {
            tracing::warn!(%error, "cannot note the workers");
        }
        assign_logs(&self.logs, &roster);
        // An operator that is not listening gets it when it connects.
        let _ = self.events.send(Event::Roster(roster.clone()));
        *current = Arc::new(roster);
        self.changed.notify_all();
    }
}

fn file(data: &DataFolder) -> PathBuf {
    data.join(JOURNAL).join("roster")
}

fn assign_logs(logs: &Logs, roster: &Roster) {
    let assigned = roster.pods.values().filter_map(|pod| Some((pod.log.as_ref()?, &pod.members)));
    logs.assign(assigned.flat_map(|(log, members)| {
        members.iter().map(move |member| (log, HostPid(member.process.host_pid)))
    }));
}

fn merge(roster: &mut Roster, found: Vec<(String, RosterPod)>, is_alive: impl Fn(&Member) -> bool) {
    for (uid, RosterPod { namespace, name, members, .. }) in found {
        let pod = roster.pods.entry(uid).or_insert(RosterPod { namespace, name, ..RosterPod::default() });
        let mut all: BTreeMap<_, _> = pod.members.drain(..).map(|member| (member.process, member)).collect();
        for mut member in members {
            // It is worked out from the uptime, and so differs a little each time.
            if let Some(known) = all.remove(&member.process) {
                member.worker.start_time = known.worker.start_time;
            }
            all.insert(member.process, member);
        }
        pod.members = all.into_values().collect();
    }
    roster.pods.retain(|_, pod| {
        pod.members.retain(&is_alive);
        !pod.members.is_empty()
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As release 0.1 writes it.
    const STORED: &str = r#"{"pods": {"u1": {"namespace": "team", "name": "a", "log": null, "members": [
        {"process": {"hostPid": 7, "startTime": 1}, "isWorker": true, "worker": {"rank": 0}},
        {"process": {"hostPid": 8, "startTime": 1}, "isWorker": true, "worker": {"rank": 1}}]}}}"#;

    #[test]
    fn a_worker_that_no_longer_polls_stays_until_its_process_ends() {
        let mut roster: Roster = serde_json::from_str(STORED).unwrap();
        merge(&mut roster, Vec::new(), |member| member.process.host_pid == 8);
        assert_eq!(
            roster.pods["u1"].members.iter().map(|member| member.worker.rank).collect::<Vec<_>>(),
            [Some(1)]
        );
        merge(&mut roster, Vec::new(), |_| false);
        assert!(roster.pods.is_empty());
    }
}
