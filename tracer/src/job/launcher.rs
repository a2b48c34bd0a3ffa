//! Tells a launcher from a process that does the GPU's work itself.

use std::time::Duration;

use cuspy_format::catalogue::Api;
use cuspy_format::rank::Rank;
use cuspy_probes::deadline;
use cuspy_symbols::maps;

use crate::snapshot::{self, Identity};

/// Reading the memory map blocks while a thread that is stuck in the kernel holds its lock.
const READ_LIMIT: Duration = Duration::from_secs(2);

/// Whether a running process has children, and either has not loaded a GPU's API or has given its children ranks.
/// torchrun loads CUDA by importing PyTorch.
pub fn is_launcher(pid: u32) -> bool {
    let read = move || {
        let rank = |pid| Rank::of(&Identity::read(pid).ok()?.env);
        let is_api = |path: &std::path::Path| Api::of_library(&path.to_string_lossy()).is_some();
        let has_api = maps::read(pid).map_or(true, |mappings| mappings.iter().any(|it| is_api(&it.path)));
        let (own, children) = (rank(pid), snapshot::children(pid));
        children.iter().any(|child| !has_api || rank(child.pid).is_some_and(|rank| Some(rank) != own))
    };
    deadline::run(READ_LIMIT, read).unwrap_or(false)
}
