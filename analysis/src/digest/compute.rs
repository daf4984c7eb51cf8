//! What the compute consisted of.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Phase {
    /// All that is none of the next three.
    Forward,
    Backward,
    Optimizer,
    /// In a CUDA graph, when the trace shows no backward pass outside one. It may hold any of the phases above.
    Graph,
    /// The kernel's launch is not in the trace.
    #[default]
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Class {
    MatrixProduct,
    Attention,
    Convolution,
    /// Also reductions and normalizations.
    ElementWise,
    Copy,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Compute {
    /// Shares of the compute, in percent.
    pub phases: BTreeMap<Phase, f64>,
    pub classes: BTreeMap<Class, f64>,
    /// The share that matrix products took in FP32 without tensor cores.
    pub fp32_percent: f64,
    /// The matrix products that took the longest. This and `inputs` need recorded shapes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub products: Vec<Product>,
    /// For the kinds of operator that take a model's data, those nearest to the data first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<InputSize>,
}

/// The matrix products of one shape.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Product {
    pub operator: String,
    /// Batch, M, N and K.
    pub shape: [u64; 4],
    pub dtype: String,
    pub count: u64,
    pub total_us: f64,
    /// 2MNK operations for each of the batch, over the median time of its kernels.
    pub tflops: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InputSize {
    pub operator: String,
    /// The shape that most of the elements came in.
    pub shape: Vec<u64>,
    pub mean_elements: f64,
}
