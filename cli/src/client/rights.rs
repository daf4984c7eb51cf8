//! What the API server lets the user do in a namespace.

use gputrace_api::{GpuTraceRequest, GpuTraceTicket};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec,
};
use kube::api::PostParams;
use kube::{Api, Client, Resource};

use super::cluster::call;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    Trace,
    Follow,
    /// It also gives the full reports and the live figures.
    Download,
}

impl Right {
    /// Its verb and resource, as RBAC names them.
    pub fn rule(self) -> (&'static str, String) {
        match self {
            Self::Trace => ("create", GpuTraceRequest::plural(&()).into()),
            Self::Follow => ("watch", GpuTraceRequest::plural(&()).into()),
            Self::Download => ("create", GpuTraceTicket::plural(&()).into()),
        }
    }

    pub async fn is_held(self, client: &Client, namespace: &str) -> anyhow::Result<bool> {
        let (verb, resource) = self.rule();
        let attributes = ResourceAttributes {
            namespace: Some(namespace.into()),
            group: Some(GpuTraceRequest::group(&()).into()),
            resource: Some(resource),
            verb: Some(verb.into()),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec {
            resource_attributes: Some(attributes),
            ..SelfSubjectAccessReviewSpec::default()
        };
        let question = SelfSubjectAccessReview { spec, ..SelfSubjectAccessReview::default() };
        let answer = call(Api::all(client.clone()).create(&PostParams::default(), &question)).await?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}
