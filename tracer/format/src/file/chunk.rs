//! Chunks: the unit that is compressed, checksummed, written at once, and skipped when damaged.

use std::io::{self, Read};

const MARKER: [u8; 4] = *b"\xc5CHK";
const HEAD: usize = 16;
/// The most that a chunk holds, packed or not. A snapshot of thousands of threads takes a few MiB.
pub const MAX_LEN: usize = 32 << 20;

/// The checksum covers both lengths, so that a damaged one is never trusted.
fn checksum(lengths: &[u8], packed: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(lengths);
    hasher.update(packed);
    hasher.finalize()
}

pub fn pack(compressor: &mut zstd::bulk::Compressor, contents: &[u8]) -> io::Result<Vec<u8>> {
    let packed = compressor.compress(contents)?;
    let lengths = [packed.len() as u32, contents.len() as u32].map(u32::to_le_bytes).concat();
    Ok([&MARKER[..], &lengths, &checksum(&lengths, &packed).to_le_bytes(), &packed].concat())
}

/// Finds the sound chunks in a stream.
pub struct Chunks<R> {
    input: R,
    buffer: Vec<u8>,
    start: usize,
    decompressor: zstd::bulk::Decompressor<'static>,
    /// How many bytes have been checksummed in vain. False markers must not make reading quadratic.
    wasted: usize,
    /// How many bytes the last call passed over.
    pub skipped: u64,
}

impl<R: Read> Chunks<R> {
    pub fn new(input: R) -> io::Result<Self> {
        let decompressor = zstd::bulk::Decompressor::new()?;
        Ok(Chunks { input, buffer: Vec::new(), start: 0, decompressor, wasted: 0, skipped: 0 })
    }

    /// The next `len` bytes, or all that are left.
    fn peek(&mut self, len: usize) -> io::Result<&[u8]> {
        let missing = len.saturating_sub(self.buffer.len() - self.start);
        if missing > 0 {
            self.buffer.drain(..std::mem::take(&mut self.start));
            (&mut self.input).take(missing as u64).read_to_end(&mut self.buffer)?;
        }
        Ok(&self.buffer[self.start..self.buffer.len().min(self.start + len)])
    }

    /// Unpacks the next sound chunk into `contents`. False at the end of the input.
    pub fn next(&mut self, contents: &mut Vec<u8>) -> Result<bool, super::Error> {
        const SEARCH: usize = 64 << 10;
        self.skipped = 0;
        while !self.peek(1)?.is_empty() {
            if self.unpack(contents)? {
                return Ok(true);
            }
            if self.wasted > 32 * MAX_LEN {
                return Err(super::Error::Excessive("a GiB of damaged chunks"));
            }
            let buffered = self.buffer.len() - self.start;
            let ahead = self.peek(if buffered > HEAD { buffered } else { SEARCH })?;
            let step = ahead[1..].iter().position(|&byte| byte == MARKER[0]).map_or(ahead.len(), |at| at + 1);
            self.start += step;
            self.skipped += step as u64;
        }
        Ok(false)
    }

    fn unpack(&mut self, contents: &mut Vec<u8>) -> io::Result<bool> {
        let Ok(head) = <[u8; HEAD]>::try_from(self.peek(HEAD)?) else { return Ok(false) };
        let [packed_len, len, sum] =
            [1, 2, 3].map(|field| u32::from_le_bytes(head.as_chunks().0[field]) as usize);
        if !head.starts_with(&MARKER) || packed_len > MAX_LEN || len > MAX_LEN {
            return Ok(false);
        }
        let available = self.peek(HEAD + packed_len)?.len();
        let packed = &self.buffer[self.start + HEAD..self.start + available];
        contents.clear();
        let sound = packed.len() == packed_len && checksum(&head[4..12], packed) as usize == sum && {
            contents.reserve(len);
            self.decompressor.decompress_to_buffer(packed, contents).is_ok_and(|unpacked| unpacked == len)
        };
        if sound {
            self.start += available;
        } else {
            self.wasted += available;
        }
        Ok(sound)
    }
}
