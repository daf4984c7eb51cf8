//! The upgrade from the previous release, through each mix of old and new programs.
//!
//! `scripts/previous-release.sh` fills the folder that `GPUTRACE_TEST_PREVIOUS` names.

use std::path::PathBuf;

use gputrace_api::TraceState;
use gputrace_api::run::RunState::{Aborted, Running};
use gputrace_api::storage::StorageState;
use gputrace_tests::cluster::{
    self, Process, Trainer, chart_values, events, helm_release, nodes, patch_agents,
};
use gputrace_tests::plugin::{User, open_trace};
use gputrace_tests::s3::S3;
use gputrace_tests::{Program, Sandbox, Status, api, kubectl, merged, program, traces, until};
use serde_json::{Value, json};

use crate::pod;

const PODS: [&str; 2] = ["a", "b"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Release {
    Previous,
    Current,
}
use Release::{Current, Previous};

fn previous_folder() -> PathBuf {
    std::env::var_os("GPUTRACE_TEST_PREVIOUS").expect("run this with `make test-long`").into()
}

impl Release {
    fn values(self, more: Value) -> Value {
        match self {
            Previous => merged(chart_values(more), json!({"image": {"tag": "previous"}})),
            Current => chart_values(more),
        }
    }

    fn image(self) -> String {
        let image = &self.values(json!({}))["image"];
        format!("{}:{}", image["repository"].as_str().unwrap(), image["tag"].as_str().unwrap())
    }

    /// Gives the cluster this release's chart, and waits for its operator.
    fn install(self, values: Value) {
        let chart = match self {
            Previous => previous_folder().join("source/charts/gputrace"),
            Current => "charts/gputrace".into(),
        };
        let upgrade = helm_release("upgrade --install --force-conflicts --values=- gputrace");
        upgrade.args([chart]).input(self.values(values)).run();
        kubectl("--namespace=gputrace rollout status deployment/gputrace-operator --timeout=150s").run();
    }

    fn plugin(self, user: &User, words: &str) -> Program {
        match self {
            Previous => user.command(program(previous_folder().join("bin/kubectl-gputrace")), words),
            Current => user.plugin(words),
        }
    }
}

/// Asserts which release the operator runs, and which the agent of each node.
#[track_caller]
fn assert_running(operator: Release, agents: [Release; 2]) {
    let image = |process: Process| {
        let pod = api::get(&format!("/api/v1/namespaces/gputrace/pods/{}", process.pod)).unwrap();
        pod["spec"]["containers"][0]["image"].as_str().unwrap().to_owned()
    };
    assert_eq!(image(Process::leader()), operator.image());
    assert_eq!(nodes().each_ref().map(|node| image(Process::agent(node))), agents.map(Release::image));
}

/// Replaces a node's agent by one of the `DaemonSet`'s latest template.
fn replace_agent(node: usize) {
    kubectl(&format!("--namespace=gputrace delete pod/{}", Process::agent(&nodes()[node]).pod)).run();
    Process::agent(&nodes()[node]);
}

/// A finished request of both pods, as it was when it was made.
struct Capture {
    name: &'static str,
    /// Absent once the request is deleted.
    status: Option<Status>,
    files: Vec<Vec<u8>>,
}

struct Team {
    sandbox: Sandbox,
    user: User,
    captures: Vec<Capture>,
}

impl Team {
    fn downloaded(&self, folder: &str) -> Vec<Vec<u8>> {
        self.user.files(folder).iter().map(|file| std::fs::read(file).unwrap()).collect()
    }

    /// Traces both pods with a release's plugin, and remembers the result.
    fn capture(&mut self, plugin: Release, name: &'static str, place: StorageState) {
        plugin.plugin(&self.user, &format!("run -l test=trainer --name {name} --output-dir {name}")).run();
        self.sandbox.status_when(name, "its storage", |status| {
            status.phase.is_finished()
                && status.storage.as_ref().is_some_and(|storage| storage.state == place)
        });
        let status = self.sandbox.succeeded(name);
        assert_eq!(status.summary.as_ref().map(|summary| summary.traces), Some(2), "{status:?}");
        let work = |(file, pod): (&PathBuf, &str)| events(&open_trace(file), &format!("work of {pod}")).len();
        let counts: Vec<_> = self.user.files(name).iter().zip(PODS).map(work).collect();
        assert!(counts.len() == 2 && !counts.contains(&0), "{name}: {counts:?}");
        self.captures.push(Capture { name, status: Some(status), files: self.downloaded(name) });
    }

    /// Asserts that each request so far is as it was, and that a release's plugin gets the same files.
    fn assert_whole(&self, plugin: Release) {
        for Capture { name, status, files } in &self.captures {
            if let Some(then) = status {
                let now = self.sandbox.status(name);
                assert_eq!(
                    (now.phase, &now.conditions, &now.summary, &now.trace_path, traces(&now)),
                    (then.phase, &then.conditions, &then.summary, &then.trace_path, traces(then))
                );
                assert_eq!(
                    now.storage.map(|storage| storage.state),
                    then.storage.as_ref().map(|storage| storage.state)
                );
            }
            std::fs::remove_dir_all(self.user.path(name)).unwrap();
            plugin.plugin(&self.user, &format!("get {name} --output-dir {name}")).run();
            assert!(self.downloaded(name) == *files, "the {plugin:?} plugin got other files of {name}");
        }
    }

    /// Asserts that a release's plugin sees both pods' processes, runs and nodes, and finds nothing broken.
    fn assert_visible(&self, plugin: Release) {
        let command = |words: &str| plugin.plugin(&self.user, words);
        let count = |words: &str, list: &str| command(words).json()[list].as_array().unwrap().len();
        until("both workers' figures", || (count("top", "workers") == 2).then_some(()));
        assert_eq!((count("ps", "processes"), count("runs", "items")), (2, 3));
        assert!(command("list").run().contains("on-node"));
        let listed = command("nodes").run();
        assert!(nodes().iter().all(|node| listed.contains(node)), "{listed}");
        for pod in PODS {
            command(&format!("doctor {pod}")).run();
        }
    }

    /// Each run, by pod, with what an upgrade must leave alone.
    fn runs(&self) -> Vec<Value> {
        let lasting = |pod| {
            let run = self.sandbox.run_of(pod).unwrap();
            let status = run.status.unwrap();
            json!([
                run.metadata.uid,
                status.state,
                status.detail,
                status.start_time,
                status.end_time,
                status.attempts
            ])
        };
        ["a", "b", "ended"].map(lasting).to_vec()
    }
}

/// Installs the previous release on a cluster with no trace of gputrace, and starts the pods.
fn start_on_previous_release() -> Team {
    helm_release("uninstall gputrace --ignore-not-found --wait").run();
    kubectl("delete --filename=crds --ignore-not-found").run();
    until("its pods to go", || {
        kubectl("--namespace=gputrace get pods --output=name").run().is_empty().then_some(())
    });
    for node in nodes() {
        cluster::on_node(node, "rm -rf /proc/1/root/var/lib/gputrace").run();
    }
    kubectl("apply --filename=examples/gitops/namespace.yaml").run();
    Previous.install(json!({}));
    cluster::until_rolled_out();

    let sandbox = Sandbox::create().with_workloads();
    let rank =
        |rank: usize| Trainer::new(PODS[rank], "trainer.py serve").on(rank).env("RANK", &rank.to_string());
    sandbox.start([rank(0), rank(1), Trainer::new("ended", "bulk.py 1 1")]);
    for pod in ["a", "b", "ended"] {
        sandbox.run_when(pod, |run| run.state == Running);
    }
    sandbox.kubectl("delete pod/ended").run();
    sandbox.run_when("ended", |run| run.state == Aborted);
    Team { user: sandbox.user("edit"), sandbox, captures: Vec::new() }
}

#[test]
fn an_upgrade_keeps_requests_runs_and_traces_and_each_mix_of_releases_works() {
    let mut team = start_on_previous_release();
    team.capture(Previous, "on-node", StorageState::OnNode);
    team.capture(Previous, "deleted-on-node", StorageState::OnNode);
    let s3 = S3::start();
    Previous.install(s3.values(json!({})));
    cluster::until_rolled_out();
    team.capture(Previous, "in-bucket", StorageState::Uploaded);
    team.capture(Previous, "deleted-in-bucket", StorageState::Uploaded);
    for capture in team.captures.iter_mut().filter(|capture| capture.name.starts_with("deleted")) {
        team.sandbox.kubectl(&format!("delete gtr/{}", capture.name)).run();
        capture.status = None;
    }
    assert_running(Previous, [Previous, Previous]);
    team.assert_whole(Previous);
    let runs = team.runs();

    // From here on, an agent stays until the test replaces it. The CRDs and roles are still the old ones.
    let container = json!({"name": "agent", "image": Current.image()});
    patch_agents(
        json!({"updateStrategy": {"type": "OnDelete"}, "template": {"spec": {"containers": [container]}}}),
    );
    replace_agent(1);
    assert_running(Previous, [Previous, Current]);
    team.capture(Previous, "new-agent", StorageState::Uploaded);
    team.assert_visible(Previous);
    team.assert_whole(Previous);
    team.assert_whole(Current);

    Current.install(s3.values(json!({})));
    assert_running(Current, [Previous, Current]);
    team.capture(Current, "old-agent", StorageState::Uploaded);
    team.assert_visible(Current);
    team.assert_whole(Current);

    // The new agent takes this trace up from the old one's journal.
    let in_flight = team.sandbox.request(pod("a", json!({"duration": "15s"})));
    team.sandbox.until_all(&in_flight, TraceState::Recording);
    replace_agent(0);
    patch_agents(json!({"updateStrategy": {"type": "RollingUpdate"}}));
    cluster::until_rolled_out();
    assert_running(Current, [Current, Current]);
    assert_eq!(team.sandbox.succeeded(&in_flight).attempt, 1);

    team.capture(Previous, "old-plugin", StorageState::Uploaded);
    for plugin in [Previous, Current] {
        team.assert_visible(plugin);
        team.assert_whole(plugin);
    }
    assert_eq!(team.runs(), runs);
    let listed = team.sandbox.run_when("a", |run| run.traces.iter().any(|name| name == "old-plugin")).traces;
    assert!(
        ["on-node", "in-bucket"].iter().all(|name| listed.iter().any(|listed| listed == name)),
        "{listed:?}"
    );
    let captures = team.captures.len();
    assert_eq!(PODS.map(|pod| team.sandbox.times_traced(pod)), [captures + 1, captures]);
    for pod in PODS {
        team.sandbox.assert_unharmed(pod);
    }
}
