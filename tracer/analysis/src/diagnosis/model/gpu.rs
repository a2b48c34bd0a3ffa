//! What NVML's readings add. They cover a whole GPU, so on a shared GPU they may be another process's doing.

use cuspy_format::event::Nanos;
use cuspy_format::gpu::Device;

use super::ProcessContext;
use crate::SECOND;

/// What a process's GPUs are doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Load {
    /// No kernel runs.
    Idle,
    /// A kernel runs all the time, and draws less than a third of the power allowed.
    Spinning,
    /// A kernel runs all the time, and draws more than two thirds.
    Computing,
}

impl ProcessContext<'_> {
    /// The GPUs on which NVML has lately listed the process. In a container it may list the host's ids instead, and the
    /// only GPU that is in use must then be the process's.
    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        let fresh = self.timeline.gpu.iter().filter(|sample| {
            self.process.exit.is_none() && self.age(sample.time_ns) <= self.stall.max(3 * SECOND)
        });
        fresh.flat_map(|sample| {
            let is_used = |device: &&Device| device.processes.as_ref().is_some_and(|all| !all.is_empty());
            let listed: Vec<_> = sample.devices_of(self.process.pid).collect();
            let used: Vec<_> = sample.devices.iter().filter(is_used).collect();
            let is_only = listed.is_empty() && sample.pids_uncertain && used.len() == 1 && self.uses_gpu();
            if is_only { used } else { listed }
        })
    }

    /// The load on the process's busiest GPU, if a sample from after `since` tells.
    pub fn load(&self, since: Nanos) -> Option<Load> {
        self.timeline.gpu.as_ref().filter(|sample| sample.time_ns > since)?;
        let device = self.devices().max_by_key(|device| device.utilisation)?;
        let power = device.power_mw.zip(device.power_limit_mw).filter(|_| other_processes(device) == 0);
        match (device.utilisation?, power) {
            (0, _) => Some(Load::Idle),
            (95.., Some((used, limit))) if used < limit / 3 => Some(Load::Spinning),
            (95.., Some((used, limit))) if used > limit / 3 * 2 => Some(Load::Computing),
            _ => None,
        }
    }
}

/// How many processes use `device` besides the one that is being judged.
pub fn other_processes(device: &Device) -> u64 {
    device.processes.as_ref().map_or(0, |processes| processes.len().saturating_sub(1)) as u64
}
