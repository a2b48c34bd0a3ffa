//! The counters of the memory that a process holds.

use std::collections::BTreeMap;
use std::io;

use super::track_writer::{Counter, TrackWriter};
use super::{Canvas, Unit};
use crate::event::Nanos;
use crate::timeline::Ledger;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Place {
    Device(Option<u32>),
    Host,
}

#[derive(Default)]
pub struct MemoryCounters {
    counters: BTreeMap<Place, Counter>,
    /// What was held on the devices and on the host when the counters were last set.
    totals: (u64, u64),
}

impl MemoryCounters {
    /// Draws what a call has changed.
    #[inline]
    pub fn update(
        &mut self,
        writer: &mut TrackWriter<impl Canvas>,
        pid: u32,
        ledger: &Ledger,
        time: Nanos,
    ) -> io::Result<()> {
        let totals = (ledger.held(), ledger.host_bytes);
        if std::mem::replace(&mut self.totals, totals) == totals {
            return Ok(());
        }
        let on_devices = ledger.held_by_device().map(|(device, held)| (Place::Device(device), held));
        for (place, held) in on_devices.chain([(Place::Host, ledger.host_bytes)]) {
            let counter = self.counters.entry(place).or_insert_with(|| {
                let name = match place {
                    Place::Device(Some(device)) => format!("GPU {device} memory held"),
                    Place::Device(None) => "GPU memory held".into(),
                    Place::Host => "pinned host memory".into(),
                };
                Counter::new(pid, name, Unit::Bytes)
            });
            if counter.value().unwrap_or(0) != held {
                counter.set(writer, time, held)?;
            }
        }
        Ok(())
    }

    /// The process has ended, or replaced its program.
    pub fn release(&mut self, writer: &mut TrackWriter<impl Canvas>, time: Nanos) -> io::Result<()> {
        self.totals = (0, 0);
        let mut holding = self.counters.values_mut().filter(|counter| counter.value() > Some(0));
        holding.try_for_each(|counter| counter.set(writer, time, 0))
    }

    /// Draws the counters up to `time`.
    pub fn close(&mut self, writer: &mut TrackWriter<impl Canvas>, time: Nanos) -> io::Result<()> {
        self.counters.values_mut().try_for_each(|counter| counter.close(writer, time))
    }
}
