//! What NVML says of each GPU. The traces of one host share these counters.

use std::collections::BTreeMap;
use std::io;

use super::track_writer::{Counter, TrackWriter};
use super::{Canvas, Unit};
use crate::event::Nanos;
use crate::gpu::GpuSample;
use crate::text::clean;

/// Far more than the GPUs of any real host need.
const MAX_COUNTERS: usize = 1024;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CounterKey {
    /// The process that stands for the host.
    pid: u32,
    /// The name alone is ambiguous, because containers number the same devices differently.
    uuid: Option<String>,
    name: String,
}

#[derive(Default)]
pub struct GpuCounters {
    /// The process that stands for each host.
    hosts: BTreeMap<String, u32>,
    counters: BTreeMap<CounterKey, Counter>,
    /// Whether a counter has been left out.
    has_overflowed: bool,
}

impl GpuCounters {
    pub fn sample(
        &mut self,
        writer: &mut TrackWriter<impl Canvas>,
        host: &str,
        time: Nanos,
        sample: &GpuSample,
    ) -> io::Result<()> {
        if !self.hosts.contains_key(host) && !sample.devices.is_empty() {
            let pid = writer.synthetic_id();
            self.hosts.insert(host.into(), pid);
            writer.canvas.process(pid, &format!("GPUs of {} (NVML)", clean(host)), i32::MAX)?;
        }
        for device in &sample.devices {
            let pid = self.hosts[host];
            let readings = [
                ("utilisation", Unit::Percent, device.utilisation.map(u64::from)),
                ("memory in use", Unit::Bytes, device.memory_used),
                ("power", Unit::Watts, device.power_mw.map(|milliwatts| u64::from(milliwatts) / 1000)),
            ];
            for (what, unit, value) in readings {
                let Some(value) = value else { continue };
                let name = format!("GPU {} {what}", device.index);
                let key = CounterKey { pid, uuid: device.uuid.clone(), name: name.clone() };
                if self.counters.len() < MAX_COUNTERS * self.hosts.len() || self.counters.contains_key(&key) {
                    let counter = self.counters.entry(key).or_insert_with(|| Counter::new(pid, name, unit));
                    counter.set(writer, time, value)?;
                } else if !std::mem::replace(&mut self.has_overflowed, true) {
                    let name = format!(
                        "GPUs of {} (NVML; counters beyond {MAX_COUNTERS} are left out)",
                        clean(host)
                    );
                    writer.canvas.process(pid, &name, i32::MAX)?;
                }
            }
        }
        Ok(())
    }

    /// Draws a host's counters up to the end of a trace. The next trace may begin earlier.
    pub fn end(&mut self, writer: &mut TrackWriter<impl Canvas>, time: Nanos) -> io::Result<()> {
        self.counters.values_mut().try_for_each(|counter| counter.close(writer, time))
    }
}
