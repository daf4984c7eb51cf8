//! What a kernel does, by its name.

use crate::digest::compute::Class;
use crate::text::has_any;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum KernelKind {
    Communication(Library),
    Compute {
        class: Class,
        /// A matrix product in FP32 that uses no tensor cores.
        is_fp32: bool,
    },
}

/// Whose kernel exchanges the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Library {
    /// Also RCCL.
    Nccl,
    DeepEp,
    /// A server's own collectives, and those of smaller libraries.
    Custom,
}

impl KernelKind {
    pub fn of(name: &str) -> Self {
        let name = name.strip_prefix("void ").unwrap_or(name).replace("(anonymous namespace)::", "");
        let name = name.to_ascii_lowercase();
        // Template arguments and parameters name many things that the kernel does not do.
        let function = name.split(['<', '(']).next().unwrap_or(&name);
        if let Some(library) = library(function) {
            return Self::Communication(library);
        }
        let class =
            Some(class(function)).filter(|&class| class != Class::Other).unwrap_or_else(|| class(&name));
        let is_copy = class == Class::ElementWise && name.contains("copy_kernel");
        let is_fp32 = class == Class::MatrixProduct
            && has_any(&name, &["sgemm", "f32f32_f32f32", "simt_s", "_sb_mt", "_s_b_"])
            && !has_any(&name, &["tf32", "tensorop", "_mi16", "_mi32"]);
        Self::Compute { class: if is_copy { Class::Copy } else { class }, is_fp32 }
    }

    pub fn is_communication(self) -> bool {
        matches!(self, Self::Communication(_))
    }
}

fn library(function: &str) -> Option<Library> {
    const CUSTOM: [&str; 11] = [
        "cross_device_reduce",
        "msccl",
        "nvshmem",
        "all_reduce",
        "allreduce",
        "all_gather",
        "allgather",
        "reduce_scatter",
        "reducescatter",
        "all_to_all",
        "alltoall",
    ];
    if function.starts_with("nccl") || function.starts_with("rccl") {
        Some(Library::Nccl)
    } else if has_any(function, &["deep_ep::", "dpsk::ep::"]) {
        // It only counts the tokens for each rank.
        (!function.contains("layout")).then_some(Library::DeepEp)
    } else {
        // Inductor names a fused kernel for the operators beside it, and a fused product is mostly compute.
        let computes = function.starts_with("triton_") || has_any(function, &["gemm", "matmul"]);
        (!computes && has_any(function, &CUSTOM)).then_some(Library::Custom)
    }
}

fn class(name: &str) -> Class {
    const WORDS: [(Class, &[&str]); 6] = [
        (Class::ElementWise, &["triton_poi", "triton_red", "triton_per"]),
        (Class::Attention, &["attention", "attn", "flash", "fmha", "sdpa", "_mla_"]),
        (
            Class::Convolution,
            &[
                "conv2d", "conv3d", "conv_", "convol", "fprop", "dgrad", "wgrad", "winograd", "igemm",
                "scudnn",
            ],
        ),
        (
            Class::MatrixProduct,
            &["gemm", "gemv", "matmul", "nvjet", "cijk_", "triton_tem", "marlin", "fused_moe", "splitk"],
        ),
        (Class::Copy, &["copy", "transpose", "nchwtonhwc", "nhwctonchw"]),
        (
            Class::ElementWise,
            &["elementwise", "reduce", "norm", "softmax", "multi_tensor_apply", "dropout", "bn_"],
        ),
    ];
    WORDS.iter().find(|(_, words)| has_any(name, words)).map_or(Class::Other, |found| found.0)
}
