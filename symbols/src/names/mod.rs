//! Turns addresses into functions, files and lines, so that a stack explains itself once the binaries are gone.

mod debug_file;
mod dwarf;
mod paged;

use std::sync::{Arc, OnceLock};

pub use cuspy_format::snapshot::NativeFrame as Frame;

use self::dwarf::Dwarf;
use crate::demangle;
use crate::elf::{Elf, Function};
use crate::memo::Memo;
use crate::space::{AddressSpace, Module};
use crate::unwind::RawFrame;

/// A place in the source.
#[derive(Default)]
struct Place {
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
}

/// What naming has learned about one file.
#[derive(Default)]
pub(crate) struct Tables {
    debug_file: OnceLock<Option<Box<debug_file::Found>>>,
    dwarf: OnceLock<Option<Dwarf>>,
    places: Memo<Arc<[Place]>, 8192>,
}

/// Names `raw`: the functions inlined at its address, innermost first, then the one that holds them. There is
/// always at least one frame.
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
    let places = module.elf.naming.places.get_or(address, || places(space, module, address).into());
    let frames = places.iter().enumerate().map(|(index, place)| Frame {
        function: place.function.clone(),
        file: place.file.clone(),
        line: place.line,
        inlined: index + 1 < places.len(),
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

fn places(space: &AddressSpace, module: &Module, address: u64) -> Vec<Place> {
    let load = |elf: &Elf, path| Dwarf::load(elf, debug_file::supplement(space, elf, path).as_ref());
    let dwarf = module.elf.naming.dwarf.get_or_init(|| {
        // Every stack passes through the C library, nobody needs its lines, and unpacking them takes long.
        let is_wanted =
            !module.elf.soname().is_some_and(|name| name.starts_with("libc.") || name.starts_with("ld-"));
        let from_separate = || separate(space, module).and_then(|it| load(&it.elf, &it.path));
        is_wanted.then(|| load(&module.elf, &module.path).or_else(from_separate))?
    });
    let mut places = dwarf.as_ref().map(|dwarf| dwarf.places(address)).unwrap_or_default();
    let mut outermost = places.pop().unwrap_or_default();
    // The symbol is the name that callers know; DWARF has the one in the source, such as `__libc_recvmsg`.
    if let Some(function) = function_at(space, module, address) {
        outermost.function = Some(demangle::qualified(without_clone_suffix(&function.name)));
    }
    places.push(outermost);
    places
}

/// Compilers give a piece or a specialised copy of a function its name and a suffix.
fn without_clone_suffix(symbol: &str) -> &str {
    let suffixes = [".cold", ".constprop.", ".isra.", ".llvm.", ".lto_priv.", ".part."];
    &symbol[..suffixes.iter().filter_map(|suffix| symbol.find(suffix)).min().unwrap_or(symbol.len())]
}

fn function_at(space: &AddressSpace, module: &Module, address: u64) -> Option<Function> {
    module.elf.function_at(address).or_else(|| separate(space, module)?.elf.function_at(address))
}

fn separate<'a>(space: &AddressSpace, module: &'a Module) -> Option<&'a debug_file::Found> {
    module.elf.naming.debug_file.get_or_init(|| debug_file::find(space, module).map(Box::new)).as_deref()
}
