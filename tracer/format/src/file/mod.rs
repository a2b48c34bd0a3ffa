//! The trace file, as docs/dev/trace-format.md describes it.

mod chunk;
mod codec;
#[cfg(test)]
mod later_tests;
mod reader;
mod shape;
mod stored_fact;
#[cfg(test)]
mod tests;
pub(crate) mod unknown;
mod writer;

use std::io;

pub use reader::Reader;
pub use unknown::{Skipped, Unknown};
pub use writer::Writer;

/// The first bytes of every trace. The odd ones show when a transfer has treated it as text.
pub const MAGIC: [u8; 8] = *b"\x89cuspy\r\n";
/// The newest format that this version reads, and the one that it writes.
pub const VERSION: u32 = 1;

/// Why a file cannot be read as a trace.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages are the documentation")]
pub enum Error {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is empty. Record a trace with `cuspy record`")]
    Empty,
    #[error("it is {0}, not a cuspy trace. Give the file that `cuspy record -o` wrote")]
    Foreign(&'static str),
    #[error("it is in trace format {0}, and this cuspy reads formats up to {VERSION}. Use a newer cuspy")]
    Newer(u32),
    #[error(
        "it ends before its header does, or its header is damaged, so it holds no events. Record or copy it again"
    )]
    NoHeader,
    #[error("it holds more than {0}, which no recording does. It is damaged or was made by something else")]
    Excessive(&'static str),
    #[error(
        "what is live in it takes more than {} of memory. It is damaged, or `ulimit -v` is set too low",
        crate::text::bytes(*.0)
    )]
    TooLarge(u64),
}
