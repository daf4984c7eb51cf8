//! The label `gputrace.dev/enabled`.

use gputrace_tests::{Sandbox, kubectl, merged, until};
use serde_json::{Value, json};

use crate::pod;

fn labelled(value: &str) -> Value {
    json!({"metadata": {"labels": {"gputrace.dev/enabled": value}}})
}

/// The pod as the API server would store it.
fn admitted(team: &Sandbox, pod: Value) -> Value {
    team.kubectl("create --dry-run=server --filename=-").input(pod).json()
}

fn env(pod: &Value, container: usize) -> String {
    let variables = pod["spec"]["containers"][container]["env"].as_array().into_iter().flatten();
    let mut pairs: Vec<_> = variables
        .map(|v| format!("{}={}", v["name"].as_str().unwrap(), v["value"].as_str().unwrap()))
        .collect();
    pairs.sort();
    pairs.join(" ")
}

const INJECTED: &str = "KINETO_CONFIG=/etc/gputrace/libkineto.conf KINETO_ONDEMAND_TRACE_DIR=/var/gputrace KINETO_USE_DAEMON=1 \
     VLLM_WORKER_MULTIPROC_METHOD=spawn";

fn sandbox() -> Sandbox {
    let team = Sandbox::create();
    until("the policy to load", || {
        (env(&admitted(&team, pod("a", labelled("true"))), 0) == INJECTED).then_some(())
    });
    team
}

#[test]
fn a_pod_or_its_namespace_opts_in_and_a_pod_can_opt_out() {
    let team = sandbox();
    assert_eq!(env(&admitted(&team, pod("a", json!({}))), 0), "");
    kubectl(&format!("label namespace/{} gputrace.dev/enabled=true", team.name)).run();
    until("the namespace's label to count", || {
        (env(&admitted(&team, pod("a", json!({}))), 0) == INJECTED).then_some(())
    });

    let out = admitted(&team, pod("a", labelled("false")));
    assert_eq!((env(&out, 0), &out["spec"]["volumes"]), (String::new(), &Value::Null));
    let once = admitted(&team, pod("a", labelled("true")));
    assert_eq!(once["spec"]["volumes"].as_array().unwrap().len(), 2);
    assert_eq!(admitted(&team, once.clone())["spec"], once["spec"], "a copy of an injected pod");
}

#[test]
fn what_the_user_set_is_kept() {
    let own = json!({"name": "own", "image": "none", "env": [{"name": "KINETO_ONDEMAND_TRACE_DIR", "value": "/mine"}, {"name": "VLLM_WORKER_MULTIPROC_METHOD", "value": "fork"}],
        "volumeMounts": [{"name": "mine", "mountPath": "/etc/libkineto.conf"}, {"name": "mine", "mountPath": "/var/gputrace"}]});
    let spec = json!({"spec": {"containers": [own], "volumes": [{"name": "mine", "emptyDir": {}}]}});
    let stored = admitted(&sandbox(), pod("a", merged(labelled("true"), spec)));
    assert_eq!(
        (env(&stored, 0), env(&stored, 1)),
        (
            INJECTED.into(),
            "KINETO_ONDEMAND_TRACE_DIR=/mine KINETO_USE_DAEMON=1 VLLM_WORKER_MULTIPROC_METHOD=fork".into()
        )
    );
    assert_eq!(stored["spec"]["volumes"].as_array().unwrap().len(), 3);
    assert!(!stored["spec"]["containers"][1]["volumeMounts"].to_string().contains("gputrace-traces"));
}

#[test]
fn a_pod_that_repeats_a_variable_or_a_port_gets_everything() {
    let (variable, port) = (json!({"name": "A", "value": "1"}), json!({"containerPort": 80}));
    let own = json!({"name": "own", "image": "none", "env": [variable, variable], "ports": [port, port]});
    let stored =
        admitted(&sandbox(), pod("a", merged(labelled("true"), json!({"spec": {"containers": [own]}}))));
    assert_eq!([env(&stored, 0), env(&stored, 1)], [INJECTED.into(), format!("A=1 A=1 {INJECTED}")]);
    assert_eq!(stored["spec"]["containers"][1]["volumeMounts"].as_array().unwrap().len(), 2);
    assert!(stored["metadata"]["annotations"]["gputrace.dev/libkineto-conf"].is_string());
}

#[test]
fn the_trace_folder_does_not_keep_the_autoscaler_from_a_node() {
    let (team, key) = (sandbox(), "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes");
    let annotations = |own: Value| {
        let annotated = merged(labelled("true"), json!({"metadata": {"annotations": own}}));
        admitted(&team, pod("a", annotated))["metadata"]["annotations"].take()
    };
    assert_eq!(annotations(json!({}))[key], "gputrace-traces");
    let own = annotations(json!({key: "shm", "gputrace.dev/libkineto-conf": "A=1"}));
    assert_eq!(own, json!({key: "shm,gputrace-traces", "gputrace.dev/libkineto-conf": "A=1"}));
}
