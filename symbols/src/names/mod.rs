//! Turns addresses into functions, files and lines, so that a stored stack can be read without the binaries.

mod debug_file;
mod dwarf;
mod paged;

use std::sync::{Arc, OnceLock};

pub use cuspy_format::snapshot::NativeFrame as Frame;

use self::debug_file::DebugFile;
use self::dwarf::{Dwarf, SourceLocation};
use crate::cache::CacheByAddress;
use crate::demangle;
use crate::elf::{Elf, Function};
use crate::space::{AddressSpace, Module};
use crate::unwind::RawFrame;

/// The debug information of one file, and the addresses that have been resolved in the file.
#[derive(Default)]
struct NameCache {
    debug_file: OnceLock<Option<Box<DebugFile>>>,
    dwarf: OnceLock<Option<Dwarf>>,
    locations: CacheByAddress<Arc<[SourceLocation]>, 8192>,
}

/// Gives a frame for each function that is inlined at the address of `raw`, innermost first, and then a frame for the
/// function that contains them. There is always at least one frame.
pub fn resolve(space: &AddressSpace, raw: &RawFrame) -> Vec<Frame> {
    let mut bare = Frame { address: raw.address, guessed: raw.guessed, ..Frame::default() };
    let Some(module) = space.image_at(raw.instruction()) else {
        if let Some(mapping) = space.mapping_at(raw.address).filter(|mapping| !mapping.is_labelled("")) {
            bare.module = Some(mapping.path.to_string_lossy().into_owned());
            bare.offset = mapping.offset.wrapping_add(raw.address - mapping.start);
        }
        return vec![bare];
    };
    bare.module = Some(module.path.to_string_lossy().into_owned());
    bare.offset = raw.address.wrapping_sub(module.bias);
    let address = raw.instruction().wrapping_sub(module.bias);
    let locations = cache(module).locations.get_or(address, || locations(space, module, address).into());
    let frames = locations.iter().enumerate().map(|(index, location)| Frame {
        function: location.function.clone(),
        file: location.file.clone(),
        line: location.line,
        inlined: index + 1 < locations.len(),
        ..bare.clone()
    });
    frames.collect()
}

impl AddressSpace {
    /// The symbol, not demangled, of the function that holds the run-time `address`, and the offset into it.
    pub fn symbol_at(&self, address: u64) -> Option<(String, u64)> {
        let module = self.image_at(address)?;
        let address = address.wrapping_sub(module.bias);
        function_at(self, module, address).map(|function| (function.name, address - function.address))
    }
}

fn cache(module: &Module) -> &NameCache {
    module.elf.caches.get()
}

fn locations(space: &AddressSpace, module: &Module, address: u64) -> Vec<SourceLocation> {
    let load = |elf: &Elf, path| Dwarf::load(elf, debug_file::supplement(space, elf, path).as_ref());
    let dwarf = cache(module).dwarf.get_or_init(|| {
        // Skip the C library and the loader: every stack passes through them, their lines explain no hang, and
        // their debug sections are slow to decompress.
        let is_wanted =
            !module.elf.soname().is_some_and(|name| name.starts_with("libc.") || name.starts_with("ld-"));
        let from_separate = || separate_debug_file(space, module).and_then(|it| load(&it.elf, &it.path));
        is_wanted.then(|| load(&module.elf, &module.path).or_else(from_separate))?
    });
    let mut locations = dwarf.as_ref().map(|dwarf| dwarf.locations(address)).unwrap_or_default();
    let mut outermost = locations.pop().unwrap_or_default();
    // Prefer the symbol, which is the name that callers use. DWARF may have an internal name: `__libc_recvmsg`.
    if let Some(function) = function_at(space, module, address) {
        outermost.function = Some(demangle::qualified(without_clone_suffix(&function.name)));
    }
    locations.push(outermost);
    locations
}

/// Compilers name a split-off part or a specialised copy of a function by adding a suffix to the function's name.
fn without_clone_suffix(symbol: &str) -> &str {
    let suffixes = [".cold", ".constprop.", ".isra.", ".llvm.", ".lto_priv.", ".part."];
    &symbol[..suffixes.iter().filter_map(|suffix| symbol.find(suffix)).min().unwrap_or(symbol.len())]
}

fn function_at(space: &AddressSpace, module: &Module, address: u64) -> Option<Function> {
    module.elf.function_at(address).or_else(|| separate_debug_file(space, module)?.elf.function_at(address))
}

fn separate_debug_file<'a>(space: &AddressSpace, module: &'a Module) -> Option<&'a DebugFile> {
    cache(module).debug_file.get_or_init(|| debug_file::find(space, module).map(Box::new)).as_deref()
}
