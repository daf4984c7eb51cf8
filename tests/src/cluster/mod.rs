//! A cluster with kubelets: its nodes, the chart on it, and PyTorch pods.

mod chart;
mod forked;
mod node;
mod process;
mod steps;
mod trace;
mod trainer;

pub use chart::{
    NAMESPACE, chart_values, helm_release, helm3_release, install, patch_agents, until_rolled_out,
};
pub use forked::ForkedJob;
pub(crate) use node::TOOLS;
pub use node::{lab, nodes, on_node, pytorch_image, setting};
pub use process::{Process, Usage};
pub use steps::{assert_full_window, assert_whole_steps};
pub use trace::{events, read_trace};
pub use trainer::{Trainer, example_job};
