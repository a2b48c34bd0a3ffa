//! The state of the GPUs, from NVML where it is installed. See `docs/evidence.md`.
//!
//! NVML blocks for ever when a GPU stops answering, so only a helper process loads it.

pub(crate) mod helper;
pub(crate) mod nvml;
mod sampler;

pub use cuspy_format::gpu::*;
pub use sampler::{Sampler, Unavailable, serve};
