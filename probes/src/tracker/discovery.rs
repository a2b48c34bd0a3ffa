//! Finds the processes that have loaded CUDA, without putting a probe into any other.

use std::os::unix::{ffi::OsStrExt, fs::MetadataExt};
use std::{fs, io, time::Duration};

use cuspy_symbols::maps;
use rustc_hash::FxHashMap;

use crate::{deadline, proc};

const READ_LIMIT: Duration = Duration::from_millis(500);
const LIBRARIES: [&str; 4] = ["libcuda.so", "libcudart", "libnccl", "libOpenCL"];

#[derive(Default)]
pub struct Discovery {
    /// The size of each process when it was last looked at. Loading a library changes it.
    sizes: FxHashMap<u32, u64>,
}

impl Discovery {
    /// The CUDA processes that are not yet `known`.
    pub fn sweep(&mut self, known: impl Fn(u32) -> bool) -> Vec<u32> {
        let unknown = proc::processes().unwrap_or_default().into_iter().filter(|&pid| !known(pid));
        // Most of a large host's processes are the kernel's, which have no memory and never get any.
        let size =
            |pid| self.sizes.get(&pid).copied().filter(|&size| size == 0).or_else(|| proc::size(pid).ok());
        let mut sizes: FxHashMap<_, _> = unknown.filter_map(|pid| Some((pid, size(pid)?))).collect();
        let changed = sizes.iter().filter(|&(pid, &size)| size != 0 && self.sizes.get(pid) != Some(&size));
        let mut found = Vec::new();
        for pid in changed.map(|(&pid, _)| pid).collect::<Vec<_>>() {
            match has_cuda(pid) {
                Ok(true) => found.push(pid),
                // The next sweep looks again.
                Err(error) if maps::is_shortage(&error) => drop(sizes.remove(&pid)),
                _ => {}
            }
        }
        self.sizes = sizes;
        found
    }
}

/// The helper that asks NVML has the driver loaded too. Parentage would not tell it from a job: as the first
/// process of a container, cuspy inherits every orphan.
fn is_cuspy(pid: u32) -> bool {
    let file = |path: &str| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    file(&format!("/proc/{pid}/exe")).is_some_and(|theirs| Some(theirs) == file("/proc/self/exe"))
}

/// A static runtime is not looked for: it loads the driver at its first call.
fn has_cuda(pid: u32) -> io::Result<bool> {
    let is_cuda = |mapping: &maps::Mapping| {
        let name = mapping.path.file_name().unwrap_or_default().as_bytes();
        mapping.executable && LIBRARIES.iter().any(|library| name.starts_with(library.as_bytes()))
    };
    let look = move || Ok(maps::read(pid)?.iter().any(is_cuda) && !is_cuspy(pid));
    deadline::try_run(READ_LIMIT, look)?.unwrap_or(Ok(false))
}
