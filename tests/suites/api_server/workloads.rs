//! A workload is any owner of pods.

use gputrace_api::Reason;
use gputrace_tests::{Sandbox, kubectl, merged, until};
use serde_json::{Value, json};

use crate::run_pod;

/// A CRD that takes anything.
fn install_kind(group: &str, kind: &str, short_name: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let names = json!({"kind": kind, "plural": plural, "shortNames": [short_name]});
    let spec = json!({"group": group, "scope": "Namespaced", "names": names, "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]});
    let metadata = json!({"name": format!("{plural}.{group}"), "annotations": {"api-approved.kubernetes.io": "unapproved"}});
    let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec});
    kubectl("apply --filename=-").input(crd).run();
    until("the kind", || kubectl(&format!("get {plural}.{group}")).attempt().ok());
}

/// Metadata that makes `owner` an object's owner.
fn owned_by(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    json!({"ownerReferences": [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"]}]})
}

/// Creates `GROUP/KIND/NAME`.
fn create(team: &Sandbox, path: &str, more: Value) -> Value {
    let [group, kind, name] = path.split('/').collect::<Vec<_>>()[..] else { panic!("{path}") };
    let restart = if group == "batch" { "Never" } else { "Always" };
    let template = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"restartPolicy": restart, "containers": [{"name": "main", "image": "none"}]}});
    let spec = match group {
        "batch" => json!({"template": template}),
        "apps" => json!({"template": template, "selector": {"matchLabels": {"a": "b"}}}),
        _ => json!({}),
    };
    team.apply(&merged(
        json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": name}, "spec": spec}),
        more,
    ))
    .json()
}

/// Creates a chain of owners from the top, and gives the metadata for what the last one owns.
fn chain(team: &Sandbox, mut metadata: Value, paths: &[&str]) -> Value {
    for path in paths {
        metadata = owned_by(&create(team, path, json!({"metadata": metadata})));
    }
    metadata
}

fn workload(kind: &str, name: &str) -> Value {
    json!({"target": {"workload": {"kind": kind, "name": name}}})
}

#[test]
fn every_kind_of_workload_gives_its_own_pods() {
    for (group, kind, short_name) in [
        ("jobset.x-k8s.io", "JobSet", "js"),
        ("trainer.kubeflow.org", "TrainJob", "tj"),
        ("leaderworkerset.x-k8s.io", "LeaderWorkerSet", "lws"),
        ("ray.io", "RayCluster", "rcl"),
        ("ray.io", "RayJob", "rj"),
        ("batch.volcano.sh", "Job", "vcjob"),
    ] {
        install_kind(group, kind, short_name);
    }
    let team = Sandbox::create();
    let under = |name, paths: &[&str]| run_pod(&team, name, "n", chain(&team, json!({}), paths));
    under("job-0", &["batch/Job/same"]);
    under("volcano-0", &["batch.volcano.sh/Job/same"]);
    under("volcano-1", &["batch.volcano.sh/Job/only"]);
    under("set-0", &["apps/StatefulSet/set"]);
    under(
        "train-0",
        &["trainer.kubeflow.org/TrainJob/train", "jobset.x-k8s.io/JobSet/train", "batch/Job/train-node-0"],
    );
    under("ray-0", &["ray.io/RayJob/ray", "ray.io/RayCluster/ray-x"]);
    let selector = json!({"spec": {"clusterSelector": {"ray.io/cluster": "shared"}}});
    run_pod(
        &team,
        "guest-submitter",
        "n",
        chain(&team, json!({}), &["ray.io/RayJob/guest", "batch/Job/guest"]),
    );
    team.kubectl("patch rayjob/guest --type=merge --patch").args([selector.to_string()]).run();
    run_pod(&team, "shared-0", "n", json!({"labels": {"ray.io/cluster": "shared"}}));
    let replicas = chain(&team, json!({}), &["apps/Deployment/web", "apps/ReplicaSet/web-1"]);
    run_pod(&team, "web-a", "n", replicas.clone());
    run_pod(&team, "web-b", "n", replicas);
    // This one's CRD is not installed.
    run_pod(
        &team,
        "torch-0",
        "n",
        owned_by(
            &json!({"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "torch", "uid": "1"}}),
        ),
    );
    let leaders =
        chain(&team, json!({}), &["leaderworkerset.x-k8s.io/LeaderWorkerSet/llm", "apps/StatefulSet/llm"]);
    for group in ["0", "1"] {
        let label = json!({"labels": {"leaderworkerset.sigs.k8s.io/group-index": group}});
        let leader = run_pod(&team, &format!("llm-{group}"), "n", merged(leaders.clone(), label.clone()));
        run_pod(
            &team,
            &format!("llm-{group}-1"),
            "n",
            merged(chain(&team, owned_by(&leader), &[&format!("apps/StatefulSet/llm-{group}")]), label),
        );
    }

    let cases = [
        ("Job", "same", "job-0"),
        ("jobs.batch", "same", "job-0"),
        ("vcjob", "same", "volcano-0"),
        ("job", "only", "volcano-1"),
        ("sts", "set", "set-0"),
        ("TrainJob", "train", "train-0"),
        ("jobsets", "train", "train-0"),
        ("RayJob", "ray", "ray-0"),
        ("RayJob", "guest", "guest-submitter shared-0"),
        ("raycluster", "ray-x", "ray-0"),
        ("deploy", "web", "web-a"),
        ("pytorchjobs.kubeflow.org", "torch", "torch-0"),
        ("lws", "llm", "llm-0 llm-0-1"),
    ];
    let names = cases.map(|(kind, name, _)| team.request(workload(kind, name)));
    for (request, (kind, _, expected)) in names.iter().zip(cases) {
        let status = team.finished(request);
        let mut found: Vec<_> = status.missing.iter().map(|missing| missing.pod.as_str()).collect();
        found.sort_unstable();
        assert_eq!(
            (status.reason, found.join(" ").as_str()),
            (Some(Reason::NoAgent), expected),
            "{kind}: {}",
            status.message
        );
    }
}

#[test]
fn a_mistyped_workload_gets_the_near_names_and_an_unreadable_owner_gets_the_remedy() {
    install_kind("example.com", "Middle", "mid");
    let team = Sandbox::create();
    run_pod(&team, "a", "n", chain(&team, json!({}), &["batch/Job/llama-train"]));
    run_pod(&team, "b", "n", chain(&team, json!({}), &["example.com/Middle/middle"]));
    let cases = [
        (workload("Job", "lama-train"), "Near it: job.batch/llama-train."),
        (workload("Jbo", "llama-train"), "has no kind Jbo. Near it: job.batch/llama-train."),
        (workload("Top", "top"), "may not read middles.example.com"),
    ];
    let names = cases.each_ref().map(|(spec, _)| team.request(spec.clone()));
    for (name, (_, words)) in names.iter().zip(cases) {
        gputrace_tests::assert_failed(&team.finished(name), Reason::WorkloadNotFound, words);
    }
}

#[test]
fn a_suspended_workload_or_a_gated_pod_does_not_use_up_the_timeout() {
    let team = Sandbox::create();
    let job = create(&team, "batch/Job/queued", json!({"spec": {"suspend": true}}));
    team.apply(&crate::pod(
        "gated",
        json!({"spec": {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}}),
    ))
    .run();
    let short = json!({"timeout": "3s"});
    let names = [workload("Job", "queued"), json!({"target": {"pod": "gated"}})]
        .map(|spec| team.request(merged(spec, short.clone())));
    // A request that was applied later has timed out by now.
    team.finished(&team.request(json!({"target": {"pod": "none"}, "timeout": "4s"})));
    assert_eq!(names.each_ref().map(|name| team.status(name).reason), [Some(Reason::WorkloadSuspended); 2]);

    run_pod(&team, "queued-0", "n", owned_by(&job));
    assert_eq!(team.finished(&names[0]).missing[0].reason, Reason::NoAgent);
}
