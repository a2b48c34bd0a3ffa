//! Where in a function to put its probe.
//!
//! The kernel emulates a few kinds of probed instruction and single-steps the rest, which costs about eight
//! times as much in a virtual machine. So a probe moves to an emulated instruction if the result is the same
//! as at the function's start: one hit per call, with the same arguments, stack pointer and return address.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
pub(crate) mod arch;

/// The place for a function's entry and return probes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    /// Bytes from the start of the function.
    pub offset: u64,
    /// Whether the kernel emulates the instruction there.
    pub emulated: bool,
}

/// Chooses the site for the function at `address`. `code` must be the whole function, because a branch near
/// the end can rule a site out.
pub fn choose(code: &[u8], address: u64) -> Site {
    match arch::later_site(code, address) {
        Some(offset) => Site { offset, emulated: true },
        None => at_start(code),
    }
}

/// The site for a function of which only the first bytes are known.
pub(crate) fn at_start(code: &[u8]) -> Site {
    Site { offset: 0, emulated: arch::is_emulated(code) }
}
