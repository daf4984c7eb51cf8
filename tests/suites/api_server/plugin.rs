//! What the plugin does with no agent, and what `make dist` builds.

use gputrace_tests::{Sandbox, helm, kubectl, program};
use serde_json::json;

#[test]
fn a_dry_run_has_every_field_of_the_spec_and_the_api_server_takes_it() {
    let dry = |flags: &str| {
        let mut run =
            program("kubectl-gputrace").args(["run", "--dry-run", "--name=a"]).args(flags.split(' '));
        run.command.env("KUBECONFIG", "/none");
        kubectl("apply --dry-run=server --filename=-").input(run.run()).json()["spec"].take()
    };
    let target = json!({"workload": {"kind": "job", "name": "123"}, "container": "no", "acceleratorType": "A100", "pids": [1, 2], "ranks": [0, 4, 5],
        "jobId": 7, "processLimit": 3, "podLimit": 2});
    let spec = dry(
        "job/123 -c no --accelerator-type A100 --pids 1,2 --ranks 0,4-5 --job-id 7 --process-limit 3 --pod-limit 2 --duration 1m30s --warmup 0s \
         --record shapes,flops --start-after 1.5s --timeout 1h --ignore-headroom --cancel --ttl 1m",
    );
    let read = |spec| serde_json::from_value::<gputrace_api::GpuTraceRequestSpec>(spec).unwrap();
    assert_eq!(
        read(spec),
        read(
            json!({"target": target, "duration": "90s", "warmup": "0s", "record": {"shapes": true, "flops": true},
            "startAfter": "1500ms", "timeout": "1h", "ignoreHeadroom": true, "cancel": true, "ttlSecondsAfterFinished": 60})
        )
    );
    assert_eq!(
        dry("-l a=1 --iterations 3"),
        json!({"target": {"selector": {"matchLabels": {"a": "1"}}}, "iterations": 3})
    );
}

#[test]
fn a_failure_and_an_operator_that_is_down_each_give_their_remedy() {
    let team = Sandbox::create();
    let plugin = |words: &str| kubectl(&format!("gputrace {words} --namespace={}", team.name));
    plugin("run pod/none").fails_with("PodNotFound: The namespace");
    plugin("run").fails_with("name a target");
    plugin("run a --duration 5").fails_with("with its unit");
    plugin("list --context none").fails_with("--context");
    // With no kubelet, the operator's Service has no pod.
    plugin("doctor").fails_with("kubectl -n gputrace get pods");
    assert!(plugin("list -A").run().contains(&team.name));
    assert_eq!(plugin("list -l a=b").json()["items"], json!([]));
}

#[test]
fn the_release_files_work_outside_the_checkout() {
    let folder = tempfile::tempdir().unwrap();
    let mut dist = program("scripts/dist.sh");
    dist.command.env("DIST", folder.path()).env("GPUTRACE_PROFILE", "debug").env("IMAGE", "example.com/g");
    dist.run();
    let shell = |script: &str| {
        let mut shell = program("sh").args(["-ec", script]);
        shell.command.current_dir(folder.path());
        shell.run()
    };
    shell(
        r#"grep -q "$(sha256sum kubectl-*.tar.gz | cut -c1-64)" gputrace.yaml; tar -xzf kubectl-*.tar.gz; test -s LICENSE"#,
    );
    assert!(shell("PATH=$PWD:$PATH kubectl __complete gputrace run --iter").starts_with("--iterations"));
    shell(
        "grep -qx 'apiVersion: admissionregistration.k8s.io/v1' injection.yaml; grep -q 'homepage: https://example.com/gputrace$' gputrace.yaml",
    );
    kubectl("apply --server-side --force-conflicts --dry-run=server --filename=-")
        .input(shell("cat injection-v1beta1.yaml"))
        .run();
    let chart = shell("ls $PWD/gputrace-*.tgz");
    assert!(helm(&format!("template gputrace {chart}")).run().contains("example.com/g:"));
    let applied = kubectl("apply --server-side --force-conflicts --dry-run=server --filename=-")
        .input(shell("cat install.yaml"))
        .run();
    assert!(applied.starts_with("namespace/gputrace") && applied.contains("daemonset.apps/gputrace-agent"));
}
