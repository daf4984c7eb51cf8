//! Whether a process trains or serves. A wait for work is a hang in the one, and normal in the other.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::activity::is_server_loop;
use crate::frame::Frame;
use crate::reading::{Reading, Wait};

/// The names of threads and processes that only training has.
const TRAINING_THREADS: [&str; 2] = ["pt_autograd_", "pt_data_"];
/// DDP's and FSDP's gradients travel in flat buffers of more elements than this, and a server's activations do not.
const LEAST_GRADIENTS: i64 = 64;

/// In the order of the strength of their signs: a training job can have a server for its metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Purpose {
    #[default]
    Unknown,
    Serving,
    Training,
}

impl Purpose {
    pub fn of(reading: &Reading) -> Self {
        let names = reading
            .kernel_threads
            .iter()
            .map(|thread| &thread.name)
            .chain(reading.children.iter().map(|child| &child.main.name));
        let kinds = reading.recorder.history().into_iter().flat_map(|history| &history.kinds);
        let exchanges_gradients = kinds
            .filter(|kind| kind.operation.contains("reduce"))
            .any(|kind| matches!(kind.shape[..], [elements] if elements > LEAST_GRADIENTS));
        let accepts = reading
            .threads
            .iter()
            .flat_map(|thread| &thread.samples)
            .any(|sample| sample.wait == Wait::Accept);
        if exchanges_gradients
            || names.cartesian_product(TRAINING_THREADS).any(|(name, start)| name.starts_with(start))
            || reading.frames.iter().any(shows_training)
        {
            Self::Training
        } else if accepts
            || reading.frames.iter().any(|frame| is_server_loop(frame) || is_named(frame, "serve"))
        {
            Self::Serving
        } else {
            Self::Unknown
        }
    }
}

fn is_named(frame: &Frame, word: &str) -> bool {
    let file = frame.file.rsplit('/').next().unwrap_or_default();
    [file, frame.name()].iter().flat_map(|name| name.split(['_', '.'])).any(|part| part.starts_with(word))
}

fn shows_training(frame: &Frame) -> bool {
    ["utils/data/", "optim/", "autograd/graph.py"].iter().any(|part| frame.is_in_torch(part))
        || is_named(frame, "train")
        || frame.name() == "fit"
}
