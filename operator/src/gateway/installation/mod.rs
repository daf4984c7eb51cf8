//! Finds the usual mistakes of an installation, for `doctor`. Its users may read neither Nodes nor the agents' pods.

mod coverage;
mod label;
mod objects;

use std::collections::HashSet;

use gputrace_api::gateway::Installation;
use kube::Client;

use self::coverage::Deployed;
use crate::agents::GpuNodes;

pub struct Examiner {
    pub client: Client,
    /// gputrace's own namespace.
    pub home: String,
    pub gpu_nodes: GpuNodes,
}

impl Examiner {
    /// Examines the label in `namespace`, and the agents of the GPU nodes and of the nodes in `wanted`.
    pub async fn examine(&self, namespace: &str, wanted: &HashSet<String>) -> kube::Result<Installation> {
        let (nodes, deployed, label) = futures::try_join!(
            objects::nodes(&self.client),
            Deployed::read(&self.client, &self.home),
            label::Use::read(&self.client, namespace),
        )?;
        let coverage = coverage::judge(&nodes, wanted, &deployed, |node| self.gpu_nodes.inventory(node));
        Ok(Installation { injected_pods: label.injected_pods(), label_faults: label.faults(), ..coverage })
    }
}
