//! How the simulated agents reach the API server.

use std::sync::LazyLock;

use gputrace_api::GpuTraceOperator;
use gputrace_tests::cluster::NAMESPACE;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::runtime::reflector::Store;
use kube::runtime::watcher;
use kube::{Api, Client, Config};
use tokio::runtime::{Builder, Runtime};

/// The operators that the agents trust. One watch serves them all.
pub static OPERATORS: LazyLock<Store<GpuTraceOperator>> = LazyLock::new(|| {
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(runtime);
    RUNTIME.block_on(async {
        let api = Api::namespaced(client_of("any").await, NAMESPACE);
        gputrace_service::cache(gputrace_service::watch(api, watcher::Config::default()), |_| {})
    })
});

pub fn runtime() -> Runtime {
    // An error only says that one is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
}

/// A client that the API server takes for the chart's agent on this node.
pub async fn client_of(node: &str) -> Client {
    let file = std::env::var_os("GPUTRACE_TEST_KUBECONFIG").expect("run these tests with `make test`");
    let kubeconfig = Kubeconfig::read_from(file).unwrap();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    config.auth_info.impersonate = Some(format!("system:serviceaccount:{NAMESPACE}:gputrace-agent"));
    let header = "impersonate-extra-authentication.kubernetes.io%2fnode-name";
    config.headers.push((header.parse().unwrap(), node.parse().unwrap()));
    config.try_into().unwrap()
}
