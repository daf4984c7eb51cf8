//! Reads a workload's kind as kubectl does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kube::Client;
use kube::core::discovery::v2::APIGroupDiscovery;
use kube::core::{ApiResource, GroupVersionKind};
use tokio::sync::Mutex;

/// Short, so that a CRD that was installed just now is known within a target's grace.
const FRESH: Duration = Duration::from_secs(3);

/// A namespaced kind.
#[derive(Clone, Debug)]
pub struct Kind {
    pub resource: ApiResource,
    pub short_names: Vec<String>,
}

impl Kind {
    /// For an owner whose CRD is not installed. Its plural is guessed.
    pub fn guess(group: &str, kind: &str) -> Self {
        Self {
            resource: ApiResource::from_gvk(&GroupVersionKind::gvk(group, "", kind)),
            short_names: Vec::new(),
        }
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.resource.group == group && self.resource.kind == kind
    }

    /// Whether `typed` is `NAME`, `NAME.GROUP` or `NAME.VERSION.GROUP` for this kind, in any case.
    pub fn is_called(&self, typed: &str) -> bool {
        let typed = typed.to_lowercase();
        let (name, rest) = typed.split_once('.').unwrap_or((&typed, ""));
        let ApiResource { group, kind, plural, .. } = &self.resource;
        let is_version =
            |text: &str| text.strip_prefix('v').is_some_and(|n| n.starts_with(|c: char| c.is_ascii_digit()));
        let typed_group =
            rest.split_once('.').filter(|(version, _)| is_version(version)).map_or(rest, |(_, group)| group);
        (kind.eq_ignore_ascii_case(name)
            || plural == name
            || self.short_names.iter().any(|short| short == name))
            && (typed_group.is_empty() || typed_group == group)
    }

    /// As `kubectl get -o name` prints it.
    pub fn label(&self) -> String {
        let ApiResource { group, kind, .. } = &self.resource;
        format!("{}.{group}", kind.to_lowercase()).trim_end_matches('.').to_owned()
    }
}

/// The cluster's kinds, in the order in which kubectl prefers them.
#[derive(Default)]
pub struct Catalog(Mutex<Option<(Instant, Arc<[Kind]>)>>);

impl Catalog {
    pub async fn get(&self, client: &Client) -> kube::Result<Arc<[Kind]>> {
        let mut cached = self.0.lock().await;
        if let Some((_, kinds)) = cached.as_ref().filter(|(read, _)| read.elapsed() < FRESH) {
            return Ok(Arc::clone(kinds));
        }
        let (core, others) = futures::try_join!(
            client.list_core_api_versions_aggregated(),
            client.list_api_groups_aggregated()
        )?;
        let kinds: Arc<[Kind]> = core.items.into_iter().chain(others.items).flat_map(kinds_of).collect();
        *cached = Some((Instant::now(), Arc::clone(&kinds)));
        Ok(kinds)
    }
}

fn kinds_of(group: APIGroupDiscovery) -> Vec<Kind> {
    let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
    let mut kinds: Vec<Kind> = Vec::new();
    for version in group.versions {
        for resource in
            version.resources.into_iter().filter(|resource| resource.scope.as_deref() == Some("Namespaced"))
        {
            let (Some(kind), Some(plural)) =
                (resource.response_kind.and_then(|kind| kind.kind), resource.resource)
            else {
                continue;
            };
            if !kinds.iter().any(|known| known.is(&name, &kind)) {
                let gvk = GroupVersionKind::gvk(&name, version.version.as_deref().unwrap_or_default(), &kind);
                kinds.push(Kind {
                    resource: ApiResource::from_gvk_with_plural(&gvk, &plural),
                    short_names: resource.short_names,
                });
            }
        }
    }
    kinds
}

/// The API group of an `apiVersion`, which is empty for the core group.
pub fn group(api_version: &str) -> &str {
    api_version.rsplit_once('/').map_or("", |(group, _)| group)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_has_the_names_that_kubectl_gives_it() {
        let (job, volcano) = (
            Kind::guess("batch", "Job"),
            Kind { short_names: vec!["vcjob".into()], ..Kind::guess("batch.volcano.sh", "Job") },
        );
        let called = |typed| (job.is_called(typed), volcano.is_called(typed));
        assert_eq!(["job", "Job", "JOBS"].map(called), [(true, true); 3]);
        assert_eq!(["jobs.batch", "Job.v1.batch"].map(called), [(true, false); 2]);
        assert_eq!(
            ["vcjob", "job.batch.volcano.sh", "jobs.v1alpha1.batch.volcano.sh"].map(called),
            [(false, true); 3]
        );
        assert_eq!(["jobset", "job.apps"].map(called), [(false, false); 2]);
    }
}
