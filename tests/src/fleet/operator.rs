//! The real operator, with the chart's rights, behind the API server's proxy as the plugin finds it.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Once;

use serde_json::json;

use crate::cluster::NAMESPACE;
use crate::{Background, api, program, until};

/// The API server proxies to no loopback address. This one is added to the loopback device of the test's own network.
const ADDRESS: &str = "10.99.0.1";
const GATEWAY_PORT: u16 = 8443;
const METRICS_PORT: u16 = 9090;

/// Killed when dropped.
pub struct Operator(Background);

impl Operator {
    /// Starts one, and waits until it leads. An earlier leader's lease is taken away, as if it had run out.
    pub fn start(flags: &[&str]) -> Self {
        static ROUTE: Once = Once::new();
        ROUTE.call_once(add_route);
        // Before the first operator there is none.
        let _ = api::delete(&format!(
            "/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/gputrace-operator"
        ));
        let kubeconfig = PathBuf::from(std::env::var_os("GPUTRACE_TEST_OPERATOR_KUBECONFIG").unwrap());
        let log = File::options()
            .create(true)
            .append(true)
            .open(kubeconfig.with_file_name("operator.log"))
            .unwrap();
        let own_flags = format!(
            "--namespace={NAMESPACE} --name=fleet --metrics-ip={ADDRESS} --metrics-port={METRICS_PORT} \
             --gateway-ip={ADDRESS} --gateway-port={GATEWAY_PORT}"
        );
        let mut command = program("gputrace-operator").args(own_flags.split(' ')).args(flags).command;
        let operator = Self(Background(command.env("KUBECONFIG", kubeconfig).stderr(log).spawn().unwrap()));
        until("a leader", || (operator.metric("gputrace_operator_leader") > 0).then_some(()));
        operator
    }

    pub fn pid(&self) -> u32 {
        self.0.0.id()
    }

    /// The sum of the counts whose name and labels begin with `series`.
    pub fn metric(&self, series: &str) -> u64 {
        let answer = api::http().get(format!("http://{ADDRESS}:{METRICS_PORT}/metrics")).call();
        let text = answer.and_then(|mut answer| answer.body_mut().read_to_string()).unwrap_or_default();
        text.lines()
            .filter_map(|line| line.strip_prefix(series)?.rsplit(' ').next()?.parse::<u64>().ok())
            .sum()
    }
}

/// Gives the chart's Service the pod and the endpoint that a kubelet and a controller would.
fn add_route() {
    let devices = program("ip").args(["-oneline", "link"]).run();
    assert_eq!(
        devices.matches("UP").count(),
        2,
        "run this in a network namespace of its own, with `make test`"
    );
    program("ip").args(["address", "add", ADDRESS, "dev", "lo"]).run();
    let (home, name) = (format!("/api/v1/namespaces/{NAMESPACE}"), "operator");
    let spec = json!({"containers": [{"name": name, "image": "none"}]});
    api::create(&format!("{home}/pods"), &json!({"metadata": {"name": name}, "spec": spec}));
    api::merge_patch(&format!("{home}/pods/{name}/status"), &json!({"status": {"podIP": ADDRESS}}));
    let address = json!({"ip": ADDRESS, "targetRef": {"kind": "Pod", "namespace": NAMESPACE, "name": name}});
    let subset = json!({"addresses": [address], "ports": [{"name": "https", "port": GATEWAY_PORT}]});
    api::create(
        &format!("{home}/endpoints"),
        &json!({"metadata": {"name": "gputrace"}, "subsets": [subset]}),
    );
}
