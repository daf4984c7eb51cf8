//! Python frames as the profiler names them, such as `train.py(88): log_metrics`.

use crate::text::has_any;

/// The profiler cuts `sys.path` off a file's name, so only the first part tells a library from the user's code.
const LIBRARIES: &str = "torch torchvision torchaudio torchdata torchrec torchmetrics torchao triton functorch \
    transformers accelerate datasets diffusers tokenizers safetensors peft trl timm huggingface_hub lightning \
    pytorch_lightning lightning_fabric lightning_utilities deepspeed megatron transformer_engine apex flash_attn \
    flashinfer xformers einops vllm sglang aiter ray numpy scipy pandas pyarrow sklearn PIL cv2 tqdm wandb mlflow \
    tensorboard hydra omegaconf click fire typer requests urllib3 botocore boto3 fsspec zmq uvloop uvicorn \
    typing_extensions sympy IPython ipykernel tornado traitlets _pytest pluggy \
    abc asyncio bdb codecs collections concurrent contextlib copy dataclasses enum functools genericpath gzip http \
    importlib inspect json linecache logging multiprocessing os pathlib pickle posixpath queue random re runpy \
    selectors shutil socket ssl subprocess tarfile tempfile threading traceback typing urllib warnings weakref zipfile";

/// Whether a top-level package or module is of the standard library, or one that many jobs use.
pub fn is_known_library(package: &str) -> bool {
    LIBRARIES.split(' ').any(|library| library == package)
}

pub(super) struct Frame<'a> {
    pub file: &'a str,
    line: &'a str,
    pub function: &'a str,
}

impl<'a> Frame<'a> {
    /// None for a built-in function or a module's mark.
    pub fn parse(name: &'a str) -> Option<Self> {
        let (place, function) = name.rsplit_once("): ")?;
        let (file, line) = place.rsplit_once('(')?;
        line.parse::<i64>().is_ok().then_some(Self { file, line, function })
    }

    pub fn is_users(&self) -> bool {
        let first = self.file.split(['/', '.']).next().unwrap_or_default();
        let is_installed =
            has_any(self.file, &["site-packages/", "dist-packages/", "/lib/python3", "torchinductor_"]);
        !is_installed && !self.file.starts_with('<') && !is_known_library(first)
    }

    /// As `train.py:88 in log_metrics`, with one folder at most.
    pub fn location(&self) -> String {
        let start = self.file.rmatch_indices('/').nth(1).map_or(0, |(slash, _)| slash + 1);
        format!("{}:{} in {}", &self.file[start..], self.line, self.function)
    }
}
