//! A Job of four real ranks on two nodes, with no variable of libkineto's.

use serde_json::{Value, json};

use super::node::nodes;
use super::trainer::Trainer;
use crate::api;
use crate::command::until;
use crate::sandbox::Sandbox;

/// `job/stuck` in a namespace.
pub struct ForkedJob<'a> {
    team: &'a Sandbox,
    /// The first has the ranks 0 and 1.
    pub pods: Vec<String>,
}

impl<'a> ForkedJob<'a> {
    /// Runs a case of a script in the namespace's workloads, and waits until it is at its fault.
    /// `container` is merged into the pods' one container.
    pub fn start(team: &'a Sandbox, script: &str, case: &str, container: Value) -> Self {
        let selector =
            json!({"batch.kubernetes.io/job-name": "stuck", "batch.kubernetes.io/job-completion-index": "0"});
        let service = json!({"metadata": {"name": "stuck"}, "spec": {"selector": selector, "ports": [{"port": 29500}]}});
        let address = api::create(&team.core_path("services"), &service)["spec"]["clusterIP"].take();

        let command = ["python", "/workloads/forked.py", &format!("/workloads/{script}"), case, "/tmp"];
        let variables = [
            ("RANKS", "2"),
            ("MASTER_ADDR", address.as_str().unwrap()),
            ("GLOO_SOCKET_IFNAME", "eth0"),
            ("USER", "trainer"),
            ("TOKEN", "a-secret-variable"),
        ];
        let pod = Trainer::bare("", &command).starting_first().volume(
            "workloads",
            "/workloads",
            json!({"configMap": {"name": "workloads"}}),
        );
        let mut pod =
            variables.into_iter().fold(pod, |pod, (name, value)| pod.env(name, value)).container(container).0;
        let (spec, labels) = (&mut pod["spec"], json!({"test": "stuck"}));
        spec["nodeName"].take();
        let on_test_nodes = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": nodes()});
        spec["affinity"] = json!({
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [on_test_nodes]}]}},
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": labels}}]},
        });
        let template = json!({"metadata": {"labels": labels}, "spec": spec});
        let spec = json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2, "backoffLimitPerIndex": 0, "template": template});
        team.create_all([json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "stuck", "labels": labels}, "spec": spec})]);

        let pods = until("the job's pods", || {
            let listed = api::get(&team.core_path("pods?labelSelector=test=stuck")).ok()?;
            let names = listed["items"]
                .as_array()?
                .iter()
                .filter_map(|pod| pod["metadata"]["name"].as_str().map(str::to_owned));
            Some(names.collect::<Vec<_>>()).filter(|pods| pods.len() == 2)
        });
        for pod in &pods {
            team.until_logged(pod, "step ready");
        }
        Self { team, pods }
    }

    /// The part of a container that sets these variables.
    pub fn with(variables: &[(&str, &str)]) -> Value {
        json!({"env": variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Vec<_>>()})
    }

    /// Tells the ranks to lose time, as in `2 data 25`: the rank or `all`, the place, and the percent of a step.
    pub fn direct(&self, order: &str) {
        for pod in &self.pods {
            self.team.exec(pod, &format!("echo {order} >/tmp/slow.new && mv /tmp/slow.new /tmp/slow")).run();
        }
    }
}
