//! Pods that run the test workloads.

use serde_json::{Map, Value, json};

use super::chart::install;
use super::node::{nodes, pytorch_image};
use crate::api;
use crate::command::{Program, kubectl, program, repository, until};
use crate::json::merged;
use crate::sandbox::Sandbox;

/// The manifests of `examples/job`, with the tests' image.
pub fn example_job() -> String {
    let with_image = |line: &str| {
        line.split_once("image: ")
            .map_or(line.to_owned(), |(start, _)| format!("{start}image: {}", pytorch_image()))
    };
    // Its ranks wait for each other, so one that starves beside other tests' pods stops them all.
    let job = kubectl("kustomize examples/job").run().replace("cpu: 100m", "cpu: 400m");
    job.lines().map(with_image).collect::<Vec<_>>().join("\n")
}

/// A pod that runs `tests/workloads/`, as uid 1000 with a 1 s poll.
#[derive(Clone)]
pub struct Trainer(pub Value);

impl Trainer {
    /// `command` is a program of `tests/workloads/` with its arguments, such as `trainer.py serve`.
    pub fn new(name: &str, command: &str) -> Self {
        Self::running(name, &format!("python /workloads/{command}").split(' ').collect::<Vec<_>>())
    }

    pub fn running(name: &str, command: &[&str]) -> Self {
        let trainer = Self::bare(name, command)
            .env("KINETO_USE_DAEMON", "1")
            .env("KINETO_CONFIG", "/workloads/libkineto.conf");
        trainer.volume("workloads", "/workloads", json!({"configMap": {"name": "workloads"}}))
    }

    /// Two ranks of `shaped.py` with these arguments, which meet on loopback.
    pub fn two_ranks(name: &str, arguments: &str) -> Self {
        let script =
            format!("for rank in 0 1; do RANK=$rank python /workloads/shaped.py {arguments} & done; wait");
        let variables = [
            ("WORLD_SIZE", "2"),
            ("MASTER_ADDR", "127.0.0.1"),
            ("MASTER_PORT", "29500"),
            ("GLOO_SOCKET_IFNAME", "lo"),
        ];
        let trainer = Self::running(name, &["sh", "-c", &script]).starting_first();
        variables.into_iter().fold(trainer, |trainer, (name, value)| trainer.env(name, value))
    }

    /// A server with a file named like a GPU's device open, which only root can make.
    pub fn with_pretend_gpu(name: &str) -> Self {
        Self::new(name, "trainer.py serve pretend-gpu")
            .with(json!({"spec": {"securityContext": {"runAsUser": 0}}}))
    }

    /// Makes its profiler take this long to attach. The namespace needs [`Sandbox::with_slow_attach`].
    pub fn attaching_in(self, millis: u32) -> Self {
        let preloaded =
            self.env("LD_PRELOAD", "/attach/slow_attach.so").env("ATTACH_MS", &millis.to_string());
        preloaded.volume("attach", "/attach", json!({"configMap": {"name": "attach"}}))
    }

    /// With no variable and no volume.
    pub fn bare(name: &str, command: &[&str]) -> Self {
        Self(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"test": "trainer"}}, "spec": {
                "nodeName": nodes()[0], "restartPolicy": "Never", "terminationGracePeriodSeconds": 0,
                "securityContext": {"runAsUser": 1000, "runAsGroup": 1000},
                "containers": [{"name": "main", "image": pytorch_image(), "command": command}],
            }}),
        )
        // With no request, any busy neighbour starves the pod, and libkineto then drops traces.
        .container(json!({"resources": {"requests": {"cpu": "25m"}}}))
    }

    pub fn with(self, pod: Value) -> Self {
        Self(merged(self.0, pod))
    }

    pub fn container(mut self, patch: Value) -> Self {
        let container = &mut self.0["spec"]["containers"][0];
        *container = merged(container.take(), patch);
        self
    }

    /// Lets it start quickly on a busy machine, for a request that is made before the process works.
    pub fn starting_first(self) -> Self {
        self.container(json!({"resources": {"requests": {"cpu": "300m"}}}))
    }

    pub fn on(self, node: usize) -> Self {
        self.with(json!({"spec": {"nodeName": nodes()[node]}}))
    }

    pub fn env(self, name: &str, value: &str) -> Self {
        self.container(json!({"env": [{"name": name, "value": value}]}))
    }

    pub fn volume(self, name: &str, path: &str, source: Value) -> Self {
        let with_mount = self.container(json!({"volumeMounts": [{"name": name, "mountPath": path}]}));
        with_mount.with(json!({"spec": {"volumes": [merged(source, json!({"name": name}))]}}))
    }
}

impl Sandbox {
    /// A namespace with the test workloads in it, on a cluster whose chart has its default values.
    pub fn for_pods() -> Self {
        install(json!({}));
        Self::create().with_workloads()
    }

    /// Adds the files of `tests/workloads/`, which a `Trainer` mounts.
    pub fn with_workloads(self) -> Self {
        let scripts =
            repository().join("tests/workloads").read_dir().unwrap().map(|entry| entry.unwrap().path());
        let files: Map<_, _> = scripts
            .filter(|path| path.is_file())
            .chain([repository().join("examples/job/libkineto.conf")])
            .map(|path| {
                (
                    path.file_name().unwrap().display().to_string(),
                    std::fs::read_to_string(&path).unwrap().into(),
                )
            })
            .collect();
        api::create(
            &self.core_path("configmaps"),
            &json!({"metadata": {"name": "workloads"}, "data": files}),
        );
        until("a service account", || api::get(&self.core_path("serviceaccounts/default")).ok());
        self
    }

    /// Adds the library that [`Trainer::attaching_in`] preloads.
    pub fn with_slow_attach(self) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let library = folder.path().join("slow_attach.so");
        program("cc")
            .args(["-shared", "-fPIC", "tests/workloads/slow_attach.c", "-ldl", "-o"])
            .args([&library])
            .run();
        self.kubectl("create configmap attach --from-file").args([&library]).run();
        self
    }

    /// Starts the pods, and waits until each says that it works.
    pub fn start(&self, trainers: impl IntoIterator<Item = Trainer>) {
        let pods: Vec<_> = trainers.into_iter().map(|trainer| trainer.0).collect();
        self.create_all(pods.clone());
        for pod in pods {
            self.until_logged(pod["metadata"]["name"].as_str().unwrap(), "step ");
        }
    }

    /// Starts one pod, with the container of `second` added under the name `second`, and waits for both.
    pub fn start_with_second_container(&self, first: Trainer, second: Trainer) {
        let pod = first.0["metadata"]["name"].as_str().unwrap().to_owned();
        let second = second.container(json!({"name": "second"})).0["spec"]["containers"][0].take();
        self.start([first.with(json!({"spec": {"containers": [second]}}))]);
        until("the second container", || {
            self.kubectl(&format!("logs {pod} --container=second")).run().contains("step ").then_some(())
        });
    }

    /// The path of the log of a pod's first container.
    fn log_path(&self, pod: &str) -> Option<String> {
        let path = self.core_path(&format!("pods/{pod}"));
        let container = api::get(&path).ok()?["spec"]["containers"][0]["name"].take();
        Some(format!("{path}/log?container={}", container.as_str()?))
    }

    /// The log of a pod's first container, or nothing while it has none.
    pub fn log(&self, pod: &str) -> String {
        self.log_path(pod).and_then(|path| api::get_text(&path).ok()).unwrap_or_default()
    }

    /// Waits until a pod of the example job has logged these words.
    #[track_caller]
    pub fn until_example_logged(&self, words: &str) {
        let pod = until("the job's pods", || {
            let listed = api::get(&self.core_path("pods?labelSelector=app=example-train")).ok()?;
            listed["items"][0]["metadata"]["name"].as_str().map(str::to_owned)
        });
        self.until_logged(&pod, words);
    }

    #[track_caller]
    pub fn until_logged(&self, pod: &str, words: &str) {
        self.follow_log(pod, "follow=true", words);
    }

    #[track_caller]
    fn follow_log(&self, pod: &str, query: &str, words: &str) {
        until(&format!("{pod} to log {words:?}"), || {
            api::lines(&format!("{}&{query}", self.log_path(pod)?)).find(|line| line.contains(words))
        });
    }

    pub fn exec(&self, pod: &str, script: &str) -> Program {
        self.kubectl(&format!("exec {pod} -- sh -c")).args([script])
    }

    /// The files that gputrace has in the pod.
    pub fn leftovers(&self, pod: &str) -> String {
        self.exec(pod, "ls -d /tmp/gputrace* /tmp/libkineto* /var/gputrace/* 2>/dev/null; true").run()
    }

    #[track_caller]
    pub fn until_another_step(&self, pod: &str) {
        self.follow_log(pod, "follow=true&tailLines=0", "step ");
    }

    /// Asserts that the trainer never restarted, still steps, and has nothing of ours left.
    #[track_caller]
    pub fn assert_unharmed(&self, pod: &str) {
        self.until_another_step(pod);
        let status = &api::get(&self.core_path(&format!("pods/{pod}"))).unwrap()["status"];
        assert_eq!(
            (&status["phase"], &status["containerStatuses"][0]["restartCount"]),
            (&json!("Running"), &json!(0))
        );
        assert_eq!(self.leftovers(pod), "");
    }

    /// How many traces `trainer.py` has seen begin.
    pub fn times_traced(&self, pod: &str) -> usize {
        self.log(pod).matches("traced into").count()
    }
}
