//! Counts the records that did not fit into the ring, each against its thread.
//!
//! A thread's next record carries its count of losses. For a thread that has gone quiet or has ended, a record is
//! made here from a BPF map. A thread's entry stays in that map until its exit has been reported.

use libbpf_rs::{MapCore, MapFlags, MapHandle};
use nix::{errno::Errno, sys::signal::kill, unistd::Pid};
use zerocopy::{FromBytes, IntoBytes};

use super::wire;
use crate::clock;
use crate::record::{Body, Record};

/// A process and a thread.
type Ids = [u32; 2];

pub struct Losses {
    map: MapHandle,
    counters: MapHandle,
    clock_offset: i64,
    totals: wire::Counters,
    unreported: Vec<Unreported>,
}

struct Unreported {
    ids: Ids,
    loss: wire::Loss,
    has_ended: bool,
}

impl Losses {
    pub(super) fn new(map: MapHandle, counters: MapHandle) -> Self {
        let (clock_offset, totals) = (clock::namespace_offset_ns(), wire::Counters::default());
        Losses { map, counters, clock_offset, totals, unreported: Vec::new() }
    }

    /// How many records had been lost in all at the last reading.
    pub fn total(&self) -> u64 {
        self.totals.lost + self.totals.unattributed
    }

    /// Reads the counts. Call it before fixing a batch, so that the batch holds every record older than the losses.
    pub fn read(&mut self) {
        let bytes = self.counters.lookup(&[0; 4], MapFlags::ANY).ok().flatten().unwrap_or_default();
        let Ok((totals, _)) = wire::Counters::read_from_prefix(&bytes) else { return };
        if totals.lost != self.totals.lost {
            let entry = |ids @ [_, tid]: Ids| {
                // A count is final only if it is read after the thread has ended. This `kill` sends no signal.
                let has_ended = kill(Pid::from_raw(tid as i32), None) == Err(Errno::ESRCH);
                Some(Unreported { ids, loss: self.loss(ids)?, has_ended })
            };
            self.unreported = self.threads().filter_map(entry).collect();
        }
        self.totals = totals;
    }

    fn threads(&self) -> impl Iterator<Item = Ids> {
        self.map.keys().filter_map(|key| FromBytes::read_from_bytes(&key).ok())
    }

    fn loss(&self, ids: Ids) -> Option<wire::Loss> {
        let loss =
            wire::Loss::read_from_bytes(&self.map.lookup(ids.as_bytes(), MapFlags::ANY).ok()??).ok()?;
        Some(wire::Loss { since: loss.since.wrapping_add_signed(self.clock_offset), ..loss })
    }

    /// Returns the count that the record of a thread's exit should carry. That is 0 if the exit of its process
    /// came first and has reported the count already.
    pub fn end_thread(&mut self, record: &Record) -> u32 {
        let ids = [record.pid, record.tid];
        self.unreported.retain(|unreported| unreported.ids != ids);
        if record.lost != 0 && self.map.delete(ids.as_bytes()).is_ok() { record.lost } else { 0 }
    }

    /// Reports the last counts of a program that ended at `time`. Later losses are those of the next program with its pid.
    pub fn end_program(&mut self, pid: u32, time: u64, mut each: impl FnMut(&Record)) {
        self.unreported.retain(|unreported| unreported.ids[0] != pid || unreported.loss.since > time);
        for ids @ [_, tid] in self.threads().filter(|ids| ids[0] == pid).collect::<Vec<_>>() {
            if let Some(loss) = self.loss(ids).filter(|loss| loss.since <= time) {
                each(&Record { time, pid, tid, lost: loss.count, depth: 0, body: Body::LossOnly });
                let _ = self.map.delete(ids.as_bytes());
            }
        }
    }

    /// Reports what `read` found, once the batch has been delivered.
    pub fn report(&mut self, time: u64, mut each: impl FnMut(&Record)) {
        for Unreported { ids: ids @ [pid, tid], loss, has_ended } in self.unreported.drain(..) {
            let body = if has_ended { Body::ThreadExit { name: &[] } } else { Body::LossOnly };
            each(&Record { time, pid, tid, lost: loss.count, depth: 0, body });
            if has_ended {
                let _ = self.map.delete(ids.as_bytes());
            }
        }
    }
}
