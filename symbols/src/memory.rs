//! A target's memory: a copy of a stack taken at a probe, or the live process.

use std::io::IoSliceMut;
use std::{fmt, iter};

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::elf::PAGE;
use crate::maps;

const MAX_CACHED_PAGES: usize = 4096;

/// A target's memory, or part of it.
pub trait Memory {
    /// The eight bytes at `address`, if they can be read.
    fn read_u64(&mut self, address: u64) -> Option<u64>;
}

/// The innermost part of a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StackCopy {
    /// The address of the first byte.
    pub base: u64,
    /// The contents.
    pub bytes: Vec<u8>,
}

impl Memory for StackCopy {
    fn read_u64(&mut self, address: u64) -> Option<u64> {
        let start = usize::try_from(address.checked_sub(self.base)?).ok()?;
        self.bytes.get(start..)?.first_chunk().copied().map(u64::from_le_bytes)
    }
}

/// Reads a process without stopping or waking it. Pages are cached, so make a new reader for each snapshot.
///
/// This needs the right to ptrace the process, and can block for as long as the process's memory is locked.
pub struct LiveMemory {
    pid: u32,
    /// The thread to read through, which differs from `pid` once the main thread has exited.
    task: u32,
    pages: FxHashMap<u64, Option<Box<[u8]>>>,
}

impl LiveMemory {
    /// A reader for the process `pid`. No memory is read until it is asked for.
    pub fn new(pid: u32) -> Self {
        LiveMemory { pid, task: pid, pages: FxHashMap::default() }
    }

    /// Fills `buffer` from `address`, and says whether every byte could be read.
    pub fn read(&mut self, mut address: u64, mut buffer: &mut [u8]) -> bool {
        while !buffer.is_empty() {
            let Some(page) = self.page(address / PAGE * PAGE) else { return false };
            let source = &page[(address % PAGE) as usize..];
            let (part, rest) = buffer.split_at_mut(source.len().min(buffer.len()));
            part.copy_from_slice(&source[..part.len()]);
            address = address.wrapping_add(part.len() as u64);
            buffer = rest;
        }
        true
    }

    fn page(&mut self, start: u64) -> Option<&[u8]> {
        if !self.pages.contains_key(&start) {
            if self.pages.len() >= MAX_CACHED_PAGES {
                self.pages.clear();
            }
            let page = self.fetch(start);
            self.pages.insert(start, page);
        }
        self.pages.get(&start)?.as_deref()
    }

    fn fetch(&mut self, start: u64) -> Option<Box<[u8]>> {
        let mut page = vec![0; PAGE as usize].into_boxed_slice();
        let remote = [RemoteIoVec { base: start as usize, len: page.len() }];
        for task in iter::once(self.task).chain(iter::once(self.pid).flat_map(maps::threads)) {
            let thread = Pid::from_raw(task.try_into().ok()?);
            match process_vm_readv(thread, &mut [IoSliceMut::new(&mut page)], &remote) {
                Err(Errno::ESRCH) => {}
                result => {
                    self.task = task;
                    return (result == Ok(page.len())).then_some(page);
                }
            }
        }
        None
    }
}

impl Memory for LiveMemory {
    fn read_u64(&mut self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).then(|| u64::from_le_bytes(bytes))
    }
}

impl fmt::Debug for LiveMemory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LiveMemory").field("pid", &self.pid).finish_non_exhaustive()
    }
}
