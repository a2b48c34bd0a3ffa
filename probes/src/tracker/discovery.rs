//! Finds the processes that have loaded CUDA, without putting a probe into any other.

use std::os::unix::{ffi::OsStrExt, fs::MetadataExt};
use std::{fs, time::Duration};

use cuspy_symbols::maps;
use rustc_hash::FxHashMap;

use super::reading::StuckReads;
use crate::proc;

const READ_LIMIT: Duration = Duration::from_millis(500);
const LIBRARIES: [&str; 4] = ["libcuda.so", "libcudart", "libnccl", "libOpenCL"];

#[derive(Default)]
pub struct Discovery {
    /// The size of each process when it was last looked at. Loading a library changes it.
    sizes: FxHashMap<u32, u64>,
    /// The reads that took too long. Each process has one at most.
    stuck: FxHashMap<u32, StuckReads>,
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
            match self.has_cuda(pid) {
                Some(true) => found.push(pid),
                Some(false) => {}
                // The next sweep looks again.
                None => drop(sizes.remove(&pid)),
            }
        }
        self.stuck.retain(|_, reads| reads.count() > 0);
        self.sizes = sizes;
        found
    }

    /// None if that cannot be told now. A static runtime is not looked for: it loads the driver at its first call.
    fn has_cuda(&mut self, pid: u32) -> Option<bool> {
        let reads = Some(self.stuck.entry(pid).or_default()).filter(|reads| reads.count() == 0)?;
        let look = move || maps::read(pid).map(|map| map.iter().any(is_cuda) && !is_cuspy(pid));
        match reads.run_for(READ_LIMIT, look).ok()?? {
            Err(error) if maps::is_shortage(&error) => None,
            answer => Some(answer.unwrap_or(false)),
        }
    }
}

/// The helper that asks NVML has the driver loaded too. Parentage would not tell it from a job: as the first
/// process of a container, cuspy inherits every orphan.
fn is_cuspy(pid: u32) -> bool {
    let file = |path: &str| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    file(&format!("/proc/{pid}/exe")).is_some_and(|theirs| Some(theirs) == file("/proc/self/exe"))
}

fn is_cuda(mapping: &maps::Mapping) -> bool {
    let name = mapping.path.file_name().unwrap_or_default().as_bytes();
    mapping.executable && LIBRARIES.iter().any(|library| name.starts_with(library.as_bytes()))
}
