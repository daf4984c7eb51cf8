//! Tells the pods that only serve a job, such as its launcher, from those that run its ranks.
//!
//! A rank that gives no trace is a loss, and a helper is not. So a pod counts as a helper only beside pods
//! that give workers, and never when anything in it shows training.

use std::collections::{BTreeSet, HashSet};

use gputrace_protocol::PodContents;
use kube::ResourceExt;

use super::pods::Pod;

const RAY_NODE_TYPE: &str = "ray.io/node-type";
const KUBEFLOW_ROLE: &str = "training.kubeflow.org/job-role";
const KUBEFLOW_REPLICA_TYPE: &str = "training.kubeflow.org/replica-type";
/// The labels that name a pod's template within its workload.
const TEMPLATE_LABELS: [&str; 4] =
    ["jobset.sigs.k8s.io/replicatedjob-name", "ray.io/group", KUBEFLOW_REPLICA_TYPE, "volcano.sh/task-spec"];

/// What is known of a pod beside its manifest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// A process in it polls, and shows training.
    Worker,
    /// A process in it polls, and shows no training.
    Poller,
    /// Nothing in it polls. `may_yet` is true while it is starting.
    Silent { contents: Option<PodContents>, may_yet: bool },
}

/// The names of the helpers among a target's pods.
pub fn helpers(pods: &[(&Pod, Sign)]) -> BTreeSet<String> {
    let templates = |is_wanted: &dyn Fn(&Pod, Sign) -> bool| -> HashSet<_> {
        pods.iter().filter(|(pod, sign)| is_wanted(pod, *sign)).map(|(pod, _)| template(pod)).collect()
    };
    let of_workers = templates(&|_, sign| sign == Sign::Worker);
    let of_ranks =
        templates(&|pod, sign| sign == Sign::Worker || (sign == Sign::Poller && !is_known_helper(pod)));
    let is_helper = |pod: &Pod, sign: Sign| {
        let is_unlike = |templates: &HashSet<_>| {
            let own = template(pod);
            own.is_some() && !templates.is_empty() && !templates.contains(&own) && !may_be_a_rank(pod)
        };
        match sign {
            Sign::Worker | Sign::Silent { contents: Some(PodContents::Training), .. } => false,
            _ if is_known_helper(pod) => !of_ranks.is_empty(),
            Sign::Poller => is_unlike(&of_workers),
            // Ray gives a worker pod work only when there is some.
            Sign::Silent { contents: Some(PodContents::NoPyTorch), may_yet: false } => {
                is_unlike(&of_ranks) || (!of_ranks.is_empty() && label(pod, RAY_NODE_TYPE).is_some())
            }
            Sign::Silent { .. } => false,
        }
    };
    pods.iter().filter(|(pod, sign)| is_helper(pod, *sign)).map(|(pod, _)| pod.name_any()).collect()
}

fn label<'a>(pod: &'a Pod, name: &str) -> Option<&'a str> {
    pod.labels().get(name).map(String::as_str)
}

/// Whether it is Ray's head or submitter, or an MPI job's launcher.
fn is_known_helper(pod: &Pod) -> bool {
    let is_launcher =
        [KUBEFLOW_ROLE, KUBEFLOW_REPLICA_TYPE].iter().any(|name| label(pod, name) == Some("launcher"));
    let is_submitter = label(pod, RAY_NODE_TYPE).is_none() && pod.has_container("ray-job-submitter");
    is_launcher || is_submitter || label(pod, RAY_NODE_TYPE) == Some("head")
}

/// Whether it asks for a GPU, or Kubeflow gives it a rank.
fn may_be_a_rank(pod: &Pod) -> bool {
    pod.asks_for_gpus() || matches!(label(pod, KUBEFLOW_REPLICA_TYPE), Some("master" | "worker"))
}

/// What the pods that were made from one template have in common. A pod with no owner has none.
fn template(pod: &Pod) -> Option<&str> {
    let named = TEMPLATE_LABELS.iter().find_map(|name| label(pod, name));
    named.or_else(|| Some(&pod.owner_references().first()?.uid))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;

    fn labelled(name: &str, value: &str) -> Value {
        json!({"metadata": {"labels": {name: value}}})
    }

    fn silent(contents: PodContents) -> Sign {
        Sign::Silent { contents: Some(contents), may_yet: false }
    }

    /// Whether a pod is a helper beside a worker of the JobSet's template `workers`.
    fn is_helper(patch: &Value, sign: Sign) -> bool {
        let worker = Pod::example("worker", &labelled(TEMPLATE_LABELS[0], "workers"));
        let other: Arc<Pod> = Pod::example("other", patch);
        assert!(helpers(&[(&other, sign)]).is_empty(), "alone, it is all that the user can have meant");
        helpers(&[(&worker, Sign::Worker), (&other, sign)]).contains("other")
    }

    #[test]
    fn a_head_a_submitter_and_a_launcher_are_helpers_unless_they_train() {
        let submitter = json!({"spec": {"containers": [{"name": "ray-job-submitter"}]}});
        for pod in [labelled(RAY_NODE_TYPE, "head"), labelled(KUBEFLOW_ROLE, "launcher"), submitter] {
            let starting = Sign::Silent { contents: None, may_yet: true };
            assert!(
                [silent(PodContents::PyTorch), Sign::Poller, starting]
                    .iter()
                    .all(|&sign| is_helper(&pod, sign))
            );
            assert!(!is_helper(&pod, Sign::Worker) && !is_helper(&pod, silent(PodContents::Training)));
        }
    }

    #[test]
    fn a_pod_of_another_template_is_a_helper_only_if_nothing_suggests_a_rank() {
        let (coordinator, idle) =
            (labelled(TEMPLATE_LABELS[0], "coordinator"), silent(PodContents::NoPyTorch));
        assert!(is_helper(&coordinator, idle) && is_helper(&coordinator, Sign::Poller));
        assert!(is_helper(&labelled(RAY_NODE_TYPE, "worker"), idle));

        assert!(!is_helper(&coordinator, silent(PodContents::PyTorch)));
        assert!(!is_helper(
            &coordinator,
            Sign::Silent { contents: Some(PodContents::NoPyTorch), may_yet: true }
        ));
        let mut with_gpu = coordinator;
        with_gpu["spec"] =
            json!({"containers": [{"name": "main", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]});
        for pod in [
            with_gpu,
            labelled(TEMPLATE_LABELS[0], "workers"),
            labelled(KUBEFLOW_REPLICA_TYPE, "master"),
            json!({}),
        ] {
            assert!(!is_helper(&pod, idle), "{pod}");
        }
    }
}
