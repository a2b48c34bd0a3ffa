//! Every byte that the helper has changed in one address space, and how to put it back.

use std::fs::{File, OpenOptions};
use std::{collections::VecDeque, io, ops::Range, os::unix::fs::FileExt, rc::Rc};

use rustc_hash::FxHashMap;

use super::protocol::Breakpoint;
use super::tracee::Stopped;
use super::x86_64::{BREAKPOINT, Displaced};
use crate::planner::Purpose;

/// The scratch area: room to step one instruction, and in its last byte the breakpoint that calls return to.
pub const SCRATCH_LEN: usize = 24;

pub struct Inserted {
    pub breakpoint: Breakpoint,
    pub displaced: Displaced,
}

/// A return address that was replaced by the trap's.
#[derive(Clone, Copy)]
pub struct Replaced {
    pub tid: u32,
    pub return_address: u64,
}

#[derive(Default)]
pub struct PatchedMemory {
    memory: Option<File>,
    pub inserted: FxHashMap<u64, Rc<Inserted>>,
    scratch: Option<(u64, [u8; SCRATCH_LEN])>,
    /// By stack slot. It outlives the thread's list of calls, so a coroutine can still find its way back.
    pub replaced: FxHashMap<u64, Replaced>,
    /// Whether a thread is using the scratch area, and the threads that wait their turn.
    pub stepping: bool,
    pub queue: VecDeque<Stopped>,
}

fn open_memory(tid: u32) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).open(format!("/proc/{tid}/mem"))
}

impl PatchedMemory {
    /// The copy that a fork made for `child`, whose only thread was `forker`.
    pub fn forked(&self, forker: u32, child: u32) -> Self {
        let inherited = self.replaced.iter().filter(|(_, replaced)| replaced.tid == forker);
        PatchedMemory {
            memory: self.memory.as_ref().and_then(|_| open_memory(child).ok()),
            inserted: self.inserted.clone(),
            scratch: self.scratch,
            replaced: inherited
                .map(|(&slot, &replaced)| (slot, Replaced { tid: child, ..replaced }))
                .collect(),
            ..PatchedMemory::default()
        }
    }

    pub fn is_untouched(&self) -> bool {
        self.scratch.is_none()
    }

    pub fn scratch(&self) -> u64 {
        self.scratch.map_or(0, |(address, _)| address)
    }

    /// The address that probed calls return to.
    pub fn trap(&self) -> Option<u64> {
        self.scratch.map(|(address, _)| address + SCRATCH_LEN as u64 - 1)
    }

    /// Reads up to the first byte that cannot be read.
    pub fn read<'a>(&self, address: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        let read = self.memory.as_ref().and_then(|memory| memory.read_at(buffer, address).ok());
        &buffer[..read.unwrap_or(0)]
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.read(address, &mut [0; 8]).try_into().ok().map(u64::from_ne_bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> bool {
        self.memory.as_ref().is_some_and(|memory| memory.write_all_at(bytes, address).is_ok())
    }

    /// Planting a breakpoint again does no harm. `tid` is any living thread.
    pub fn insert(&mut self, tid: u32, scratch: u64, breakpoints: Vec<Breakpoint>) -> Result<(), String> {
        if self.memory.is_none() {
            self.memory =
                Some(open_memory(tid).map_err(|error| format!("its memory cannot be opened: {error}"))?);
        }
        let mut original = [0; SCRATCH_LEN];
        if self.scratch.is_none() && self.read(scratch, &mut original).len() == SCRATCH_LEN {
            self.scratch = Some((scratch, original));
        }
        if !self.trap().is_some_and(|trap| self.write(trap, &[BREAKPOINT])) {
            return Err("its code cannot be written to".into());
        }
        let total = breakpoints.len();
        match breakpoints.into_iter().filter_map(|breakpoint| self.insert_one(breakpoint)).count() {
            inserted if inserted == total => Ok(()),
            inserted => Err(format!(
                "{} of {total} functions were left alone: another tracer has patched them, or they begin oddly",
                total - inserted
            )),
        }
    }

    fn insert_one(&mut self, breakpoint: Breakpoint) -> Option<()> {
        let address = breakpoint.address;
        let displaced = Displaced::decode(&breakpoint.code, address)?;
        // Somebody else's breakpoint must not be mistaken for ours, nor ever be "restored".
        if self.first_byte(&breakpoint)? == BREAKPOINT {
            return self.inserted.contains_key(&address).then_some(());
        }
        // Noted first, so that a panic between the two cannot leave an unknown breakpoint.
        self.inserted.insert(address, Rc::new(Inserted { breakpoint, displaced }));
        self.write(address, &[BREAKPOINT]).then_some(())
    }

    /// The first byte at a breakpoint's address, provided that the expected code is still mapped there.
    fn first_byte(&self, Breakpoint { address, code, .. }: &Breakpoint) -> Option<u8> {
        let mut buffer = [0; 16];
        let found = self.read(*address, buffer.get_mut(..code.len())?);
        let same =
            found.len() == code.len() && found.iter().zip(code).all(|(a, b)| a == b || *a == BREAKPOINT);
        found.first().copied().filter(|_| same)
    }

    pub fn forget(&mut self, ranges: &[Range<u64>]) {
        self.inserted.retain(|address, _| !ranges.iter().any(|range| range.contains(address)));
    }

    /// The breakpoints stay known, since a thread may have hit one just before.
    pub fn restore_code(&self) {
        self.restore(|_| true);
    }

    pub fn restore_path_checks(&self) {
        self.restore(|purpose| purpose == Purpose::PathCheck);
    }

    fn restore(&self, wanted: impl Fn(Purpose) -> bool) {
        for Inserted { breakpoint, .. } in self.inserted.values().map(Rc::as_ref) {
            if wanted(breakpoint.spec.purpose) && self.first_byte(breakpoint) == Some(BREAKPOINT) {
                self.write(breakpoint.address, &breakpoint.code[..1]);
            }
        }
    }

    /// The slots that still lead to the trap, of the threads that are wanted. Each costs a read.
    pub fn live_slots(&self, is_wanted: impl Fn(u32) -> bool) -> impl Iterator<Item = (u64, Replaced)> {
        let slots = self.replaced.iter().map(|(&slot, &replaced)| (slot, replaced));
        slots.filter(move |&(slot, replaced)| is_wanted(replaced.tid) && self.word(slot) == self.trap())
    }

    /// Puts back the return addresses of a thread that is not running.
    pub fn restore_returns(&mut self, tid: u32) {
        for (slot, replaced) in self.live_slots(|owner| owner == tid) {
            self.write(slot, &replaced.return_address.to_ne_bytes());
        }
        self.replaced.retain(|_, replaced| replaced.tid != tid);
    }

    /// For the very end, when no thread can reach the scratch area any more.
    pub fn restore_scratch(&self) {
        if let Some((address, original)) = &self.scratch {
            self.write(*address, original);
        }
    }
}
