//! The aarch64 details of the loader's search, and the machine code that identifies a stub or a runtime's version.

use cuspy_symbols::elf::{Elf, Function};

/// `FLAG_ELF_LIBC6 | FLAG_AARCH64_LIB64`.
pub(super) const CACHE_FLAGS: usize = 0x0a03;
/// The value of `$PLATFORM`.
pub(super) const PLATFORM: &str = "aarch64";
/// `$LIB` in Debian and its relatives.
pub(super) const MULTIARCH_LIB: &str = "lib/aarch64-linux-gnu";
/// `$LIB` elsewhere.
pub(super) const PLAIN_LIB: &str = "lib64";
/// What is wrong with a library for another processor.
pub(super) const WRONG_CLASS: &str = "is not built for 64-bit Arm";

const MAX_STUB: u64 = 32;
const MAX_WRAPPER: u64 = 1024;
const RETURN: u32 = 0xd65f_03c0;

fn words(elf: &Elf, address: u64, len: u64) -> Vec<u32> {
    let code = elf.read(address, len as usize).unwrap_or_default();
    code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect()
}

/// The number that `mov wN, #number` loads.
fn constant(word: u32) -> Option<u32> {
    (word & 0xffe0_0000 == 0x5280_0000).then_some(word >> 5 & 0xffff)
}

/// Whether `function` does nothing but return 34.
pub(super) fn is_stub(elf: &Elf, function: &Function) -> bool {
    let code =
        if function.size <= MAX_STUB { words(elf, function.address, function.size) } else { Vec::new() };
    code.last() == Some(&RETURN) && code.iter().any(|&word| constant(word) == Some(34) && word & 31 == 0)
}

/// The number that `cudaRuntimeGetVersion` stores, itself or in a function that it calls.
pub(super) fn runtime_version(elf: &Elf, function: &Function) -> Option<u32> {
    let is_version = |it: &u32| (7000..30_000).contains(it) && it.is_multiple_of(10) && it % 1000 < 200;
    let version = |code: &[u32]| code.iter().filter_map(|&word| constant(word)).find(is_version);
    let code = words(elf, function.address, function.size.min(MAX_WRAPPER));
    let in_callee = |(index, &word): (i64, &u32)| {
        let distance = (word & 0x7c00_0000 == 0x1400_0000).then_some((word << 6).cast_signed() >> 6)?;
        version(&words(elf, function.address.checked_add_signed(4 * (index + i64::from(distance)))?, 32))
    };
    version(&code).or_else(|| (0..).zip(&code).find_map(in_callee))
}
