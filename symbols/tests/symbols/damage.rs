//! Damaged files and stacks: every query returns a result within its limits, and nothing panics.
//! `tests/fuzz/guided` searches for more such inputs.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use cuspy_symbols::elf::Elf;
use cuspy_symbols::names;
use cuspy_symbols::space::{AddressSpace, Modules};
use cuspy_symbols::unwind::{self, LiveMemory, MAX_FRAMES, Registers, StackCopy};
use proptest::prelude::*;

use crate::support::{Build, LIBRARY, Target, library_in, seeded};

fn check_file(elf: &Elf) {
    for function in elf.functions(|_| true) {
        assert!(elf.site(&function).offset < function.size.max(1));
        assert!(elf.read(function.address, 1).is_none() || elf.file_offset(function.address).is_some());
        assert!(elf.function_at(function.address).is_none_or(|found| found.address <= function.address));
    }
    assert!(elf.text_slack().is_none_or(|slack| slack.end - slack.start < 4096));
    assert!(elf.soname().is_none_or(|name| name.len() <= 4096) && elf.build_id() != Some(&[]));
}

fn check_stack(space: &AddressSpace, registers: Registers, stack: &StackCopy) {
    let unwound = unwind::unwind(space, registers, &mut stack.clone(), &[]);
    assert!(unwound.frames.len() <= MAX_FRAMES);
    for frame in unwound.frames {
        assert!(!names::resolve(space, &frame).last().unwrap().inlined);
        assert!(space.file_string(frame.address).is_none_or(|string| !string.contains(&0)));
    }
}

fn copy_stack(target: &Target) -> StackCopy {
    let base = target.registers.sp;
    let mut bytes = vec![0; (target.space().mapping_at(base).unwrap().end - base) as usize];
    assert!(LiveMemory::new(target.pid).read(base, &mut bytes));
    StackCopy { base, bytes }
}

/// A library that a running target has loaded, and whose file the tests damage.
struct LoadedLibrary {
    file: File,
    original: Vec<u8>,
    target: Target,
    stack: StackCopy,
    /// With `_first`, keeps the undamaged files parsed from one case to the next.
    modules: Modules,
    _first: AddressSpace,
    _build: Build,
}

impl LoadedLibrary {
    fn new() -> Self {
        // With no padding between segments, most damage hits something that is parsed.
        let build = Build::with("-g -Wl,-z,noseparate-code,-z,norelro", "");
        let (target, modules) = (build.start(&["variable"]), Modules::default());
        LoadedLibrary {
            file: File::options().write(true).open(build.path(LIBRARY)).unwrap(),
            original: fs::read(build.path(LIBRARY)).unwrap(),
            stack: copy_stack(&target),
            _first: AddressSpace::read(target.pid, &modules, None).unwrap(),
            target,
            modules,
            _build: build,
        }
    }

    fn restore(&self) {
        self.file.write_all_at(&self.original, 0).unwrap();
    }

    fn open(&self) -> AddressSpace {
        // File times are coarse, and the cache must not take the damaged file for the original.
        self.file.set_modified(std::time::UNIX_EPOCH + Duration::from_secs(1)).unwrap();
        AddressSpace::read(self.target.pid, &self.modules, None).unwrap()
    }

    fn check(&self, space: &AddressSpace) {
        library_in(space).inspect(|module| check_file(&module.elf));
        check_stack(space, self.target.registers, &self.stack);
    }
}

#[test]
fn libraries_with_the_largest_number_in_each_word() {
    let library = LoadedLibrary::new();
    for offset in (0..library.original.len() as u64 - 8).step_by(8) {
        library.restore();
        library.file.write_all_at(&u64::MAX.to_le_bytes(), offset).unwrap();
        library.check(&library.open());
    }
}

#[test]
fn libraries_truncated_before_or_after_they_are_opened() {
    let library = LoadedLibrary::new();
    for length in (0..library.original.len() as u64).step_by(29) {
        library.restore();
        let before = library.open();
        library.file.set_len(length).unwrap();
        library.check(&before);
        drop(before);
        library.check(&library.open());
    }
}

#[test]
fn shuffled_stacks_and_wild_registers() {
    let target = Build::new().start(&["variable"]);
    let (space, stack) = (target.space(), copy_stack(&target));
    let words = stack.bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
    let mut words: Vec<u64> = words.filter(|&word| space.mapping_at(word).is_some()).collect();
    words.sort_unstable();
    words.extend([0, u64::MAX, u64::MAX - 7, 0x7fff_ffff_e000, 0x7fff_ffff_e080, target.registers.pc]);
    let word = || prop::sample::select(words.clone());
    proptest!(seeded(300), |(contents in prop::collection::vec(word(), 0..200), pc in word(), sp in word(), fp in word())| {
        let stack = StackCopy { base: sp, bytes: contents.into_iter().flat_map(u64::to_le_bytes).collect() };
        check_stack(&space, Registers { pc, sp, general: [Some(fp); 16] }, &stack);
    });
}
