//! A DWARF section that is read from its file a page at a time, within a budget.
//!
//! Debug information runs to gigabytes, of which one stack needs little. Once the budget is spent, reads fail
//! and frames go without their lines.

use std::borrow::Cow;
use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use gimli::{Error, LittleEndian, Reader, ReaderOffsetId, Result};

use crate::elf::{Elf, Section};

const PAGE_SHIFT: u32 = 14;
const MAX_SECTION: u64 = 16 << 30;
/// The most bytes of sections that are kept in memory for one file.
const MAX_HELD: usize = 128 << 20;
/// The most bytes that are parsed to index a file, or to look up one address. This bounds the parser's time and memory.
const MAX_PARSED: usize = 64 << 20;

/// The bytes that remain of [`MAX_HELD`] and [`MAX_PARSED`]. Updates need not be atomic, because only one thread at a
/// time parses a file.
pub(super) struct Budget {
    held: AtomicUsize,
    parsed: AtomicUsize,
}

impl Budget {
    pub(super) fn new() -> Self {
        Budget { held: MAX_HELD.into(), parsed: MAX_PARSED.into() }
    }

    /// Resets the parsing budget for the next lookup.
    pub(super) fn renew(&self) {
        self.parsed.store(MAX_PARSED, Relaxed);
    }
}

fn spend(left: &AtomicUsize, bytes: usize) -> Option<()> {
    left.load(Relaxed).checked_sub(bytes).map(|rest| left.store(rest, Relaxed))
}

type Page = OnceLock<Option<Box<[u8]>>>;

struct Pages {
    file: Arc<File>,
    offset: u64,
    size: usize,
    /// A compressed section is held whole, as one page.
    shift: u32,
    pages: Box<[Page]>,
    budget: Arc<Budget>,
}

impl Pages {
    /// The bytes from `position` to the end of its page. The slice is never empty.
    fn from(&self, position: usize) -> Option<&[u8]> {
        let start = position >> self.shift << self.shift;
        let page = self.pages.get(position >> self.shift)?.get_or_init(|| {
            let length = (self.size - start).min(1 << self.shift);
            spend(&self.budget.held, length)?;
            let mut page = vec![0; length];
            self.file.read_exact_at(&mut page, self.offset + start as u64).ok().map(|()| page.into())
        });
        page.as_ref()?.get(position - start..).filter(|bytes| !bytes.is_empty())
    }
}

/// A range of a section, which gimli can read.
#[derive(Clone)]
pub(super) struct PagedReader {
    pages: Arc<Pages>,
    start: usize,
    end: usize,
}

impl PagedReader {
    /// A section that is missing or too large is empty.
    pub(super) fn new(elf: &Elf, file: &Arc<File>, section: Option<Section>, budget: &Arc<Budget>) -> Self {
        let (file, budget) = (Arc::clone(file), Arc::clone(budget));
        let mut pages = Pages { file, offset: 0, size: 0, shift: PAGE_SHIFT, pages: Box::default(), budget };
        match section {
            Some(section) if section.compressed => {
                let contents = elf.contents(&section, pages.budget.held.load(Relaxed) as u64);
                let contents =
                    contents.filter(|contents| spend(&pages.budget.held, contents.len()).is_some());
                pages.size = contents.as_ref().map_or(0, Vec::len);
                pages.shift = usize::BITS - 1;
                pages.pages = Box::new([contents.map(Vec::into_boxed_slice).into()]);
            }
            Some(Section { offsets, .. }) if offsets.end - offsets.start <= MAX_SECTION => {
                pages.offset = offsets.start;
                pages.size = (offsets.end - offsets.start) as usize;
                pages.pages = (0..pages.size.div_ceil(1 << PAGE_SHIFT)).map(|_| Page::new()).collect();
            }
            _ => {}
        }
        PagedReader { start: 0, end: pages.size, pages: Arc::new(pages) }
    }

    fn exhausted(&self) -> Error {
        Error::UnexpectedEof(self.offset_id())
    }

    /// The position `length` bytes after the start, if the range is that long.
    fn after(&self, length: usize) -> Result<usize> {
        if length <= self.len() { Ok(self.start + length) } else { Err(self.exhausted()) }
    }

    /// Up to `limit` bytes at `position`, stopping at the end of the page.
    fn piece(&self, position: usize, limit: usize) -> Result<&[u8]> {
        let bytes = self.pages.from(position).ok_or_else(|| self.exhausted())?;
        Ok(&bytes[..bytes.len().min(limit)])
    }

    fn charge(&self, bytes: usize) -> Result<()> {
        spend(&self.pages.budget.parsed, bytes).ok_or_else(|| self.exhausted())
    }
}

impl Reader for PagedReader {
    type Endian = LittleEndian;
    type Offset = usize;

    fn endian(&self) -> LittleEndian {
        LittleEndian
    }

    fn len(&self) -> usize {
        self.end - self.start
    }

    fn empty(&mut self) {
        self.end = self.start;
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        self.after(length).map(|end| self.end = end)
    }

    fn offset_from(&self, base: &Self) -> usize {
        self.start - base.start
    }

    fn offset_id(&self) -> ReaderOffsetId {
        ReaderOffsetId(self.pages.offset + self.start as u64)
    }

    fn lookup_offset_id(&self, id: ReaderOffsetId) -> Option<usize> {
        id.0.checked_sub(self.offset_id().0)
            .map(|offset| offset as usize)
            .filter(|&offset| offset <= self.len())
    }

    fn find(&self, byte: u8) -> Result<usize> {
        let mut searched = 0;
        while searched < self.len() {
            let piece = self.piece(self.start + searched, self.len() - searched)?;
            let found = piece.iter().position(|&other| other == byte);
            self.charge(found.unwrap_or(piece.len()))?;
            if let Some(at) = found {
                return Ok(searched + at);
            }
            searched += piece.len();
        }
        Err(self.exhausted())
    }

    fn skip(&mut self, length: usize) -> Result<()> {
        self.after(length).map(|start| self.start = start)
    }

    fn split(&mut self, length: usize) -> Result<Self> {
        let head = PagedReader { end: self.after(length)?, ..self.clone() };
        self.start = head.end;
        Ok(head)
    }

    fn to_slice(&self) -> Result<Cow<'_, [u8]>> {
        self.charge(self.len())?;
        let mut bytes = vec![0; self.len()];
        self.clone().read_slice(&mut bytes).map(|()| bytes.into())
    }

    fn to_string(&self) -> Result<Cow<'_, str>> {
        String::from_utf8(self.to_slice()?.into_owned()).map(Cow::Owned).map_err(|_| Error::BadUtf8)
    }

    fn to_string_lossy(&self) -> Result<Cow<'_, str>> {
        Ok(String::from_utf8_lossy(&self.to_slice()?).into_owned().into())
    }

    fn read_slice(&mut self, mut buffer: &mut [u8]) -> Result<()> {
        let end = self.after(buffer.len())?;
        self.charge(buffer.len())?;
        while !buffer.is_empty() {
            let piece = self.piece(end - buffer.len(), buffer.len())?;
            let (part, rest) = buffer.split_at_mut(piece.len());
            part.copy_from_slice(piece);
            buffer = rest;
        }
        self.start = end;
        Ok(())
    }
}

impl fmt::Debug for PagedReader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "PagedReader({:#x}..{:#x})", self.start, self.end)
    }
}
