//! Whether the label `gputrace.dev/enabled` does in a namespace what its users expect.

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::core::PartialObjectMeta;
use kube::{Api, Client, ResourceExt};

use super::coverage::some_of;
use super::objects;

const LABEL: &str = "gputrace.dev/enabled";
/// The policy puts this on each pod that it changes, and so does the Kustomize component.
const MARK: &str = "gputrace.dev/libkineto-conf";
const POLICY: &str = "gputrace-inject";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Policy {
    Installed,
    Missing,
    /// The cluster has no `MutatingAdmissionPolicy` at all.
    NotServed,
}

/// The label on a namespace, and on its live pods.
pub struct Use {
    policy: Policy,
    on_namespace: Option<String>,
    pods: Vec<LabelledPod>,
}

struct LabelledPod {
    name: String,
    label: Option<String>,
    is_injected: bool,
}

impl Use {
    pub async fn read(client: &Client, namespace: &str) -> kube::Result<Self> {
        let metadata = Api::<Namespace>::all(client.clone()).get_metadata(namespace).await?;
        let on_namespace = metadata.labels().get(LABEL).cloned();
        let mut live = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
        live.label_selector = on_namespace.is_none().then(|| LABEL.to_owned());
        let describe = |pod: PartialObjectMeta<Pod>| {
            let (label, is_injected) =
                (pod.labels().get(LABEL).cloned(), pod.annotations().contains_key(MARK));
            Some(LabelledPod { name: pod.name_any(), label, is_injected })
        };
        let pods = objects::list(&Api::namespaced(client.clone(), namespace), live, describe).await?;
        Ok(Self { policy: find_policy(client).await?, on_namespace, pods })
    }

    /// The pods that ask for the variable, by their own label or else by the namespace's.
    fn opted_in(&self) -> impl Iterator<Item = &LabelledPod> {
        self.pods
            .iter()
            .filter(|pod| pod.label.as_ref().or(self.on_namespace.as_ref()).is_some_and(|v| v == "true"))
    }

    pub fn injected_pods(&self) -> usize {
        self.opted_in().filter(|pod| pod.is_injected).count()
    }

    pub fn faults(&self) -> Vec<String> {
        let is_misspelt =
            |label: &Option<String>| label.as_ref().is_some_and(|v| v != "true" && v != "false");
        let mut misspelt =
            Vec::from_iter(is_misspelt(&self.on_namespace).then(|| "the namespace".to_owned()));
        misspelt.extend(self.pods.iter().filter(|pod| is_misspelt(&pod.label)).map(|pod| pod.name.clone()));
        let mut faults = Vec::from_iter((!misspelt.is_empty()).then(|| {
            format!(
                "{LABEL} does nothing on {}, because its value is not exactly \"true\".",
                some_of(&misspelt)
            )
        }));

        let lacking: Vec<_> =
            self.opted_in().filter(|pod| !pod.is_injected).map(|pod| pod.name.clone()).collect();
        let is_expected = !lacking.is_empty() || self.on_namespace.as_deref() == Some("true");
        faults.extend(match self.policy {
            Policy::NotServed if is_expected => Some(format!(
                "{LABEL} injects nothing, because this cluster does not serve MutatingAdmissionPolicy. Kubernetes does by \
                 default from 1.36. Set KINETO_USE_DAEMON=1 in the job itself: see docs/injection.md."
            )),
            Policy::Missing if is_expected => Some(format!(
                "{LABEL} injects nothing, because the policy {POLICY} is not installed. Ask an administrator to run \
                 `helm upgrade` with injection.enabled=true, or to apply the release's injection.yaml."
            )),
            _ if !lacking.is_empty() => Some(format!(
                "{LABEL} injected nothing into {}. It works only on pods that are created after it is set.",
                some_of(&lacking)
            )),
            _ => None,
        });
        faults
    }
}

async fn find_policy(client: &Client) -> kube::Result<Policy> {
    for version in ["v1", "v1beta1"] {
        let kind = GroupVersionKind::gvk("admissionregistration.k8s.io", version, "MutatingAdmissionPolicy");
        let policies = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::from_gvk(&kind));
        match policies.get(POLICY).await {
            Ok(_) => return Ok(Policy::Installed),
            // An object that is not there is named in the details, and a kind is not.
            Err(kube::Error::Api(status)) if status.code == 404 => {
                if status.details.as_ref().is_some_and(|details| details.name == POLICY) {
                    return Ok(Policy::Missing);
                }
            }
            Err(error) => return Err(error),
        }
    }
    Ok(Policy::NotServed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_label_that_injects_nothing_is_explained_and_one_that_is_not_used_is_no_fault() {
        let (yes, no) = (Some("true"), Some("false"));
        for (policy, on_namespace, on_pod, is_injected, expected) in [
            (Policy::NotServed, None, None, false, ""),
            (Policy::NotServed, yes, no, false, "1.36"),
            (Policy::NotServed, None, yes, false, "1.36"),
            (Policy::NotServed, None, yes, true, ""),
            (Policy::Missing, None, yes, false, "helm upgrade"),
            (Policy::Installed, yes, None, false, "injected nothing into a."),
            (Policy::Installed, yes, None, true, ""),
            (Policy::Installed, yes, no, false, ""),
            (Policy::Installed, Some("yes"), Some("True"), false, "does nothing on the namespace, a,"),
        ] {
            let pods = vec![LabelledPod { name: "a".into(), label: on_pod.map(Into::into), is_injected }];
            let faults = Use { policy, on_namespace: on_namespace.map(Into::into), pods }.faults().concat();
            assert!(
                faults.contains(expected) && faults.is_empty() == expected.is_empty(),
                "{expected}: {faults}"
            );
        }
    }
}
