//! The x86-64 details of the loader's search, and the machine code that identifies a stub or a runtime's version.

use cuspy_symbols::elf::{Elf, Function};

/// `FLAG_ELF_LIBC6 | FLAG_X8664_LIB64`.
pub(super) const CACHE_FLAGS: usize = 0x0303;
/// The value of `$PLATFORM`.
pub(super) const PLATFORM: &str = "x86_64";
/// `$LIB` in Debian and its relatives.
pub(super) const MULTIARCH_LIB: &str = "lib/x86_64-linux-gnu";
/// `$LIB` elsewhere.
pub(super) const PLAIN_LIB: &str = "lib64";
/// What is wrong with a library for another processor.
pub(super) const WRONG_CLASS: &str = "is not built for 64-bit x86";

const MAX_STUB: u64 = 32;
const MAX_WRAPPER: u64 = 1024;

/// Whether `function` does nothing but return 34, or the -1 of older stubs.
pub(super) fn is_stub(elf: &Elf, function: &Function) -> bool {
    let code = (function.size <= MAX_STUB).then(|| elf.read(function.address, function.size as usize));
    let code = code.flatten().unwrap_or_default();
    // `mov $result, %eax`, perhaps `pop %rbp`, and `ret`.
    let body = code.strip_suffix(&[0x5d, 0xc3]).or_else(|| code.strip_suffix(&[0xc3])).unwrap_or_default();
    matches!(body, [.., 0xb8, 34, 0, 0, 0] | [.., 0xb8, 0xff, 0xff, 0xff, 0xff])
}

/// The number that `cudaRuntimeGetVersion` stores, itself or in a function that it calls.
pub(super) fn runtime_version(elf: &Elf, function: &Function) -> Option<u32> {
    let code = elf.read(function.address, function.size.min(MAX_WRAPPER) as usize)?;
    let callee = |(at, bytes): (usize, &[u8])| {
        let &[0xe8, a, b, c, d] = bytes else { return None };
        let next = function.address.checked_add(at as u64 + 5)?;
        elf.read(next.checked_add_signed(i32::from_le_bytes([a, b, c, d]).into())?, 24)
    };
    stored_version(&code)
        .or_else(|| code.windows(5).enumerate().filter_map(callee).find_map(|code| stored_version(&code)))
}

/// Finds `movl $version, (%register)`.
fn stored_version(code: &[u8]) -> Option<u32> {
    code.windows(6).find_map(|bytes| {
        let &[0xc7, 0..=3 | 6 | 7, low, high, 0, 0] = bytes else { return None };
        let version = u32::from(u16::from_le_bytes([low, high]));
        ((7000..30_000).contains(&version) && version % 10 == 0 && version % 1000 < 200).then_some(version)
    })
}
