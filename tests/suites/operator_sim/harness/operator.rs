//! The real operator program, with the chart's rights. `GPUTRACE_TEST_OPERATOR` names another build of it.
//!
//! A cluster has one leader. So tests that want the same flags share an operator and run together,
//! and the others wait for their turn.

use std::fs::File;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use gputrace_tests::cluster::NAMESPACE;
use gputrace_tests::{Background, api, program, until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use parking_lot::{Condvar, Mutex};

/// No client or agent takes a port of this loopback address, so one that is free stays free.
const ADDRESS: &str = "127.0.0.2";

static CLUSTER: Mutex<Use> = Mutex::new(Use::Free);
static CLUSTER_CHANGED: Condvar = Condvar::new();
static REPLICAS: AtomicUsize = AtomicUsize::new(0);

enum Use {
    Free,
    Exclusive,
    Shared { flags: Vec<String>, operator: Weak<Operator> },
}

/// One process of the operator. It is killed when dropped.
pub struct Replica {
    process: Background,
    log: PathBuf,
    metrics_port: u16,
    /// The address and port of its gateway, which speaks HTTPS.
    pub gateway: String,
}

impl Replica {
    /// Starts one, and waits until it leads. An earlier leader's lease is taken away, as if it had run out.
    fn start(flags: &[String]) -> Self {
        // Before the first operator there is none.
        let _ = api::delete(&format!(
            "/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/gputrace-operator"
        ));

        let name = format!("operator-{}", REPLICAS.fetch_add(1, Ordering::Relaxed));
        let kubeconfig = PathBuf::from(std::env::var_os("GPUTRACE_TEST_OPERATOR_KUBECONFIG").unwrap());
        let log = kubeconfig.with_file_name(format!("{name}.log"));
        let listeners = [(); 2].map(|()| TcpListener::bind((ADDRESS, 0)).unwrap());
        let [metrics_port, gateway_port] = listeners.map(|listener| listener.local_addr().unwrap().port());
        let own_flags = format!(
            "--namespace={NAMESPACE} --name={name} --metrics-ip={ADDRESS} --metrics-port={metrics_port} \
             --gateway-ip={ADDRESS} --gateway-port={gateway_port}"
        );
        let path = std::env::var_os("GPUTRACE_TEST_OPERATOR").unwrap_or("gputrace-operator".into());
        let mut command = program(path).args(own_flags.split(' ')).args(flags).command;
        command.env("KUBECONFIG", kubeconfig).stderr(File::create(&log).unwrap());
        let process = Background(command.spawn().unwrap());

        let mut replica = Self { process, log, metrics_port, gateway: format!("{ADDRESS}:{gateway_port}") };
        until("a leader", || {
            assert!(!replica.has_exited(), "the operator ended: {}", replica.log());
            (replica.metric("gputrace_operator_leader") > 0).then_some(())
        });
        replica
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    /// The text of `/metrics`, or nothing while it does not answer.
    pub fn metrics(&self) -> String {
        let answer = api::http().get(format!("http://{ADDRESS}:{}/metrics", self.metrics_port)).call();
        answer.and_then(|mut answer| answer.body_mut().read_to_string()).unwrap_or_default()
    }

    /// The sum of the counts whose name and labels begin with `series`.
    pub fn metric(&self, series: &str) -> u64 {
        let count = |line: &str| line.strip_prefix(series)?.rsplit(' ').next()?.parse::<u64>().ok();
        self.metrics().lines().filter_map(count).sum()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.process.0.id().cast_signed()), signal).unwrap();
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.0.try_wait().unwrap().is_some()
    }
}

/// The cluster's leader, for as long as a test holds this.
pub struct Operator {
    flags: Vec<String>,
    /// Absent while it is stopped.
    replica: Option<Replica>,
}

impl Operator {
    /// An operator that other tests with the same flags use at the same time.
    pub fn shared(flags: &[&str]) -> Arc<Self> {
        let mut cluster = CLUSTER.lock();
        loop {
            match &*cluster {
                Use::Free => break,
                Use::Shared { flags: running, operator } if running == flags => {
                    if let Some(operator) = operator.upgrade() {
                        return operator;
                    }
                }
                Use::Shared { .. } | Use::Exclusive => {}
            }
            CLUSTER_CHANGED.wait(&mut cluster);
        }
        let operator = Arc::new(Self::launch(flags));
        *cluster = Use::Shared { flags: operator.flags.clone(), operator: Arc::downgrade(&operator) };
        operator
    }

    /// An operator that this test may stop or disturb. No other test runs meanwhile, so keep it short.
    pub fn exclusive(flags: &[&str]) -> Self {
        let mut cluster = CLUSTER.lock();
        CLUSTER_CHANGED.wait_while(&mut cluster, |cluster| !matches!(cluster, Use::Free));
        let operator = Self::launch(flags);
        *cluster = Use::Exclusive;
        operator
    }

    fn launch(flags: &[&str]) -> Self {
        let flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        Self { replica: Some(Replica::start(&flags)), flags }
    }

    pub fn replica(&self) -> &Replica {
        self.replica.as_ref().expect("the operator is stopped")
    }

    /// Ends it as a rollout does, and asserts that it ends cleanly.
    pub fn stop(&mut self) {
        self.replica().signal(Signal::SIGTERM);
        assert!(self.replica.take().unwrap().process.0.wait().unwrap().success());
    }

    /// Ends it with SIGKILL.
    pub fn kill(&mut self) {
        self.replica = None;
    }

    /// Freezes it with SIGSTOP, and hands it over, so that another can take its place.
    pub fn freeze(&mut self) -> Replica {
        self.replica().signal(Signal::SIGSTOP);
        self.replica.take().unwrap()
    }

    /// Starts a new process after a stop, a kill or a freeze.
    pub fn start(&mut self) {
        self.replica = Some(Replica::start(&self.flags));
    }

    /// Stops it, and starts one with other flags.
    pub fn restart_with(&mut self, flags: &[&str]) {
        self.stop();
        self.flags = flags.iter().map(ToString::to_string).collect();
        self.start();
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.kill();
        *CLUSTER.lock() = Use::Free;
        CLUSTER_CHANGED.notify_all();
    }
}
