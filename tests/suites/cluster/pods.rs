//! One pod at a time.

use gputrace_api::{Phase, Reason};
use gputrace_tests::cluster::{self, NAMESPACE, Process, Trainer, events, nodes, on_node, read_trace};
use gputrace_tests::{Sandbox, kubectl, repository, traces, until, warnings};
use serde_json::json;

use crate::pod;

#[test]
fn of_two_pods_that_are_both_pid_1_with_only_the_variable_the_named_one_is_traced() {
    let (team, stranger) = (Sandbox::for_pods(), Sandbox::create());
    let script = std::fs::read_to_string(repository().join("tests/workloads/trainer.py")).unwrap();
    team.start(
        ["a", "b"].map(|name| Trainer::bare(name, &["python", "-c", &script]).env("KINETO_USE_DAEMON", "1")),
    );

    let by_duration = team.trace(pod("a", json!({"record": {"shapes": true}})));
    let [entry] = &traces(&by_duration)[..] else { panic!("{by_duration:#?}") };
    assert_eq!((entry.pod.as_str(), entry.container.as_str(), entry.pid, entry.rank), ("a", "main", 1, None));
    assert!(
        entry.path.starts_with(&format!("/var/lib/gputrace/{}/trace-", team.name))
            && entry.path.ends_with(".pt.trace.json.gz")
    );
    assert_eq!((&by_duration.trace_path, warnings(&by_duration)), (&entry.path, vec![]));
    let trace = read_trace(&by_duration, &entry.path);
    assert!(!events(&trace, "work of a").is_empty() && !events(&trace, "aten::mm").is_empty());
    assert!(trace.to_string().contains("Input Dims"));

    let by_steps = team.trace(pod("a", json!({"iterations": 3})));
    let work = events(&read_trace(&by_steps, &by_steps.trace_path), "work of ");
    // The fourth marks the end of the third. libkineto stops on another thread, by when a fifth may have begun.
    assert!(work == ["work of a"; 4] || work == ["work of a"; 5], "{work:?}");

    let host_pid: i32 = Process::of_pod(&team.name, "a").pid.parse().unwrap();
    let by_node = json!({"target": {"node": nodes()[0], "pids": [host_pid]}});
    stranger.expect_failure(pod("a", json!({})), Reason::PodNotFound, "has no pod a");
    let refused = stranger.expect_failure(by_node.clone(), Reason::NoProcessMatched, "none polls");
    assert!(!refused.message.contains("pod a"));
    stranger.expect_failure(json!({"target": {"node": nodes()[0]}}), Reason::NoProcessMatched, "none polls");
    Sandbox::borrow(NAMESPACE).expect_failure(by_node.clone(), Reason::NoProcessMatched, "target.pids");
    assert_eq!(traces(&team.trace(by_node))[0].pid, host_pid);

    assert_eq!((team.times_traced("a"), team.times_traced("b")), (3, 0));
    team.assert_unharmed("a");
}

#[test]
fn a_request_that_comes_with_its_pod_waits_for_it_and_each_phase_is_an_event() {
    let team = Sandbox::for_pods();
    let slow = json!({"spec": {"initContainers": [{"name": "wait", "image": cluster::pytorch_image(), "command": ["sleep", "6"]}]}});
    let manifest = Sandbox::manifest("early", pod("a", json!({"iterations": 2})));
    team.create_all([manifest.clone(), Trainer::new("a", "trainer.py").starting_first().with(slow).0]);
    assert_eq!(team.until_reason("early", Reason::PodNotRunning).phase, Phase::Pending);
    let status = team.succeeded("early");
    let mut history: Vec<_> = team.history("early").iter().map(|status| status.phase).collect();
    history.dedup();
    assert_eq!(history, [Phase::Pending, Phase::Tracing, Phase::Succeeded]);

    let phases = || {
        team.kubectl(
            "get events --field-selector=involvedObject.name=early --output=jsonpath={.items[*].reason}",
        )
        .run()
    };
    until("three Events", || {
        ["Pending", "Tracing", "Succeeded"].iter().all(|phase| phases().contains(phase)).then_some(())
    });
    let table = team.kubectl("get gtr --output=wide").run();
    let rows: Vec<Vec<_>> = table.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(rows[0], ["NAME", "TARGET", "PHASE", "REASON", "AGE", "STORAGE", "PATH", "VERDICT"]);
    assert_eq!(
        (&rows[1][..3], rows[1][5]),
        (&["early", "pod/a", "Succeeded"][..], status.trace_path.as_str())
    );

    team.apply(&manifest).run();
    team.cancel("early");
    let after = team.status_when("early", "the edit to be seen", |status| status.observed_generation == 2);
    assert_eq!(
        (after.phase, &after.conditions, team.times_traced("a")),
        (Phase::Succeeded, &status.conditions, 1)
    );
}

#[test]
fn container_job_id_and_pids_narrow_the_target() {
    let team = Sandbox::for_pods();
    let mut second = Trainer::new("a", "trainer.py serve set-from-python");
    second.0["spec"]["containers"][0]["env"][0] = json!({"name": "SLURM_JOB_ID", "value": "4242"});
    team.start_with_second_container(Trainer::new("a", "trainer.py serve").on(1), second);

    let containers = |target| {
        let mut names: Vec<_> = traces(&team.trace(pod("a", json!({"target": target}))))
            .into_iter()
            .map(|t| t.container)
            .collect();
        names.sort();
        names
    };
    assert_eq!(containers(json!({"pids": [0]})), ["main", "second"]);
    assert_eq!(containers(json!({"container": "main"})), ["main"]);
    assert_eq!(containers(json!({"jobId": 4242})), ["second"]);
    assert_eq!(containers(json!({"processLimit": 1})).len(), 1);
    team.expect_failure(
        pod("a", json!({"target": {"jobId": 7}})),
        Reason::NoProcessMatched,
        "pid 1 in container second (worker, job id 4242)",
    );
    team.expect_failure(
        pod("a", json!({"target": {"pids": [99]}})),
        Reason::NoProcessMatched,
        "pid 1 in container main",
    );
    team.expect_failure(
        pod("a", json!({"target": {"container": "mian"}})),
        Reason::ContainerNotFound,
        "only main, second",
    );
}

#[test]
fn a_host_network_pod_and_a_process_of_the_node_share_a_socket_but_not_their_requests() {
    let team = Sandbox::for_pods();
    let on_host =
        json!({"spec": {"hostNetwork": true, "hostPID": true, "securityContext": {"runAsUser": 0}}});
    // Moved into the cgroups of the node's init, it is in no pod. With cgroup v2, that is `init.scope`.
    let leave_the_pod = "for procs in /proc/1/root/sys/fs/cgroup/*/cgroup.procs; do \
                         case $procs in *kube*|*.slice*|*.mount*) ;; *) echo 0 >$procs;; esac; done; \
                         echo pid $$$$; exec python /workloads/trainer.py serve";
    let outsider = Trainer::running("outsider", &["sh", "-c", leave_the_pod])
        .container(json!({"securityContext": {"privileged": true}}));
    team.start(
        [outsider, Trainer::new("a", "trainer.py serve")].map(|trainer| trainer.on(1).with(on_host.clone())),
    );
    let pid: i32 =
        team.log("outsider").lines().find_map(|line| line.strip_prefix("pid ")?.parse().ok()).unwrap();

    let whole_node = team.trace(json!({"target": {"node": nodes()[1]}}));
    let outside = json!({"target": {"node": nodes()[1], "pids": [pid]}});
    let refused = team.finished(&team.request(outside.clone()));
    let system = Sandbox::borrow(NAMESPACE);
    let allowed = system.finished(&system.request(outside));
    on_node(&nodes()[1], &format!("kill -KILL {pid}")).run();

    assert_eq!(traces(&whole_node).iter().map(|trace| trace.pod.as_str()).collect::<Vec<_>>(), ["a"]);
    assert_eq!(refused.reason, Some(Reason::NoProcessMatched));
    assert_eq!((allowed.phase, traces(&allowed)[0].pod.as_str()), (Phase::Succeeded, ""), "{allowed:#?}");
}

#[test]
fn the_label_alone_makes_a_pod_with_a_read_only_root_traceable() {
    let served = kubectl("api-resources --output=name").run().contains("mutatingadmissionpolicies");
    if !served {
        return gputrace_tests::skip("the cluster does not serve MutatingAdmissionPolicy");
    }
    let team = Sandbox::for_pods();
    let labelled = Trainer::bare("a", &["python", "/workloads/trainer.py", "serve"])
        .volume("workloads", "/workloads", json!({"configMap": {"name": "workloads"}}))
        .container(json!({"securityContext": {"readOnlyRootFilesystem": true}}))
        .with(json!({"metadata": {"labels": {"gputrace.dev/enabled": "true"}}}));
    team.start([labelled]);
    let status = team.trace(pod("a", json!({})));
    assert!(
        read_trace(&status, &status.trace_path)["traceName"].as_str().unwrap().starts_with("/var/gputrace/")
    );
    assert_eq!(team.exec("a", "cat $KINETO_CONFIG").run(), "ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1");
    team.assert_unharmed("a");
}

/// The GPU is simulated: the process holds a plain file named `/dev/nvidia0`.
#[test]
fn a_trace_of_a_process_with_a_gpu_warns_of_what_cupti_may_do() {
    let team = Sandbox::for_pods();
    let gpu = Trainer::with_pretend_gpu;
    team.start([
        gpu("plain"),
        gpu("nsight").env("TEARDOWN_CUPTI", "1").env("CUDA_INJECTION64_PATH", "/none"),
    ]);
    let warns = |name| {
        let warnings = team.trace(pod(name, json!({}))).warnings.join(" ");
        ["TEARDOWN_CUPTI=1 is not set", "Another CUPTI tool", "no GPU events"]
            .map(|words| warnings.contains(words))
    };
    assert_eq!((warns("plain"), warns("nsight")), ([true, false, true], [false, true, true]));
}

#[test]
fn helm_install_wait_waits_for_the_trace() {
    let team = Sandbox::for_pods();
    team.start([Trainer::new("a", "trainer.py serve")]);
    let install = format!(
        "install baseline examples/trace-chart --namespace={} --wait --timeout=2m --set=spec.target.pod=a",
        team.name
    );
    gputrace_tests::helm(&install).run();
    assert_eq!(team.status("baseline-1").phase, Phase::Succeeded);
}

#[test]
fn a_gpu_node_names_its_agent_and_is_owned_by_its_node() {
    cluster::install(json!({}));
    let node = &nodes()[1];
    let published = kubectl(&format!("get gpunode/{node}")).json();
    let owner = &published["metadata"]["ownerReferences"][0];
    assert_eq!(
        (&owner["kind"], &owner["uid"]),
        (&json!("Node"), &kubectl(&format!("get node/{node}")).json()["metadata"]["uid"])
    );
    assert_eq!(published["status"]["agent"]["address"], format!("{}:10250", Process::agent(node).address));
    assert_eq!(published["status"]["agent"]["fingerprint"].as_str().unwrap().len(), 64);
}

#[test]
fn a_pod_that_calls_an_agent_without_the_operators_key_gets_nothing() {
    let team = Sandbox::for_pods();
    team.start([Trainer::bare("caller", &["sh", "-c", "echo step 0; sleep 1000"])]);
    let call = format!(
        "python -c \"import socket, ssl\nc = ssl._create_unverified_context()\nc.set_alpn_protocols(['h2'])\n\
         print(c.wrap_socket(socket.create_connection(('{}', 10250), 30)).recv(99))\"",
        Process::agent(&nodes()[0]).address
    );
    team.exec("caller", &call).fails_with("CERTIFICATE_REQUIRED");
}
