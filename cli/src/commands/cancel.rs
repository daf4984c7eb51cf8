//! `cancel`: stops a request.

use gputrace_api::GpuTraceRequest;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::client::cluster::{ClusterFlags, call};
use crate::output::Output;
use crate::target;

#[derive(clap::Args)]
pub struct Cancel {
    /// The request.
    #[arg(value_parser = target::request_name)]
    name: String,
}

impl Cancel {
    pub async fn run(self, flags: &ClusterFlags) -> anyhow::Result<()> {
        let (cluster, name) = (flags.connect().await?, &self.name);
        let api = cluster.api::<GpuTraceRequest>();
        let request =
            call(api.patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": {"cancel": true}}))))
                .await?;
        let was_over = request.status.as_ref().is_some_and(|status| status.phase.is_finished());
        let status = crate::client::progress::follow(&cluster, request).await?.status.unwrap_or_default();
        let how = if was_over { "had finished already" } else { "has ended" };
        let text = crate::output::printable(&format!(
            "{name} {how}: {}. {}",
            <&str>::from(status.phase),
            status.message
        ));
        Output { format: None }.show(&(), || text + "\n")
    }
}
