//! A container's process, to send signals to and to measure.

use super::chart::NAMESPACE;
use super::node::on_node;
use crate::api;
use crate::command::{OnDrop, Program, until};

/// The first process of a running container.
pub struct Process {
    pub node: String,
    pub pod: String,
    pub pid: String,
    pub address: String,
}

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    pub resident_kib: u64,
    /// Resident memory without the pages of files, which come and go.
    pub anonymous_kib: u64,
    pub threads: u64,
    pub descriptors: u64,
}

impl Process {
    pub fn of_pod(namespace: &str, name: &str) -> Self {
        until("a running container", || {
            let pod = api::get(&format!("/api/v1/namespaces/{namespace}/pods/{name}")).ok()?;
            let container = &pod["status"]["containerStatuses"][0];
            let id = container["containerID"]
                .as_str()
                .filter(|_| container["ready"] == true)?
                .rsplit('/')
                .next()?;
            let node = pod["spec"]["nodeName"].as_str()?.to_owned();
            let pid = on_node(
                &node,
                &format!("grep -l {id} /proc/[0-9]*/cgroup | cut -d/ -f3 | sort -n | head -n 1"),
            )
            .run();
            let address = pod["status"]["podIP"].as_str()?.to_owned();
            (!pid.is_empty()).then(|| Self { node, pod: name.to_owned(), pid, address })
        })
    }

    pub fn agent(node: &str) -> Self {
        let query =
            format!("labelSelector=app.kubernetes.io/component=agent&fieldSelector=spec.nodeName={node}");
        let name = until("an agent's pod", || {
            let listed = api::get(&format!("/api/v1/namespaces/{NAMESPACE}/pods?{query}")).ok()?;
            let pod = listed["items"]
                .as_array()?
                .iter()
                .find(|pod| pod["metadata"]["deletionTimestamp"].is_null())?;
            pod["metadata"]["name"].as_str().map(str::to_owned)
        });
        Self::of_pod(NAMESPACE, &name)
    }

    /// The operator that holds the lease.
    pub fn leader() -> Self {
        let name = until("a leader", || {
            let lease = api::get(&format!(
                "/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/gputrace-operator"
            ))
            .ok()?;
            let holder = lease["spec"]["holderIdentity"].as_str().filter(|name| !name.is_empty())?;
            let pod = api::get(&format!("/api/v1/namespaces/{NAMESPACE}/pods/{holder}")).ok()?;
            pod["metadata"]["deletionTimestamp"].is_null().then(|| holder.to_owned())
        });
        Self::of_pod(NAMESPACE, &name)
    }

    fn kill_command(&self, signal: &str) -> Program {
        on_node(&self.node, &format!("kill -{signal} {}", self.pid))
    }

    pub fn signal(&self, name: &str) {
        self.kill_command(name).run();
    }

    /// Stops the process until the result is dropped, so that a failed test leaves nothing stopped.
    #[must_use]
    pub fn freeze(&self) -> OnDrop {
        self.signal("STOP");
        OnDrop::new(self.kill_command("CONT"))
    }

    pub fn usage(&self) -> Usage {
        let script = format!(
            "cd /proc/{} && awk '/^(VmRSS|RssAnon|Threads)/ {{ print $2 }}' status && ls fd | wc -l",
            self.pid
        );
        let numbers: Vec<_> =
            on_node(&self.node, &script).run().lines().map(|line| line.parse().unwrap()).collect();
        Usage {
            resident_kib: numbers[0],
            anonymous_kib: numbers[1],
            threads: numbers[2],
            descriptors: numbers[3],
        }
    }

    /// The metrics of an agent or operator, as text.
    pub fn metrics(&self) -> String {
        api::get_text(&format!("/api/v1/namespaces/{NAMESPACE}/pods/{}:8080/proxy/metrics", self.pod))
            .unwrap()
    }

    pub fn metric(&self, name: &str) -> u64 {
        self.metrics().lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap_or(0)
    }
}
