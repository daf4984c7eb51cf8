//! With the chart's default values, and nothing else on the cluster.

mod example;
mod hostile;
