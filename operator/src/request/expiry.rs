//! When `ttlSecondsAfterFinished` deletes a request.

use std::time::Duration;

use gputrace_api::GpuTraceRequest;
use jiff::Timestamp;
use kube::ResourceExt;

/// The prefixes of the labels, annotations and field managers of each tool that would create the request again, and so trace the job in a loop.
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

#[derive(Debug, PartialEq, Eq)]
pub enum Expiry {
    Never,
    At(Timestamp),
    /// With the warning that says why.
    Ignored(String),
}

/// Gives the expiry of a request that finished at this time.
pub fn of(request: &GpuTraceRequest, finished: Timestamp) -> Expiry {
    let Some(ttl) = request.spec.ttl_seconds_after_finished else { return Expiry::Never };
    let managers = request.managed_fields().iter().filter_map(|entry| entry.manager.as_ref());
    let marks: Vec<_> = request.labels().keys().chain(request.annotations().keys()).chain(managers).collect();
    match GITOPS_MARKS.iter().find(|(prefix, _)| marks.iter().any(|mark| mark.starts_with(prefix))) {
        Some((_, tool)) => Expiry::Ignored(format!(
            "ttlSecondsAfterFinished is ignored: {tool} manages this request, and would create it again, which \
             would trace again. Remove it from its source instead."
        )),
        None => Expiry::At(finished + Duration::from_secs(ttl.into())),
    }
}
