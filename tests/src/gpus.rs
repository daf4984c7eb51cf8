//! Simulated GPUs on a real node, through the stand-in for NVML.

use serde_json::{Value, json};

use crate::cluster::{TOOLS, on_node};
use crate::command::kubectl;
use crate::host::built;
use crate::json::merged;

const FOLDER: &str = "/var/lib/test-driver";

/// The chart's values that make each agent load the library, with more under `gpu`.
pub fn values(more: Value) -> Value {
    json!({"gpu": merged(json!({"driverDir": FOLDER, "interval": "1s"}), more)})
}

/// Puts the library on a node. It takes an agent's restart to be seen soon.
pub fn install(node: &str, gpus: &Value) {
    let library = std::fs::read(built("libnvml_stand_in.so")).unwrap();
    on_node(node, &format!("mkdir -p /proc/1/root{FOLDER}")).run();
    write(node, "libnvidia-ml.so.1", library);
    set(node, gpus);
}

/// What the node's GPUs show from now on.
pub fn set(node: &str, gpus: &Value) {
    write(node, "nvml.json", json!({"gpus": gpus}).to_string().into_bytes());
}

fn write(node: &str, name: &str, bytes: Vec<u8>) {
    let script = format!("cd /proc/1/root{FOLDER} && cat >draft && mv draft {name}");
    kubectl(&format!("--namespace={TOOLS} exec --stdin {node} -- sh -c"))
        .args([script])
        .input_bytes(bytes)
        .run();
}
