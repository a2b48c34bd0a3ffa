//! What NVML says of the GPUs at one moment. Any reading can be missing, since devices differ in what they offer.
//!
//! Traces store these values as JSON: add fields freely, and never rename or remove one.

use serde::{Deserialize, Serialize};

use crate::is_default;

/// Every GPU at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuSample {
    /// `CLOCK_MONOTONIC` when the reading ended.
    pub time_ns: u64,
    /// By NVML's index.
    #[serde(skip_serializing_if = "is_default")]
    pub devices: Vec<Device>,
    /// Whether cuspy runs in a PID namespace. Some drivers then give the host's process ids and some the
    /// namespace's, so [`Process::pid`] may name another process than it seems to.
    #[serde(skip_serializing_if = "is_default")]
    pub pids_uncertain: bool,
}

impl GpuSample {
    /// The devices that list `pid`. A process that is not listed may still use one: see [`Self::pids_uncertain`].
    pub fn devices_of(&self, pid: u32) -> impl Iterator<Item = &Device> {
        self.devices.iter().filter(move |device| device.process(pid).is_some())
    }

    /// What `pid` holds on all devices together, if NVML says.
    pub fn bytes_of(&self, pid: u32) -> Option<u64> {
        self.devices.iter().filter_map(|device| device.process(pid)?.bytes).reduce(u64::saturating_add)
    }
}

/// One GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    /// NVML's index, as in `nvidia-smi`. CUDA numbers devices in its own way for each process.
    pub index: u32,
    /// The product's name.
    #[serde(skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Such as `GPU-` and 32 hexadecimal digits in groups.
    #[serde(skip_serializing_if = "is_default")]
    pub uuid: Option<String>,
    /// The percentage of recent time in which any kernel of any process ran.
    #[serde(skip_serializing_if = "is_default")]
    pub utilisation: Option<u32>,
    /// Bytes in use by all processes.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_used: Option<u64>,
    /// Bytes installed.
    #[serde(skip_serializing_if = "is_default")]
    pub memory_total: Option<u64>,
    /// The power drawn, in milliwatts.
    #[serde(skip_serializing_if = "is_default")]
    pub power_mw: Option<u32>,
    /// The most that it may draw, in milliwatts.
    #[serde(skip_serializing_if = "is_default")]
    pub power_limit_mw: Option<u32>,
    /// The processes with a compute context on it. None if they cannot be listed.
    #[serde(skip_serializing_if = "is_default")]
    pub processes: Option<Vec<Process>>,
}

impl Device {
    /// The entry for `pid`.
    pub fn process(&self, pid: u32) -> Option<&Process> {
        self.processes.as_ref()?.iter().find(|process| process.pid == pid)
    }
}

/// A process on one GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    /// Its id, as NVML gives it.
    pub pid: u32,
    /// The device memory that it holds, its context included.
    #[serde(skip_serializing_if = "is_default")]
    pub bytes: Option<u64>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_of_zero_differs_from_none() {
        let device = Device { utilisation: Some(0), processes: Some(Vec::new()), ..Device::default() };
        assert_eq!(serde_json::to_string(&device).unwrap(), r#"{"index":0,"utilisation":0,"processes":[]}"#);
    }

    #[test]
    fn memory_is_summed_over_devices() {
        let json = r#"{"new":1,"devices":[{"processes":[{"pid":7,"bytes":5},{"pid":8}]},{},
            {"processes":[{"pid":7,"bytes":6}]}]}"#;
        let sample: GpuSample = serde_json::from_str(json).unwrap();
        assert_eq!([7, 8, 9].map(|pid| sample.bytes_of(pid)), [Some(11), None, None]);
        assert_eq!(sample.devices_of(8).count(), 1);
    }
}
