//! Damaged files and stacks: every query returns a result within its limits, and nothing panics.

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

/// A library that running targets have loaded, to be damaged under them.
struct LoadedLibrary {
    file: File,
    original: Vec<u8>,
    targets: [(Target, StackCopy); 2],
    /// With `_first`, keeps the undamaged files parsed from one case to the next.
    modules: Modules,
    _first: AddressSpace,
}

impl LoadedLibrary {
    fn new(build: &Build) -> Self {
        let targets = [build.start(&[]), build.start(&["variable"])].map(|target| {
            let stack = copy_stack(&target);
            (target, stack)
        });
        let modules = Modules::default();
        LoadedLibrary {
            file: File::options().write(true).open(build.path(LIBRARY)).unwrap(),
            original: fs::read(build.path(LIBRARY)).unwrap(),
            _first: AddressSpace::read(targets[0].0.pid, &modules, None).unwrap(),
            targets,
            modules,
        }
    }

    fn restore(&self) {
        self.file.write_all_at(&self.original, 0).unwrap();
    }

    fn open(&self, target: usize) -> AddressSpace {
        // File times are coarse, and the cache must not take this for the first version.
        self.file.set_modified(std::time::UNIX_EPOCH + Duration::from_secs(1)).unwrap();
        AddressSpace::read(self.targets[target].0.pid, &self.modules, None).unwrap()
    }

    fn check(&self, space: &AddressSpace, target: usize) {
        library_in(space).inspect(|module| check_file(&module.elf));
        check_stack(space, self.targets[target].0.registers, &self.targets[target].1);
    }
}

/// With no padding between segments, most damage hits something.
const DENSE: &str = "-g -Wl,-z,noseparate-code,-z,norelro";

#[test]
fn fuzz_libraries() {
    let build = Build::with(DENSE, "");
    let library = LoadedLibrary::new(&build);
    let make = |random: &mut cuspy_fuzz::Random| {
        let mut bytes = library.original.clone();
        (0..random.few() + random.few() * random.few() / 2).for_each(|_| random.overwrite(&mut bytes));
        bytes
    };
    cuspy_fuzz::run(2000, make, |bytes| {
        library.file.write_all_at(bytes, 0).unwrap();
        let target = bytes.iter().filter(|&&byte| byte == 0).count() % 2;
        library.check(&library.open(target), target);
    });
}

#[test]
fn libraries_truncated_before_or_after_they_are_opened() {
    let build = Build::with(DENSE, "");
    let library = LoadedLibrary::new(&build);
    for length in (0..library.original.len() as u64).step_by(29) {
        library.restore();
        let before = library.open(0);
        library.file.set_len(length).unwrap();
        library.check(&before, 0);
        drop(before);
        library.check(&library.open(0), 0);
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
