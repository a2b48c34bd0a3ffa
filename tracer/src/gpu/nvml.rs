//! The calls into NVML. Any of them can block for ever, so only a helper process may make them.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use nvml_wrapper::Nvml;
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;

use super::{Device, GpuSample, Process, Unavailable};

/// The kernel gives the first PID namespace this inode on every host.
const HOST_PID_NAMESPACE: u64 = 0xefff_fffc;

/// Loads NVML when it is first needed and keeps it open, since starting NVML can take seconds.
#[derive(Default)]
pub(crate) struct NvmlReader(Option<Nvml>);

impl NvmlReader {
    pub(crate) fn sample(&mut self) -> Result<GpuSample, Unavailable> {
        let nvml = match &mut self.0 {
            Some(nvml) => nvml,
            empty => empty.insert(Nvml::init().map_err(unavailable)?),
        };
        let devices =
            (0..nvml.device_count().map_err(unavailable)?).map(|index| device(nvml, index)).collect();
        let now = clock_gettime(ClockId::CLOCK_MONOTONIC).map_or(Duration::ZERO, Duration::from);
        let pids_uncertain =
            std::fs::metadata("/proc/self/ns/pid").is_ok_and(|it| it.ino() != HOST_PID_NAMESPACE);
        Ok(GpuSample { time_ns: now.as_nanos() as u64, devices, pids_uncertain })
    }
}

/// A GPU that is lost, or that this user may not open, stays in the list with no readings.
fn device(nvml: &Nvml, index: u32) -> Device {
    let Ok(device) = nvml.device_by_index(index) else { return Device { index, ..Device::default() } };
    let memory = device.memory_info().ok();
    let processes = device.running_compute_processes().or_else(|_| device.running_compute_processes_v2());
    // MPS's clients are in a list of their own.
    let processes = processes.map(|mut all| {
        all.extend(device.mps_running_compute_processes().unwrap_or_default());
        all
    });
    let process = |pid, memory| match memory {
        UsedGpuMemory::Used(bytes) => Process { pid, bytes: Some(bytes) },
        UsedGpuMemory::Unavailable => Process { pid, bytes: None },
    };
    Device {
        index,
        name: device.name().ok(),
        uuid: device.uuid().ok(),
        utilisation: device.utilization_rates().ok().map(|rates| rates.gpu),
        memory_used: memory.as_ref().map(|memory| memory.used),
        memory_total: memory.as_ref().map(|memory| memory.total),
        power_mw: device.power_usage().ok(),
        power_limit_mw: device.enforced_power_limit().ok(),
        processes: processes
            .ok()
            .map(|all| all.into_iter().map(|it| process(it.pid, it.used_gpu_memory)).collect()),
    }
}

fn unavailable(error: NvmlError) -> Unavailable {
    match error {
        NvmlError::LibloadingError(_) => Unavailable::NotInstalled,
        NvmlError::DriverNotLoaded => Unavailable::Failed("NVIDIA's kernel module is not loaded".into()),
        NvmlError::LibRmVersionMismatch => {
            Unavailable::Failed("the library and the kernel module differ in version".into())
        }
        other => Unavailable::Failed(other.to_string()),
    }
}
