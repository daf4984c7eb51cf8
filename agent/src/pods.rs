//! Keeps the node's table of pods in step with the API server.

use std::collections::HashSet;
use std::sync::Arc;

use futures::StreamExt;
use gputrace_node::host::environment::Environment;
use gputrace_node::pods::{Container, DiskVolume, Mount, Pod, Pods};
use gputrace_protocol::Event;
use k8s_openapi::api::core::v1 as k8s;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use tokio::sync::{broadcast, watch};

/// Watches this node's pods for good. `is_listed` turns true once the table has them all.
pub async fn follow(
    client: Client,
    node: String,
    pods: Arc<Pods>,
    events: broadcast::Sender<Event>,
    is_listed: watch::Sender<bool>,
) {
    let config = watcher::Config::default().fields(&format!("spec.nodeName={node}"));
    let mut changes = gputrace_service::watch(Api::<k8s::Pod>::all(client), config).boxed();
    let mut listed = HashSet::new();
    while let Some(change) = changes.next().await {
        match change {
            watcher::Event::Init => listed.clear(),
            watcher::Event::InitApply(pod) => {
                listed.extend(pod.uid());
                pods.insert(describe(&pod));
            }
            watcher::Event::InitDone => {
                pods.retain(|uid| listed.contains(uid));
                is_listed.send_replace(true);
            }
            watcher::Event::Apply(pod) => pods.insert(describe(&pod)),
            watcher::Event::Delete(pod) => pods.retain(|uid| pod.metadata.uid.as_deref() != Some(uid)),
        }
        // A survey may be waiting for a container's name. It is no error that no operator listens.
        let _ = events.send(Event::Processes);
    }
}

fn describe(pod: &k8s::Pod) -> Pod {
    let (spec, status) = (pod.spec.clone().unwrap_or_default(), pod.status.clone().unwrap_or_default());
    let containers = || spec.containers.iter().chain(spec.init_containers.iter().flatten());
    // An init container that has ended adds nothing.
    let sidecars =
        spec.init_containers.iter().flatten().filter(|container| container.restart_policy.is_some());
    let statuses =
        [status.container_statuses, status.init_container_statuses, status.ephemeral_container_statuses];
    let disk_volume = |volume: &k8s::Volume| {
        let dir =
            volume.empty_dir.as_ref().filter(|dir| dir.medium.as_deref().unwrap_or_default().is_empty())?;
        Some(DiskVolume { name: volume.name.clone(), size_limit: dir.size_limit.as_ref().and_then(bytes) })
    };
    let mut conditions = status.conditions.iter().flatten();
    Pod {
        namespace: pod.namespace().unwrap_or_default(),
        name: pod.name_any(),
        uid: pod.uid().unwrap_or_default(),
        is_ready: conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True"),
        is_terminating: pod.metadata.deletion_timestamp.is_some(),
        has_dynolog: containers().any(is_dynolog),
        containers: containers().map(describe_container).collect(),
        container_names: (statuses.into_iter().flatten().flatten())
            .filter_map(|status| Some((status.container_id?, status.name)))
            .collect(),
        disk_volumes: spec.volumes.iter().flatten().filter_map(disk_volume).collect(),
        storage_limit: spec
            .containers
            .iter()
            .chain(sidecars)
            .filter_map(storage_limit)
            .reduce(u64::saturating_add),
    }
}

fn describe_container(container: &k8s::Container) -> Container {
    let literals = (container.env.iter().flatten())
        .filter_map(|variable| Some((variable.name.as_str(), variable.value.as_deref()?)));
    let mount = |mount: &k8s::VolumeMount| Mount {
        volume: mount.name.clone(),
        path: mount.mount_path.clone(),
        is_whole: mount.sub_path.is_none(),
    };
    Container {
        name: container.name.clone(),
        environment: Environment::from_pairs(literals),
        mounts: container.volume_mounts.iter().flatten().map(mount).collect(),
        storage_limit: storage_limit(container),
    }
}

fn is_dynolog(container: &k8s::Container) -> bool {
    let program = container.command.iter().flatten().next();
    container.name == "dynolog"
        || program.is_some_and(|program| program.rsplit('/').next() == Some("dynolog"))
}

fn storage_limit(container: &k8s::Container) -> Option<u64> {
    bytes(container.resources.as_ref()?.limits.as_ref()?.get("ephemeral-storage")?)
}

/// Reads a quantity in the canonical form that the API server gives it: digits and a suffix.
fn bytes(Quantity(text): &Quantity) -> Option<u64> {
    let (digits, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let power = |units: [&str; 7], base: u64| {
        base.checked_pow(units.iter().position(|&unit| unit == suffix)?.try_into().ok()?)
    };
    let number: u64 = digits.parse().ok()?;
    if suffix == "m" {
        return Some(number / 1000);
    }
    let factor = power(["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"], 1024)
        .or_else(|| power(["", "k", "M", "G", "T", "P", "E"], 1000))
        .or_else(|| 10u64.checked_pow(suffix.strip_prefix(['e', 'E'])?.parse().ok()?))?;
    Some(number.saturating_mul(factor))
}

#[cfg(test)]
mod tests {
    use gputrace_node::host::space::MIB;
    use serde_json::json;

    use super::*;

    #[test]
    fn quantities_read_as_kubernetes_writes_them() {
        let read = |text: &str| bytes(&Quantity(text.into()));
        let values = ["129", "100Mi", "2G", "1500m", "12e6", "1E", "lots"].map(read);
        assert_eq!(
            values,
            [
                Some(129),
                Some(100 * MIB),
                Some(2_000_000_000),
                Some(1),
                Some(12_000_000),
                Some(10u64.pow(18)),
                None
            ]
        );
    }

    #[test]
    fn only_lasting_containers_and_volumes_on_disk_count_as_ephemeral_storage() {
        let limited =
            |name, size| json!({"name": name, "resources": {"limits": {"ephemeral-storage": size}}});
        let pod = json!({"spec": {
            "initContainers": [limited("init", "9")],
            "containers": [limited("a", "100"), limited("b", "20")],
            "volumes": [{"name": "disk", "emptyDir": {"sizeLimit": "7"}}, {"name": "memory", "emptyDir": {"medium": "Memory"}}, {"name": "claim"}],
        }});
        let pod = describe(&serde_json::from_value(pod).unwrap());
        assert_eq!((pod.storage_limit, pod.containers[0].storage_limit), (Some(120), Some(100)));
        assert_eq!(pod.disk_volumes, [DiskVolume { name: "disk".into(), size_limit: Some(7) }]);
    }
}
