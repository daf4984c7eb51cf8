//! What the administrator sets for all triggers.

#[derive(clap::Args, Clone, Copy, Debug)]
pub struct TriggerLimits {
    /// Inspect each run in every namespace that has stalled for this long, unless a trigger of its own watches for that.
    #[arg(long)]
    pub inspect_stalls_after: Option<kube::core::Duration>,

    /// The most requests that the triggers of one namespace make in an hour.
    #[arg(long, default_value_t = 20)]
    pub max_triggered_per_namespace: usize,

    /// The most requests that all triggers make in an hour.
    #[arg(long, default_value_t = 200)]
    pub max_triggered: usize,
}
