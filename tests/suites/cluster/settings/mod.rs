//! With other values of the chart.

mod gpus;
mod limits;
