//! The chart on the clusters that people have. They are not here: the API server only checks what is rendered for them.

use std::fs;

use gputrace_tests::{helm, helm3, kubectl, repository};
use serde_json::{Value, json};

use crate::rendering::{TEMPLATE, accepted, agent_pod, find, operator_pod, render, variable};

/// The chart without its CRDs, which take most of the time to check.
fn with_files(files: &str) -> Vec<Value> {
    let flags: Vec<_> =
        files.split(' ').map(|file| format!("--values=examples/values/{file}.yaml")).collect();
    accepted(helm(TEMPLATE).args(["--set=crds.enabled=false"]).args(flags))
}

#[test]
fn helm_3_and_helm_4_render_each_values_file_alike() {
    let files: Vec<_> = fs::read_dir(repository().join("examples/values")).unwrap().flatten().collect();
    assert_eq!(files.len(), 6, "a new file needs a check below");
    for file in files {
        let [three, four] = [helm3, helm]
            .map(|helm| helm(TEMPLATE).args(["--values".as_ref(), file.path().as_os_str()]).run());
        let lines =
            |text: &str| text.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect::<Vec<_>>();
        assert!(lines(&three) == lines(&four), "{file:?}");
    }
}

#[test]
fn eks_and_aks_ask_for_nvml_with_no_runtime_class_and_the_gpu_operator_with_one() {
    for (file, class) in [("eks", Value::Null), ("aks", Value::Null), ("gpu-operator", json!("nvidia"))] {
        let objects = with_files(file);
        let pod = agent_pod(&objects);
        assert_eq!(
            (variable(pod, "NVIDIA_VISIBLE_DEVICES"), &pod["runtimeClassName"]),
            (Some("all"), &class)
        );
        assert_eq!(pod["tolerations"], json!([{"operator": "Exists"}]));
        assert!(["fargate", "virtual-kubelet"].iter().all(|kind| pod["affinity"].to_string().contains(kind)));
    }
}

#[test]
fn on_the_nodes_network_the_operator_avoids_the_kubelets_port_and_still_reaches_the_agents() {
    let objects = with_files("eks eks-overlay");
    let pod = operator_pod(&objects);
    assert_eq!(
        (&pod["hostNetwork"], &pod["containers"][0]["ports"][0]["containerPort"]),
        (&json!(true), &json!(10271))
    );
    render(json!({"operator": {"hostNetwork": true}})).fails_with("10250 is the kubelet's");

    let network = json!({"enabled": true, "apiServerPorts": [443, 6443]});
    let objects =
        accepted(render(json!({"operator": {"hostNetwork": true, "port": 10271}, "networkPolicy": network})));
    let to_port = |port: u16| json!({"ports": [{"port": port, "protocol": "TCP"}]});
    let policy = &find(&objects, "NetworkPolicy", "gputrace-agent")["spec"];
    assert_eq!(
        [&policy["ingress"], &policy["egress"]],
        [&json!([to_port(10250)]), &json!([to_port(443), to_port(6443)])]
    );
}

#[test]
fn on_gke_only_the_named_subjects_get_rights() {
    for sign in ["--kube-version=v1.33.4-gke.1134000", "--api-versions=networking.gke.io/v1"] {
        assert!(!helm(TEMPLATE).args([sign]).run().contains("system:authenticated"), "{sign}");
    }
    assert_eq!(helm(TEMPLATE).run().matches("system:authenticated").count(), 2);

    let objects = with_files("gke");
    for (kind, name) in [("RoleBinding", "gputrace-gateway"), ("ClusterRoleBinding", "gputrace-nodes")] {
        let group = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": "ml-engineers@example.com"});
        assert_eq!(find(&objects, kind, name)["subjects"], json!([group]));
    }
    assert_eq!(agent_pod(&objects)["containers"][0]["securityContext"]["privileged"], true);
}

#[test]
fn on_gke_an_upgrade_takes_no_right_away() {
    // It looks the bindings up in the cluster, whose release has them for every authenticated user.
    let upgrade =
        helm(TEMPLATE).args(["--is-upgrade", "--dry-run=server", "--api-versions=networking.gke.io/v1"]);
    assert_eq!(upgrade.run().matches("system:authenticated").count(), 2);
}

#[test]
fn on_openshift_the_agent_may_use_the_privileged_scc_and_the_operator_has_no_fixed_user() {
    let detected = accepted(helm(TEMPLATE).args(["--api-versions=security.openshift.io/v1"]));
    for objects in [with_files("openshift"), detected] {
        let security = &operator_pod(&objects)["securityContext"];
        assert_eq!((&security["runAsUser"], &security["runAsNonRoot"]), (&Value::Null, &json!(true)));
        let rule = find(&objects, "Role", "gputrace-agent")["rules"].as_array().unwrap().last().unwrap();
        assert_eq!([&rule["resourceNames"], &rule["verbs"]], [&json!(["privileged"]), &json!(["use"])]);
    }
}

#[test]
fn each_program_has_its_own_variables_and_credentials() {
    let role = |name| json!({"eks.amazonaws.com/role-arn": name});
    let objects = accepted(render(json!({
        "enabled": true,
        "gpu": {"useDefaultRuntime": true},
        "storage": {"secret": "both", "serviceAccountAnnotations": role("both"), "env": {"AWS_REGION": "both", "POD_NAME": "ignored"}},
        "agent": {"storageSecret": "own", "serviceAccountAnnotations": role("own"),
            "env": {"AWS_REGION": "own", "NVIDIA_VISIBLE_DEVICES": 0, "LARGE": 1_000_000, "TEXT": "$(POD_IP): x"}},
    })));
    for (pod, account, whose) in [
        (agent_pod(&objects), "gputrace-agent", "own"),
        (operator_pod(&objects), "gputrace-operator", "both"),
    ] {
        assert_eq!(variable(pod, "AWS_REGION"), Some(whose));
        assert_eq!(pod["containers"][0]["envFrom"][0]["secretRef"]["name"], whose);
        assert_eq!(pod["volumes"].as_array().unwrap().last().unwrap()["secret"]["secretName"], whose);
        assert_eq!(
            find(&objects, "ServiceAccount", account)["metadata"]["annotations"]["eks.amazonaws.com/role-arn"],
            whose
        );
    }
    let own =
        ["NVIDIA_VISIBLE_DEVICES", "LARGE", "TEXT"].map(|name| variable(agent_pod(&objects), name).unwrap());
    assert_eq!(own, ["0", "1000000", "$$(POD_IP): x"]);
    render(json!({"agent": {"env": {"POD_IP": "x"}}})).fails_with("sets the variable POD_IP itself");
}

#[test]
fn argo_cd_never_prunes_the_crds_and_no_mesh_takes_the_pods() {
    let crd = kubectl("get crd/gputracerequests.gputrace.dev").json();
    assert_eq!(crd["metadata"]["annotations"]["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
    for workload in ["daemonset/gputrace-agent", "deployment/gputrace-operator"] {
        let pod =
            kubectl(&format!("--namespace=gputrace get {workload}")).json()["spec"]["template"]["metadata"]
                .take();
        assert_eq!(
            [&pod["labels"]["sidecar.istio.io/inject"], &pod["annotations"]["linkerd.io/inject"]],
            ["false", "disabled"]
        );
    }
}
