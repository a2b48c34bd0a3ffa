//! What a back end must copy out of the target for one call, and the form in which it hands that over.
//!
//! Arguments are counted in words: first come the integer argument registers, and then the stack slots
//! that the caller filled.

use serde::{Deserialize, Serialize};

/// The size of a register or a stack slot.
pub const WORD_BYTES: u8 = 8;
/// The most stack slots that a plan can ask for.
pub const MAX_STACK_WORDS: usize = 7;
/// The longest structure that a plan can ask for at entry.
pub const MAX_BLOCK: usize = 208;
/// The longest out-parameter that a plan can ask for.
pub const MAX_OUT: usize = 16;
/// The length that makes the first out-parameter a string, which is cut to less than that.
pub const MAX_OUT_TEXT: u8 = 255;
/// The most lists that a plan can ask for, and how much of each is copied.
pub const MAX_LISTS: usize = 3;
/// See [`MAX_LISTS`]. It covers a `cl_image_desc`.
pub const LIST_BYTES: usize = 72;

/// Memory that an argument points at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pointee {
    /// The word that holds the pointer.
    pub word: u8,
    /// How many bytes to copy.
    pub len: u8,
}

/// What to copy besides the argument registers and the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// How many stack slots to copy at entry.
    pub stack_words: u8,
    /// A structure to copy at entry. The pointer must be in a register.
    pub block: Option<Pointee>,
    /// The register that points at a C string to copy at entry. A plan has this or `block`, not both.
    pub text: Option<u8>,
    /// The words, never 0, that point at arrays or structures to copy at entry, in place of `block` and `text`.
    /// They make one block, with [`LIST_BYTES`] for each and zeros for what could not be read.
    pub lists: [Option<u8>; MAX_LISTS],
    /// What to copy after a call whose result is 0 or [`super::IN_PROGRESS`].
    pub outs: [Option<Pointee>; 2],
    /// Whether the call returns a handle. The second of `outs` is then where it writes its result, if anywhere,
    /// and the handle is handed over in that one's place.
    pub gives_handle: bool,
    /// Whether the return is probed. It is not for calls that run the program's own code, since an
    /// exception that unwinds through a probed return aborts the program.
    pub returns: bool,
    /// The word that holds the only code of the program's that the call can run. A back end that can decide call
    /// by call probes the return if it is null.
    pub callback: Option<u8>,
}

/// What a back end copied at entry. Whatever it could not read is left out.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawEntry<'a> {
    /// The argument registers, then the stack slots.
    pub words: &'a [u64],
    /// The structure that [`Plan::block`] or [`Plan::lists`] asked for.
    pub block: Option<&'a [u8]>,
}

/// What a back end copied at the return.
#[derive(Clone, Copy, Debug, Default)]
pub struct RawReturn<'a> {
    /// The memory that [`Plan::outs`] asked for, where it could be read.
    pub outs: [Option<&'a [u8]>; 2],
}
