//! An open NVML.

use std::path::{Path, PathBuf};

use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use parking_lot::Mutex;

use crate::inventory::Gpu;
use crate::nvml::description;
use crate::nvml::errors::explain;
use crate::nvml::telemetry::{self, Tracker};
use crate::recording::Point;
use crate::sample::GpuSample;

/// More is a wrong answer. It also bounds the threads that hung GPUs can hold.
const MAX_GPUS: u32 = 64;

type Trackers<'nvml> = Vec<Mutex<Tracker<'nvml>>>;

self_cell::self_cell!(
    struct Library {
        owner: Nvml,
        #[not_covariant]
        dependent: Trackers,
    }
);

/// An open NVML with at least one GPU. Dropping it calls NVML too.
pub struct Session {
    library: Library,
    pub count: u32,
    pub driver_version: String,
    pub cuda_version: String,
}

impl Session {
    /// Loads and starts NVML. The error is the cause and its remedy.
    pub fn open(library: &Path, driver_dir: Option<&Path>) -> Result<Self, String> {
        let path = locate(library, driver_dir, Path::new("/"));
        let nvml = Nvml::builder().lib_path(path.as_os_str()).init().map_err(|error| explain(&error))?;
        let count = nvml.device_count().map_err(|error| explain(&error))?.min(MAX_GPUS);
        if count == 0 {
            return Err("NVML shows the agent no GPU; if the node has some, set gpu.runtimeClassName or \
                        gpu.privileged"
                .into());
        }
        let cuda = nvml
            .sys_cuda_driver_version()
            .map(|version| format!("{}.{}", version / 1000, version % 1000 / 10));
        Ok(Self {
            count,
            driver_version: nvml.sys_driver_version().unwrap_or_default(),
            cuda_version: cuda.unwrap_or_default(),
            library: Library::new(nvml, |_| (0..count).map(|_| Mutex::default()).collect()),
        })
    }

    /// False once the driver is gone, or has other GPUs.
    pub fn is_current(&self) -> bool {
        match self.library.borrow_owner().device_count() {
            Ok(count) => count.min(MAX_GPUS) == self.count,
            Err(error) => !matches!(
                error,
                NvmlError::DriverNotLoaded | NvmlError::Uninitialized | NvmlError::LibRmVersionMismatch
            ),
        }
    }

    /// Describes a GPU. What NVML does not tell stays as in `known`.
    pub fn describe(&self, index: u32, known: Gpu) -> Result<Gpu, String> {
        let device = self.library.borrow_owner().device_by_index(index).map_err(|error| explain(&error))?;
        Ok(description::describe(&device, known))
    }

    pub fn sample(&self, index: u32) -> GpuSample {
        self.library.with_dependent(|nvml, trackers| {
            trackers.get(index as usize).map(|tracker| tracker.lock().sample(nvml, index)).unwrap_or_default()
        })
    }

    pub fn point(&self, index: u32) -> Option<Point> {
        self.library.borrow_owner().device_by_index(index).ok().map(|device| telemetry::point(&device))
    }
}

/// Finds NVML's file. We search the driver's folder ourselves, because the loader never looks again at a folder that
/// was missing once, and the driver may come after the agent. We search the agent's own root too, because an image with
/// no loader's cache would miss what NVIDIA's runtime mounts into `/usr/lib64`.
fn locate(library: &Path, driver_dir: Option<&Path>, own_root: &Path) -> PathBuf {
    let debian = format!("usr/lib/{}-linux-gnu", std::env::consts::ARCH);
    // The GPU Operator mounts the driver container's root at `driver` in its folder.
    let roots = driver_dir.into_iter().flat_map(|dir| [dir.into(), dir.join("driver")]);
    roots
        .chain([own_root.into()])
        .flat_map(|root: PathBuf| {
            ["lib64", "usr/lib64", &debian, ""].map(|folder| root.join(folder).join(library))
        })
        .find(|path| path.is_file())
        .unwrap_or_else(|| library.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_library_is_found_in_the_drivers_folder_and_else_where_the_runtime_mounts_it() {
        let (root, library) = (tempfile::tempdir().unwrap(), Path::new("libnvidia-ml.so.1"));
        let driver = root.path().join("mounted");
        assert_eq!(locate(library, Some(&driver), root.path()), library, "left to the loader");
        for folder in ["usr/lib64", "mounted/lib64"].map(|folder| root.path().join(folder)) {
            std::fs::create_dir_all(&folder).unwrap();
            std::fs::write(folder.join(library), "").unwrap();
            assert_eq!(locate(library, Some(&driver), root.path()), folder.join(library));
        }
    }
}
