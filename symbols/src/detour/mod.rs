//! How to put a jump into a function's first instructions, and run the instructions that it displaces elsewhere.
//!
//! The jump goes after the first instruction if that one can be undone. A uprobe of another tool sits on the first
//! instruction, and would send a thread into the middle of a jump that began there.

#[cfg(all(test, target_arch = "x86_64"))]
mod aarch64;
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;

pub use arch::{reach, stub};

use crate::elf::{Elf, Function};

/// A longer function is not searched for branches, and so is left alone.
const MAX_FUNCTION: u64 = 1 << 20;
/// How much past a function's end is read. A function may be shorter than a jump, or not state its size.
const LOOK_AHEAD: u64 = 16;

/// Why a function is left alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages are the documentation")]
pub enum Unpatchable {
    #[error("its code cannot be read and decoded")]
    Undecodable,
    #[error("it is too short to hold a jump")]
    TooShort,
    #[error("a branch may lead into its first instructions")]
    BranchTarget,
    #[error("one of its first instructions cannot be moved")]
    Immovable,
    #[error("no memory is free within reach of its jump")]
    OutOfReach,
    #[error("the loader rewrites the library's code")]
    Relocated,
}

/// Machine code that does not yet have an address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Code {
    /// The instructions.
    pub bytes: Vec<u8>,
    /// The places in them that depend on an address.
    pub references: Vec<Reference>,
}

/// A place in a [`Code`] that refers to an address in the file: by a 32-bit distance, or on aarch64 by the whole address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reference {
    /// The offset of the place.
    pub at: usize,
    /// The offset of the instruction's end.
    pub next: usize,
    /// A link-time address.
    pub target: u64,
}

/// The way to take over one function's calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Detour {
    /// The link-time address of the jump.
    pub address: u64,
    /// The bytes that the jump overwrites.
    pub original: Vec<u8>,
    /// Undoes what the function has done by then.
    pub undo: Vec<u8>,
    /// Does what a call of the whole function did before it was patched.
    pub displaced: Code,
}

impl Elf {
    /// How to patch `function`, if that can be shown to be safe.
    #[doc(hidden)]
    pub fn detour(&self, function: &Function) -> Result<Detour, Unpatchable> {
        if self.has_text_relocations() {
            return Err(Unpatchable::Relocated);
        }
        let code = (function.size <= MAX_FUNCTION)
            .then(|| self.read_up_to(function.address, function.size + LOOK_AHEAD))
            .flatten()
            .filter(|code| code.len() as u64 >= function.size);
        arch::plan(&code.ok_or(Unpatchable::Undecodable)?, function.size as usize, function.address)
    }
}
