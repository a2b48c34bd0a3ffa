//! Builds the first inputs: one small library, compiled and linked in each way that the parsers tell apart.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use cuspy_symbols::elf::Elf;

use crate::{DEBUG_FILE, PROBE_PAGE_CODE, STACK_WORDS};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fuzz_targets/elf/seed.cpp");
/// With no padding between segments and no start-up code, most mutations hit something that is parsed.
const COMPILE: &str = "g++ -O2 -shared -fPIC -nostdlib -fno-exceptions -o library \
    -Wl,-z,noseparate-code,-z,norelro,--build-id,-soname,libseed.so,-rpath,$ORIGIN,--no-as-needed -lc";
/// More flags for the compiler, and arguments for `objcopy`.
const VARIANTS: [(&str, &str); 9] = [
    ("-g", ""),
    ("-gdwarf-4 -fcf-protection -Wl,-z,ibtplt,--disable-new-dtags", ""),
    ("-g -gz=zlib", ""),
    ("-g", "--compress-debug-sections=zstd"),
    ("-g", "--add-section .gnu_debugaltlink=altlink"),
    ("-g -fno-asynchronous-unwind-tables", "--remove-section .debug_loclists"),
    ("-Wl,--no-eh-frame-hdr,--hash-style=sysv", "--strip-all --add-gnu-debuglink=library.debug"),
    ("-fno-asynchronous-unwind-tables -fno-omit-frame-pointer", ""),
    ("-Wl,--build-id=none", "--strip-all --add-gnu-debuglink=library.debug"),
];
const NAMES: [&str; 4] = [
    "_ZN2fw6native13reduce_kernelILi512ELi1EfEEvT1_@V1",
    "_ZZN2at6native4copyERNS_14TensorIteratorEbENKUlvE_clIN3c104HalfESt5arrayIPcLm2EEEEDav.cold",
    "_ZN1altIJifEEEbRKNS_1bIXplT_Li1EEEE",
    "_ZN2at6native29vectorized_elementwise_kernelILi4EZNS0_19launch_clamp_scalarERNS_14TensorIteratorEEUlfE_\
     NS0_13BinaryFunctorIfffNS0_10MulFunctorIfEEEESt5arrayIPcLm2EEEEviT0_T1_",
];

/// Writes the seeds into the folder that `CUSPY_FUZZ_SEEDS` names, if that is set.
pub fn write() {
    let Some(seeds) = std::env::var_os("CUSPY_FUZZ_SEEDS") else { return };
    let save = |name: String, bytes: &[u8]| fs::write(Path::new(&seeds).join(name), bytes).unwrap();
    for (index, (flags, changes)) in VARIANTS.iter().enumerate() {
        let mut library = build(flags, changes);
        save(format!("library-{index}"), &library);
        // With `e_shoff` cleared, the file has no sections.
        library[0x28..0x30].fill(0);
        save(format!("library-{index}-no-sections"), &library);
    }
    for (index, name) in NAMES.iter().enumerate() {
        save(format!("name-{index}"), name.as_bytes());
    }
}

fn build(flags: &str, changes: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let run = |line: String, last: &str| {
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().unwrap());
        assert!(command.args(words).arg(last).current_dir(&folder).status().unwrap().success(), "{line}");
    };
    run(format!("{COMPILE} {flags}"), SOURCE);
    let path = folder.path().join("library");
    let elf = Elf::open(File::open(&path).unwrap()).unwrap();
    let stack = stack_codes(&elf);
    let altlink = [DEBUG_FILE.as_bytes(), b"\0", elf.build_id().unwrap_or_default()].concat();
    fs::write(folder.path().join("altlink"), altlink).unwrap();
    fs::copy(&path, folder.path().join(DEBUG_FILE)).unwrap();
    run(format!("objcopy {changes}"), "library");
    [fs::read(path).unwrap(), stack].concat()
}

/// A stack of the library's return addresses. Every fifth is overwritten as a return probe would overwrite it.
fn stack_codes(elf: &Elf) -> Vec<u8> {
    let mut codes = Vec::new();
    for function in elf.functions(|_| true) {
        let code = elf.read(function.address, function.size as usize).unwrap();
        for (address, bytes) in (function.address as u16..).zip(code.windows(2)) {
            match bytes {
                // `call rel32` and `call reg`.
                [0xe8, _] => codes.push(address + 5),
                [0xff, 0xd0..=0xd7] => codes.push(address + 2),
                _ => {}
            }
        }
    }
    let words = codes.into_iter().cycle().take(STACK_WORDS).enumerate();
    words
        .flat_map(|(index, code)| if index % 5 == 4 { PROBE_PAGE_CODE } else { code }.to_le_bytes())
        .collect()
}
