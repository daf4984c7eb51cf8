//! What a CPU event stands for, by its name.

use crate::read::event::Category;
use crate::text::{has_any, starts_with_any};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Plain,
    DataLoader,
    ProfilerStep,
    /// One iteration of vLLM or `SGLang`.
    ServerStep,
    OptimizerStep,
    /// One node of a backward pass.
    Backward,
    /// A mark around the model's own code, such as its forward pass.
    Model,
    Gloo,
    /// Begins a collective, or waits for one.
    Distributed,
    Sync,
    /// Reads a tensor's value, which blocks only if the tensor is on a GPU.
    Item,
    /// Queues a copy, which blocks if the host's memory is pageable.
    QueuedCopy,
    Launch,
    GraphLaunch,
    /// Asks whether the GPU has come to an event.
    Poll,
    Allocator,
    GarbageCollection,
    /// Compiles code, or loads it onto the GPU.
    Compile,
    /// The profiler's own work.
    Profiler,
    MatrixProduct,
    Attention,
    Convolution,
}

impl Role {
    pub const COUNT: usize = Self::Convolution as usize + 1;

    pub fn of(name: &str, category: Category) -> Self {
        match category {
            Category::Runtime => of_runtime_call(name),
            Category::Python => of_python_call(name),
            Category::Overhead if name.contains("Loading") || name.contains("JIT") => Self::Compile,
            // The GPU's queue is full, which is none of the profiler's doing.
            Category::Overhead if name == "Command Buffer Full" => Self::Plain,
            Category::Overhead => Self::Profiler,
            // Before PyTorch 1.12, annotations have the category of operators.
            Category::Operator => of_mark(name).unwrap_or_else(|| of_operator(name)),
            Category::Annotation => of_mark(name).unwrap_or_else(|| of_annotation(name)),
            _ => Self::Plain,
        }
    }
}

/// vLLM writes `execute_context_0(0)_generation_4(4)`, and `SGLang` `step[DECODE bs=4]`.
pub(super) fn is_server_step(name: &[u8]) -> bool {
    name.starts_with(b"step[")
        || name.starts_with(b"execute_") && name.windows(8).any(|word| word == b"context_")
}

fn of_runtime_call(name: &str) -> Role {
    match name {
        "cudaMemcpy" | "hipMemcpy" | "hipMemcpyWithStream" => Role::Sync,
        _ if name.ends_with("Synchronize") => Role::Sync,
        _ if name.contains("Launch") && name.contains("Kernel") => Role::Launch,
        _ if name.contains("GraphLaunch") => Role::GraphLaunch,
        _ if name.contains("Memcpy") => Role::QueuedCopy,
        _ if name.ends_with("EventQuery") => Role::Poll,
        _ if has_any(name, &["ModuleLoad", "LibraryLoad", "GraphInstantiate"]) => Role::Compile,
        _ if has_any(
            name,
            &["Malloc", "Free", "Alloc", "MemCreate", "MemRelease", "MemMap", "MemUnmap", "MemSetAccess"],
        ) =>
        {
            Role::Allocator
        }
        _ => Role::Plain,
    }
}

fn of_python_call(name: &str) -> Role {
    match name {
        "<built-in function collect>" => Role::GarbageCollection,
        _ if name.starts_with("nn.Module: ") => Role::Model,
        _ if name.contains("torch/profiler/profiler.py")
            && has_any(name, &[": step", ": stop", ": __exit__"]) =>
        {
            Role::Profiler
        }
        _ => Role::Plain,
    }
}

fn of_mark(name: &str) -> Option<Role> {
    Some(match name {
        _ if starts_with_any(name, &["enumerate(DataLoader)", "enumerate(DataPipe)"]) => Role::DataLoader,
        _ if name.starts_with("ProfilerStep#") => Role::ProfilerStep,
        _ if name.starts_with("Optimizer.step#") => Role::OptimizerStep,
        _ if name.starts_with("gloo:") => Role::Gloo,
        _ if is_server_step(name.as_bytes()) => Role::ServerStep,
        _ if name.ends_with("(dynamo_timed)") => Role::Compile,
        _ => return None,
    })
}

fn of_annotation(name: &str) -> Role {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(|c: char| !c.is_ascii_alphabetic());
    if words.any(|word| word == "gc" || word == "garbage") {
        Role::GarbageCollection
    } else if has_any(&name, &["forward", "backward", "fsdp::", "optimizer.zero_grad"]) {
        Role::Model
    } else {
        Role::Plain
    }
}

fn of_operator(name: &str) -> Role {
    match name {
        "aten::item" => Role::Item,
        "aten::mm" | "aten::addmm" | "aten::bmm" | "aten::baddbmm" | "aten::_scaled_mm" | "aten::_int_mm" => {
            Role::MatrixProduct
        }
        _ if name.starts_with("autograd::engine::evaluate_function") => Role::Backward,
        _ if starts_with_any(name, &["c10d::", "_c10d_functional::", "record_param_comms"]) => {
            Role::Distributed
        }
        _ if has_any(name, &["attention", "flash_attn", "FlashAttn"]) => Role::Attention,
        _ if name.starts_with("aten::") && name.contains("convolution") => Role::Convolution,
        _ => Role::Plain,
    }
}
