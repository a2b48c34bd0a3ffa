//! cuspy on NVIDIA's NCCL, which runs on the simulated GPU: on one host, under torchrun, and across hosts.

#[allow(dead_code, reason = "the simulator's own tests use the rest")]
#[path = "simulator/running.rs"]
mod running;

#[path = "real_nccl/builds.rs"]
mod builds;
#[path = "real_nccl/hosts.rs"]
mod hosts;
#[path = "real_nccl/support.rs"]
mod support;
#[path = "real_nccl/torchrun.rs"]
mod torchrun;
#[path = "real_nccl/verdicts.rs"]
mod verdicts;
