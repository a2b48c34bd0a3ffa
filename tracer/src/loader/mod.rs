//! Whether a process can find a working driver and a GPU, worked out from its files without running any of them.
//!
//! A [`View`] holds the inputs of the process's dynamic loader, [`Setup::read`] gathers the facts, and [`explain`] puts
//! them into words. Reading touches the target's file systems, and blocks if one of them is stalled.

mod access;
mod cache;
mod explain;
mod library;
mod problem;
mod root;
mod search;
mod setup;
mod versions;
mod view;
mod x86_64;

use crate::text::file_name;
pub use cuspy_format::loader::*;
pub use explain::explain;
pub(crate) use explain::{describe, predictions};
pub use library::is_gpu_library;
pub use problem::{Cause, Problem};
pub use view::View;

const DRIVER: &str = "libcuda.so.1";
const UNVERSIONED_DRIVER: &str = "libcuda.so";
const CONTROL_NODE: &str = "/dev/nvidiactl";
const UVM_NODE: &str = "/dev/nvidia-uvm";
const WSL_NODE: &str = "/dev/dxg";

/// Whether `path` is `/dev/nvidia0` or one of its siblings, of which there is one for each GPU.
fn is_gpu_node(path: &str) -> bool {
    path.strip_prefix("/dev/nvidia").is_some_and(|minor| minor.parse::<u8>().is_ok())
}
