//! With the chart's default values, and nothing else on the cluster.

mod example;
mod hostile;
mod runs;
// It changes the values, and tests run in the order of their names.
mod upgrade;
