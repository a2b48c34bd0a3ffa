//! Walks a thread's Python frames from another process, by the rules of python/frames.h.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use cuspy_symbols::host::FIRST_KEYS;

use super::layout::NO_FIELD;
use super::wire::{CALLED_FROM_NATIVE, MAX_LENS, SHIM};
use super::{Code, FrameRecord, Layout, StackRecord};

const OBJECT_LENGTH: u64 = 16;
const BYTES_DATA: u64 = 32;
const FIRST_SHIM_OWNER: u64 = 3;
/// Every field of a frame, and of code, lies within this many bytes.
const FRAME_BYTES: usize = 104;
const CODE_BYTES: usize = 144;
/// A string's header, with the end of a path of any usual length.
const PATH_BYTES: usize = 320;

/// `read` gives as many of the bytes at an address as can be read.
pub struct Walker<R> {
    pub layout: Layout,
    pub thread_pointer: u64,
    pub read: R,
}

/// A frame whose names have not been read.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct RawFrame {
    pub address: u64,
    pub code: u64,
    pub key: u64,
    previous: u64,
    flags: u8,
    first_line: u32,
    offset: u32,
    /// The addresses of the two names and the line table.
    parts: [u64; 3],
}

fn field(bytes: &[u8], offset: u8) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(usize::from(offset)..)?.first_chunk()?))
}

impl<R: Fn(u64, usize) -> Vec<u8>> Walker<R> {
    fn word(&self, base: u64, offset: u64) -> Option<u64> {
        field(&(self.read)(base.checked_add(offset)?, 8), 0)
    }

    /// The innermost frames, up to `limit`. None if the thread runs no Python, or its frames cannot be read.
    pub fn frames(&self, limit: usize) -> Option<Vec<RawFrame>> {
        let Layout { thread_id, frame, inner_frame, .. } = self.layout;
        let keys = (self.read)(self.thread_pointer.checked_add(FIRST_KEYS.start)?, FIRST_KEYS.count());
        let mut values = keys.chunks_exact(16).filter_map(|key| field(key, 8)).filter(|&value| value != 0);
        let state = values.find(|&value| self.word(value, thread_id.into()) == Some(self.thread_pointer))?;
        let mut at = self.word(state, frame.into())?;
        if inner_frame != NO_FIELD {
            at = self.word(at, inner_frame.into())?;
        }
        let mut frames = Vec::new();
        while at != 0 && frames.len() < limit {
            at = frames.push_mut(self.frame(at)?).previous;
        }
        (!frames.is_empty()).then_some(frames)
    }

    fn frame(&self, address: u64) -> Option<RawFrame> {
        let (layout, bytes) = (&self.layout, (self.read)(address, FRAME_BYTES));
        let previous = field(&bytes, layout.previous)?;
        let owner = if layout.owner == NO_FIELD { 1 } else { field(&bytes, layout.owner)? & 0xff };
        if layout.minor >= 12 && owner >= FIRST_SHIM_OWNER {
            return Some(RawFrame { address, previous, flags: SHIM, ..RawFrame::default() });
        }
        let (code, instruction) = (field(&bytes, layout.code)? & !3, field(&bytes, layout.instruction)?);
        let offset = match layout.bytecode {
            NO_FIELD => instruction.wrapping_mul(2),
            start => instruction.wrapping_sub(code).wrapping_sub(start.into()),
        } as u32;
        let bytes = (self.read)(code, CODE_BYTES);
        let parts =
            [field(&bytes, layout.file)?, field(&bytes, layout.file + 8)?, field(&bytes, layout.line_table)?];
        let first_line = field(&bytes, layout.first_line)? as u32;
        let may_be_module = first_line == 1 && layout.minor < 12;
        let path = may_be_module.then(|| {
            cuspy_symbols::python::decode_string(layout.minor.into(), &(self.read)(parts[0], PATH_BYTES))
        });
        let key =
            FxBuildHasher.hash_one((code, offset, parts, first_line, field(&bytes, layout.stamp), path));
        let flags = if layout.minor < 12 && owner != 0 { CALLED_FROM_NATIVE } else { 0 };
        Some(RawFrame { address, code, key, previous, flags, first_line, offset, parts })
    }

    /// Gives `each` the frame's record, with its code unless that `is_known`.
    pub fn record<T>(&self, frame: &RawFrame, is_known: bool, each: impl FnOnce(FrameRecord) -> T) -> T {
        let &RawFrame { key, flags, first_line, offset, parts: [file, name, table], .. } = frame;
        if is_known || flags & SHIM != 0 {
            return each(FrameRecord { key, flags, code: None });
        }
        let table_len = self.word(table, OBJECT_LENGTH).map_or(0, |len| MAX_LENS[2].min(len as usize));
        let [file, name, table] =
            &[(file, MAX_LENS[0]), (name, MAX_LENS[1]), (table.wrapping_add(BYTES_DATA), table_len)]
                .map(|(address, len)| (self.read)(address, len));
        let code = Code { minor: self.layout.minor, first_line, offset, file, name, table };
        each(FrameRecord { key, flags, code: Some(code) })
    }

    /// The record that follows those of `frames`.
    pub fn end(&self, frames: &[RawFrame]) -> StackRecord {
        StackRecord {
            token: 0,
            thread_pointer: self.thread_pointer,
            frames: frames.len() as u32,
            minor: self.layout.minor,
            is_cut: frames.last().is_some_and(|outermost| outermost.previous != 0),
        }
    }
}
