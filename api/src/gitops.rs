//! Which tool keeps a request in the cluster.

use kube::ResourceExt;

use crate::request::GpuTraceRequest;

/// The prefixes of the labels, annotations and field managers of each tool that applies objects from a source.
const GITOPS_MARKS: [(&str, &str); 9] = [
    ("argocd.argoproj.io/", "Argo CD"),
    ("argocd", "Argo CD"),
    ("kustomize.toolkit.fluxcd.io/", "Flux"),
    ("helm.toolkit.fluxcd.io/", "Flux"),
    ("kustomize-controller", "Flux"),
    ("meta.helm.sh/", "Helm"),
    ("configmanagement.gke.io/", "Config Sync"),
    ("objectset.rio.cattle.io/", "Fleet"),
    // Argo CD's mark before version 3.
    ("app.kubernetes.io/instance", "Argo CD or Helm"),
];

impl GpuTraceRequest {
    /// The tool that would create it again if it were deleted.
    pub fn managing_tool(&self) -> Option<&'static str> {
        let managers = self.managed_fields().iter().filter_map(|entry| entry.manager.as_ref());
        let marks: Vec<_> = self.labels().keys().chain(self.annotations().keys()).chain(managers).collect();
        GITOPS_MARKS
            .iter()
            .find(|(prefix, _)| marks.iter().any(|mark| mark.starts_with(prefix)))
            .map(|(_, tool)| *tool)
    }
}
