//! The cluster's agent, with a real API server and operator, and a simulated rank outside any pod.

use std::fs;

use gputrace_tests::host::Host;
use gputrace_tests::{Background, Program, program, repository, until};
use serde_json::json;

const STATE: &str = ".dev/cluster-agent";
const CAPABILITIES: &str =
    "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/agent/properties/capabilities";

fn with_cluster(mut program: Program) -> Program {
    program.command.env("KUBECONFIG", repository().join(STATE).join("kubeconfig"));
    program.command.env("KUBECACHEDIR", repository().join(STATE).join("kube-cache"));
    program
}

fn kubectl(words: &str) -> Program {
    with_cluster(program(repository().join(".dev/control-plane/bin/kubectl")).args(words.split(' ')))
}

/// Runs a script with a process list of its own, so that an agent in it sees no other test's ranks.
fn run_apart(host: &Host, script: &str) -> Background {
    let mut apart =
        program("unshare").args(["--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", script]);
    apart.command.env("HOST", host.path(""));
    host.spawn(with_cluster(apart))
}

#[test]
fn it_works_under_the_first_releases_crd_and_uploads_no_damaged_trace() {
    let host = Host::enter();
    let _plane =
        run_apart(&host, &format!("scripts/control-plane.sh {STATE} sh -c 'touch $HOST/up; sleep 1000'"));
    until("the API server", || host.path("up").exists().then_some(()));
    let mut crds: Vec<_> = (repository().join("crds").read_dir().unwrap())
        .map(|file| kubectl("create --dry-run=client --filename").args([file.unwrap().path()]).json())
        .collect();
    let (parent, field) = CAPABILITIES.rsplit_once('/').unwrap();
    let removed = crds.iter_mut().find_map(|crd| crd.pointer_mut(parent)?.as_object_mut()?.remove(field));
    assert!(removed.is_some());
    crds.push(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node"}}));
    kubectl("apply --server-side --filename=-")
        .input(json!({"apiVersion": "v1", "kind": "List", "items": crds}))
        .run();
    kubectl("wait --for=condition=Established --filename=crds").run();

    // A bucket with this URL fails every call, and makes none.
    let _programs = run_apart(
        &host,
        "KINETO_ONDEMAND_TRACE_DIR=$HOST gputrace-bench trainer &
        gputrace-operator --namespace default --name test &
        gputrace-agent --namespace default --node node --ip 127.0.0.1 --port 0 --data-dir $HOST/data --min-free-mib 0 \
            --storage-url none://bucket",
    );
    let agent = |field: &str| {
        let path = format!("--output=jsonpath={{.status.agent.{field}}}");
        kubectl("get gpunode/node").args([path]).attempt().ok().filter(|value| !value.is_empty())
    };
    until("the agent", || agent("address"));
    assert_eq!(agent("capabilities"), None);

    let spec = json!({"target": {"node": "node"}, "ignoreHeadroom": true});
    kubectl("create --filename=-").input(gputrace_tests::Sandbox::manifest("slow", spec)).run();
    let entry_when = |storage: &str| {
        let entry = || kubectl("get gtr/slow").json()["status"]["nodes"][0]["traces"][0].clone();
        until(storage, || Some(entry()).filter(|entry| entry["storage"] == storage))
    };
    let file = entry_when("UploadFailing")["path"].as_str().unwrap().to_owned();
    fs::write(&file, &fs::read(&file).unwrap()[..20]).unwrap();
    entry_when("Expired");
    assert!(!host.log().contains("cannot publish"));

    kubectl("apply --server-side --filename=crds").run();
    // The agent writes its object again when it is gone.
    kubectl("delete gpunode/node").run();
    let capabilities = until("the capabilities", || agent("capabilities"));
    assert_eq!(capabilities, r#"["Trace","Listing","Inspection","Watching","Reducing"]"#);
}
