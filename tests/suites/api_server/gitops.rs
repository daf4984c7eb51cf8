//! Helm, Argo CD and the examples.

use gputrace_tests::{Sandbox, helm, helm3, kubectl, merged, program, repository, until};
use serde_json::{Value, json};

#[test]
fn helm_install_wait_fails_with_the_requests_message() {
    let team = Sandbox::create();
    let install = format!(
        "install baseline examples/trace-chart --namespace={} --wait --timeout=2m --set=spec.target.pod=none",
        team.name
    );
    helm(&install).fails_with("has no pod none");
}

#[test]
fn helm_3_does_not_wait_for_a_request_so_kubectl_must() {
    let team = Sandbox::create();
    let install = "install baseline examples/trace-chart --wait --set=spec.target.pod=none --namespace";
    assert!(helm3(install).args([&team.name]).run().contains("STATUS: deployed"));
    team.kubectl("wait gtr --all --for=condition=Finished --timeout=2m").run();
    assert_eq!(team.kubectl("get gtr").json()["items"][0]["status"]["phase"], "Failed");
}

fn lua(value: &Value) -> String {
    match value {
        Value::Null => "nil".into(),
        Value::Object(fields) => format!(
            "{{{}}}",
            fields
                .iter()
                .map(|(key, value)| format!("[{key:?}] = {}", lua(value)))
                .collect::<Vec<_>>()
                .join(", ")
        ),
        Value::Array(items) => format!("{{{}}}", items.iter().map(lua).collect::<Vec<_>>().join(", ")),
        plain => plain.to_string(),
    }
}

/// Runs one of Argo CD's checks. Its environment holds nothing but the object, as in Argo CD.
fn argo_health(file: &str, object: &Value) -> String {
    let check =
        format!("assert(loadfile('examples/gitops/argocd/{file}', 't', {{obj = {}}}))()", lua(object));
    program("lua")
        .args(["-"])
        .input(format!("local health = {check}; print(health.status .. ': ' .. health.message)"))
        .run()
}

#[test]
fn a_trigger_is_healthy_unless_the_policy_would_refuse_its_requests() {
    let team = Sandbox::create();
    let created = team.kubectl("apply --filename=examples/trigger.yaml").json();
    assert!(argo_health("trigger-health.lua", &created).starts_with("Progressing"));
    team.kubectl("wait --for=condition=Ready gtt/watch --timeout=2m").run();
    let ready = team.kubectl("get gtt/watch").json();
    assert_eq!(argo_health("trigger-health.lua", &ready), "Healthy: No running run matches it.");
    let refused = merged(ready, json!({"status": {"conditions": [{"type": "Stalled", "status": "True"}]}}));
    assert!(argo_health("trigger-health.lua", &refused).starts_with("Degraded"));
}

#[test]
fn argo_cds_health_check_reads_each_state() {
    let health = |object: &Value| argo_health("health.lua", object);
    let team = Sandbox::create();
    let created = team
        .apply(&Sandbox::manifest("a", json!({"target": {"pod": "none"}})))
        .args(["--dry-run=server"])
        .json();
    assert!(health(&created).starts_with("Progressing: Waiting"));
    let name = team.request(json!({"target": {"pod": "none"}}));
    team.finished(&name);
    let failed = team.kubectl(&format!("get gtr/{name}")).json();
    assert!(health(&failed).starts_with("Degraded: The namespace"));

    for (change, expected) in [
        (json!({"status": null}), "Progressing"),
        (json!({"metadata": {"generation": 2}}), "Progressing"),
        (json!({"status": {"phase": "Pending"}}), "Progressing"),
        (json!({"status": {"phase": "Pending", "reason": "WorkloadSuspended"}}), "Suspended"),
        (json!({"status": {"phase": "Tracing"}}), "Progressing"),
        (json!({"status": {"phase": "PartiallySucceeded"}}), "Degraded"),
        (json!({"status": {"phase": "Succeeded"}}), "Healthy"),
    ] {
        assert!(health(&merged(failed.clone(), change.clone())).starts_with(expected), "{change}");
    }
}

#[test]
fn a_ttl_deletes_a_request_unless_a_tool_would_make_it_again() {
    let team = Sandbox::create();
    let request = |name, metadata| {
        merged(
            Sandbox::manifest(
                name,
                json!({"target": {"pod": "a"}, "cancel": true, "ttlSecondsAfterFinished": 1}),
            ),
            json!({"metadata": metadata}),
        )
    };
    team.create_all([
        request("argo", json!({"annotations": {"argocd.argoproj.io/tracking-id": "x"}})),
        request("flux", json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "x"}})),
        request("helm", json!({"annotations": {"meta.helm.sh/release-name": "x"}})),
        request("plain", json!({})),
        Sandbox::manifest("without", json!({"target": {"pod": "a"}, "cancel": true})),
    ]);
    until("the deletion", || team.kubectl("get gtr/plain").attempt().err());
    for (name, tool) in [("argo", "Argo CD"), ("flux", "Flux"), ("helm", "Helm")] {
        let warned = team.status_when(name, "a warning", |status| !status.warnings.is_empty());
        assert!(warned.warnings[0].contains(&format!("ignored: {tool} manages")));
    }
    assert_eq!(team.finished("without").warnings, [""; 0]);
}

#[test]
fn the_api_server_takes_the_examples() {
    let team = Sandbox::create();
    team.kubectl("apply --dry-run=server --kustomize=examples/gitops/kustomize").run();
    team.kubectl("apply --dry-run=server --filename=examples/request.yaml").run();
    team.kubectl("apply --dry-run=server --filename=examples/daily-baseline.yaml").run();
}

#[test]
fn the_kustomize_components_apply() {
    let folder = tempfile::tempdir_in(repository().join(".dev")).unwrap();
    let argo = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "argocd-cm"}, "data": {"url": "kept"}});
    let kustomization = json!({"resources": ["../../examples/job", "argo.json"], "components": ["../../examples/inject", "../../examples/gitops/argocd"]});
    std::fs::write(folder.path().join("argo.json"), argo.to_string()).unwrap();
    std::fs::write(folder.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
    let applied = kubectl("apply --dry-run=server --kustomize").args([folder.path()]).json();
    let named = |name: &str, kind: &str| {
        applied["items"]
            .as_array()
            .unwrap()
            .iter()
            .find(|item| item["metadata"]["name"] == name && item["kind"] == kind)
            .unwrap()
    };

    let data = &named("argocd-cm", "ConfigMap")["data"];
    assert!(
        data["url"] == "kept"
            && data["resource.customizations.health.gputrace.dev_GpuTraceRequest"].is_string()
    );
    let pod = &named("example-train", "Job")["spec"]["template"]["spec"];
    assert_eq!(
        (pod["containers"].as_array().unwrap().len(), pod["volumes"].as_array().unwrap().len()),
        (1, 3)
    );
    assert!(pod["containers"][0]["env"].to_string().contains("KINETO_ONDEMAND_TRACE_DIR"));
}
