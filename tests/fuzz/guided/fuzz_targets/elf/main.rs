//! Fuzzes everything that parses a target's ELF file, through the public API of `cuspy-symbols`.
//!
//! An input is an ELF file, whose last bytes also describe a stack. The file is mapped into this process, where it is
//! never run, so that the unwinder and the name lookup see it as a loaded library. An input that begins with `_Z` is a
//! symbol to demangle instead, because a name inside a string table cannot grow.

#![no_main]

mod seeds;

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::sync::LazyLock;

use cuspy_symbols::elf::Elf;
use cuspy_symbols::space::{AddressSpace, Modules};
use cuspy_symbols::unwind::{self, Hijack, MAX_FRAMES, RawFrame, Registers, StackCopy};
use cuspy_symbols::{demangle, names};
use memmap2::MmapOptions;

/// The last `2 * STACK_WORDS` bytes of an input are a 16-bit code for each word of the stack.
const STACK_WORDS: usize = 48;
/// Unwinding starts from the address in each of this many first words.
const STARTS: usize = 4;
const STACK_BASE: u64 = 0x7000_0000;
/// Where the kernel puts the trampoline of return probes.
const PROBE_PAGE: u64 = 0x7fff_ffff_e000;
const PROBE_PAGE_CODE: u16 = 0xf000;
/// The seeds' `.gnu_debuglink` and `.gnu_debugaltlink` sections name this file, which is a link to the input itself.
const DEBUG_FILE: &str = "library.debug";

struct Harness {
    /// Where each input is written.
    path: PathBuf,
    /// This process before any input is mapped, so that its own libraries are opened only once.
    own_space: AddressSpace,
}

static HARNESS: LazyLock<Harness> = LazyLock::new(|| {
    // With root's capabilities a deleted library can still be opened, and so would never be parsed from memory.
    caps::drop(None, caps::CapSet::Effective, caps::Capability::CAP_SYS_ADMIN).unwrap();
    caps::drop(None, caps::CapSet::Effective, caps::Capability::CAP_CHECKPOINT_RESTORE).unwrap();
    let folder = tempfile::tempdir().unwrap().keep();
    symlink("library", folder.join(DEBUG_FILE)).unwrap();
    let own_space = AddressSpace::read(std::process::id(), &Modules::default(), None).unwrap();
    Harness { path: folder.join("library"), own_space }
});

libfuzzer_sys::fuzz_target!(init: seeds::write(), |input: &[u8]| {
    if input.starts_with(b"_Z") {
        check_name(&String::from_utf8_lossy(input));
    } else if let Some(codes) = input.last_chunk() {
        check_library(input, codes);
    }
});

fn check_library(bytes: &[u8], codes: &[u8; 2 * STACK_WORDS]) {
    let Harness { path, own_space } = &*HARNESS;
    fs::write(path, bytes).unwrap();
    // SAFETY: the mapping is never accessed through a reference, and its file does not change while it exists.
    let mapping = unsafe { MmapOptions::new().map_copy(&File::open(path).unwrap()) }.unwrap();
    // The mapping is private, as the loader's are. A deleted file that is mapped shared is taken for generated code.
    let mapping = mapping.make_exec().unwrap();
    let read_space = || AddressSpace::read(std::process::id(), &Modules::default(), Some(own_space)).unwrap();
    let words = stack_words(codes, mapping.as_ptr().addr() as u64);

    if let Ok(elf) = Elf::open(File::open(path).unwrap()) {
        check_file(&elf);
        check_stacks(&read_space(), &words);
    }
    fs::remove_file(path).unwrap();
    check_stacks(&read_space(), &words);
}

fn check_name(name: &str) {
    let longest = name.len() + (64 << 10);
    for text in [demangle::full(name), demangle::qualified(name), demangle::short(name)] {
        assert!(text.len() <= longest);
    }
}

fn check_file(elf: &Elf) {
    assert!(elf.soname().is_none_or(|name| name.len() <= 4096));
    assert_ne!(elf.build_id(), Some(&[][..]));
    assert!(elf.text_slack().is_none_or(|slack| slack.end - slack.start < 4096));
    elf.links();

    let functions = elf.functions(|_| true);
    assert!(functions.is_sorted_by_key(|function| function.address));
    let mangled = elf.functions_starting(|prefix| prefix.starts_with(b"_Z"), |_| true);
    mangled.iter().take(4).for_each(|function| check_name(&function.name));
    for function in functions.iter().take(24).chain(elf.import_stubs(|_| true).iter().take(4)) {
        assert!(elf.site(function).offset < function.size.max(1));
        assert!(elf.read(function.address, 1).is_none() || elf.file_offset(function.address).is_some());
        assert!(elf.function_at(function.address).is_none_or(|found| found.address <= function.address));
        elf.constant_arguments(function);
    }
}

/// Most codes are an offset into the library at `base`. The highest codes stand for the other kinds of word.
fn stack_words(codes: &[u8], base: u64) -> Vec<u64> {
    let word = |&code| match u16::from_le_bytes(code) {
        code @ PROBE_PAGE_CODE.. => PROBE_PAGE + u64::from(code - PROBE_PAGE_CODE),
        code @ 0xe000.. => STACK_BASE + u64::from(code - 0xe000),
        code @ 0xd000.. => u64::from(code - 0xd000).wrapping_sub(0x800),
        code => base + u64::from(code),
    };
    codes.as_chunks().0.iter().map(word).collect()
}

fn check_stacks(space: &AddressSpace, words: &[u64]) {
    let mut stack =
        StackCopy { base: STACK_BASE, bytes: words.iter().flat_map(|word| word.to_le_bytes()).collect() };
    let &[.., register, slot, return_address] = words else { unreachable!() };
    for (index, &pc) in words[..STARTS].iter().enumerate() {
        // A sleeping thread shows no general registers, and a thread at a probe shows them all.
        let general = [(index % 2 == 1).then_some(register); 16];
        let registers = Registers { pc, sp: STACK_BASE + 8 * (index as u64 + 1), general };
        let unwound = unwind::unwind(space, registers, &mut stack, &[Hijack { slot, return_address }]);
        assert!(unwound.frames.len() <= MAX_FRAMES);
        for frame in unwound.frames.iter().take(8) {
            check_frame(space, frame);
            unwind::callee(space, frame, &mut stack);
        }
    }
}

fn check_frame(space: &AddressSpace, frame: &RawFrame) {
    let named = names::resolve(space, frame);
    assert!(named.last().is_some_and(|outermost| !outermost.inlined));
    assert!(space.file_string(frame.address).is_none_or(|string| !string.contains(&0)));
    space.symbol_at(frame.address);
}
