//! Replicas of a server are separate jobs, so a request takes one unless it asks for more.

use std::sync::Arc;

use gputrace_api::Target;
use kube::ResourceExt;

use super::pods::{Pod, natural_order};

const GROUP_INDEX: &str = "leaderworkerset.sigs.k8s.io/group-index";

/// The pods to trace, and whether they may belong to several jobs.
pub fn choose(kind: &str, mut pods: Vec<Arc<Pod>>, target: &Target) -> (Vec<Arc<Pod>>, bool) {
    let by_group = kind == "LeaderWorkerSet";
    if !by_group && !matches!(kind, "Deployment" | "ReplicaSet") {
        return (pods, false);
    }
    pods.retain(|pod| !pod.has_ended());
    let replica = |pod: &Pod| {
        pod.labels().get(GROUP_INDEX).filter(|_| by_group).cloned().unwrap_or_else(|| pod.name_any())
    };
    let unready: std::collections::HashSet<_> =
        pods.iter().filter(|pod| !pod.is_ready()).map(|pod| replica(pod)).collect();
    pods.sort_by(|a, b| {
        let (first, second) = (replica(a), replica(b));
        (unready.contains(&first).cmp(&unready.contains(&second)))
            .then_with(|| natural_order(&first, &second))
            .then_with(|| natural_order(&a.name_any(), &b.name_any()))
    });
    let first = pods.first().map(|pod| replica(pod));
    let in_first = pods.iter().filter(|pod| Some(replica(pod)) == first).count();
    pods.truncate(target.pod_limit.unwrap_or(in_first));
    let several = pods.len() > in_first;
    (pods, several)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn chosen(kind: &str, pods: &[(&str, &str, bool)], pod_limit: Option<usize>) -> (String, bool) {
        let pod = |&(name, group, ready): &(&str, &str, bool)| {
            let status = json!({"containerStatuses": [{"ready": ready}]});
            Pod::example(name, &json!({"metadata": {"labels": {GROUP_INDEX: group}}, "status": status}))
        };
        let (pods, several) =
            choose(kind, pods.iter().map(pod).collect(), &Target { pod_limit, ..Target::default() });
        (pods.iter().map(|pod| pod.name_any()).collect::<Vec<_>>().join(" "), several)
    }

    #[test]
    fn a_server_gives_one_ready_replica_and_a_job_all_its_pods() {
        let pods = [
            ("a-10-1", "10", true),
            ("a-0", "0", true),
            ("a-0-1", "0", false),
            ("a-2-1", "2", true),
            ("a-2", "2", true),
        ];
        assert_eq!(chosen("LeaderWorkerSet", &pods, None), ("a-2 a-2-1".into(), false));
        assert_eq!(chosen("LeaderWorkerSet", &pods, Some(3)), ("a-2 a-2-1 a-10-1".into(), true));
        assert_eq!(chosen("Deployment", &pods[2..], None), ("a-2".into(), false));
        assert_eq!(chosen("Deployment", &pods[2..], Some(9)), ("a-2 a-2-1 a-0-1".into(), true));
        assert_eq!(chosen("Job", &pods[2..], None), ("a-0-1 a-2-1 a-2".into(), false));
    }
}
