//! Reads and writes a tracee's memory, through `/proc/PID/mem` or, where that fails, through ptrace.
//!
//! The kernel checks permissions when the file is opened, so an open file keeps working after the process has changed
//! its user or made itself not dumpable. ptrace needs no descriptor, but needs a dumpable process and a stopped thread.

use std::fs::{File, OpenOptions};
use std::{io, os::unix::fs::FileExt, sync::Arc};

use super::{retry::retry, tracee};

const WORD: usize = size_of::<u64>();

#[derive(Default)]
pub struct Memory {
    file: Option<Arc<File>>,
    /// The thread that the helper is dealing with, while it is in a ptrace stop.
    pub stopped: Option<u32>,
}

impl Memory {
    /// `tid` is any thread of the process that has not exited.
    pub fn open(&mut self, tid: u32) -> io::Result<()> {
        let path = format!("/proc/{tid}/mem");
        let file = retry(|| OpenOptions::new().read(true).write(true).open(&path))?;
        // The last descriptor is left free, for the files of /proc that the helper reads in order to detach.
        retry(|| file.try_clone())?;
        self.file = Some(Arc::new(file));
        Ok(())
    }

    /// The open file, for another thread to read.
    pub fn file(&self) -> Option<Arc<File>> {
        self.file.clone()
    }

    pub fn is_open(&self) -> bool {
        self.file.is_some()
    }

    /// Whether every thread that used this memory has exited or called exec. The file then reads as empty.
    pub fn is_gone(&self) -> bool {
        self.file.as_ref().is_some_and(|file| matches!(file.read_at(&mut [0], 0), Ok(0)))
    }

    /// Reads up to the first byte that cannot be read.
    pub fn read<'a>(&self, address: u64, buffer: &'a mut [u8]) -> &'a [u8] {
        let from_file = self.file.as_ref().and_then(|file| retry(|| file.read_at(buffer, address)).ok());
        let len = from_file.unwrap_or_else(|| self.peek(address, buffer));
        &buffer[..len]
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.read(address, &mut [0; WORD]).try_into().ok().map(u64::from_ne_bytes)
    }

    #[must_use]
    pub fn write(&self, address: u64, bytes: &[u8]) -> bool {
        self.file.as_ref().is_some_and(|file| retry(|| file.write_all_at(bytes, address)).is_ok())
            || self.poke(address, bytes).is_some()
    }

    fn peek(&self, address: u64, buffer: &mut [u8]) -> usize {
        let (Some(tid), mut done) = (self.stopped, 0) else { return 0 };
        for (aligned, part) in words(address, buffer.len()) {
            let Some(word) = tracee::peek(tid, aligned) else { break };
            buffer[done..][..part.len()].copy_from_slice(&word[part.clone()]);
            done += part.len();
        }
        done
    }

    fn poke(&self, address: u64, mut bytes: &[u8]) -> Option<()> {
        let tid = self.stopped?;
        for (aligned, part) in words(address, bytes.len()) {
            let mut word = tracee::peek(tid, aligned)?;
            word[part.clone()].copy_from_slice(bytes.split_off(..part.len())?);
            tracee::poke(tid, aligned, word)?;
        }
        Some(())
    }
}

/// The aligned words that hold `len` bytes at `address`, each with the part of it that those bytes take.
fn words(address: u64, len: usize) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
    let skipped = address as usize % WORD;
    (0..skipped + len).step_by(WORD).map(move |offset| {
        let aligned = (address - skipped as u64).wrapping_add(offset as u64);
        (aligned, skipped.saturating_sub(offset)..WORD.min(skipped + len - offset))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_unaligned_range_is_split_at_words() {
        assert_eq!(Vec::from_iter(super::words(0x106, 11)), [(0x100, 6..8), (0x108, 0..8), (0x110, 0..1)]);
        assert_eq!(Vec::from_iter(super::words(0x103, 1)), [(0x100, 3..4)]);
    }
}
