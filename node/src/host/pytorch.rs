//! The PyTorch that a process has loaded.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use gputrace_kineto::ProcessId;

use crate::host::folder::Folder;
use crate::host::process;

const LIBRARY: &str = "/lib/libtorch_cpu.so";
const MAX_VERSION_FILE: u64 = 16 << 10;
const MAX_VERSION: usize = 40;
/// Before this release, `KINETO_USE_DAEMON` can take CUDA away from a process, or leave it without polls.
const FIRST_SAFE_ON_GPU: (u32, u32) = (2, 7);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Build {
    /// As `torch.__version__` has it.
    pub version: String,
    /// It was built for CUDA or ROCm.
    pub is_for_gpus: bool,
}

/// The folder of the `torch` package whose library the process has mapped. This reads its memory map.
pub fn package_folder(id: ProcessId) -> Option<String> {
    process::lines(id.pid, "maps").find_map(|line| {
        let path = &line[line.find('/')?..];
        Some(path.strip_suffix(LIBRARY)?.to_owned())
    })
}

impl Build {
    /// Reads the package's `version.py`. This touches the pod's files.
    pub fn of(id: ProcessId) -> Option<Self> {
        let folder = package_folder(id)?;
        // Conda keeps the library in the environment's own lib folder, and the package further down.
        let in_conda = || {
            let mapped = process::lines(id.pid, "maps").find(|line| line.contains("/torch/_C."))?;
            Some(Path::new(&mapped[mapped.find('/')?..]).parent()?.to_str()?.to_owned())
        };
        let open = |folder: String| -> Option<File> {
            Folder::open(id, &folder).ok()?.open_linked_file("version.py").ok()?
        };
        let mut text = String::new();
        open(folder).or_else(|| open(in_conda()?))?.take(MAX_VERSION_FILE).read_to_string(&mut text).ok()?;
        Self::parse(&text)
    }

    fn parse(version_file: &str) -> Option<Self> {
        let value = |name: &str| {
            let (_, value) = version_file
                .lines()
                .filter_map(|line| line.split_once('='))
                .find(|(left, _)| left.split(':').next().is_some_and(|left| left.trim() == name))?;
            Some(value.trim().trim_matches(['\'', '"'])).filter(|value| *value != "None")
        };
        let is_plain = |version: &&str| {
            version.len() <= MAX_VERSION
                && version.chars().all(|c| c.is_ascii_alphanumeric() || ".+-_".contains(c))
        };
        Some(Self {
            version: value("__version__").filter(is_plain)?.to_owned(),
            is_for_gpus: value("cuda").or(value("hip")).is_some(),
        })
    }

    /// What the variable does to this build, if it does harm.
    pub fn warning(&self) -> Option<String> {
        let mut numbers = self.version.split('.').map(|part| part.parse().ok());
        let release = (numbers.next()??, numbers.next()??);
        (self.is_for_gpus && release < FIRST_SAFE_ON_GPU).then(|| {
            format!(
                "PyTorch {} is too old for KINETO_USE_DAEMON on a GPU: with the variable, the job can lose CUDA or \
                 never poll. Upgrade to 2.7 or later, or leave the variable unset.",
                self.version
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build(version: &str, cuda: &str, hip: &str) -> Option<Build> {
        Build::parse(&format!(
            "from typing import Optional\n\n__all__ = ['__version__', 'cuda']\n__version__ = '{version}'\n\
             debug = False\ncuda: Optional[str] = {cuda}\nhip = {hip}\n"
        ))
    }

    #[test]
    fn only_a_gpu_build_before_2_7_gets_a_warning() {
        let warns = |version, cuda, hip| build(version, cuda, hip).unwrap().warning().is_some();
        assert!(
            warns("2.5.1+cu124", "'12.4'", "None") && warns("2.6.0a0+ecf3bae40a.nv25.01", "'12.8'", "None")
        );
        assert!(warns("2.4.1+rocm6.1", "None", "'6.1'") && warns("1.13.1", "'11.7'", "None"));
        assert!(!warns("2.5.1+cpu", "None", "None"));
        assert!(!warns("2.7.0+cu126", "'12.6'", "None") && !warns("2.10.0", "'13.0'", "None"));
    }

    #[test]
    fn a_pod_cannot_put_its_own_text_into_a_warning() {
        assert_eq!(build("2.5.1 \u{1b}[2J", "'12.4'", "None"), None);
    }
}
