//! Global variables: the names of locks, and the addresses of the environment and of NCCL's lists.

use cuspy_symbols::demangle;
use cuspy_symbols::space::{AddressSpace, FileId, Module};
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, ReadCache, SymbolKind};
use rustc_hash::FxHashMap;

const MAX_CACHED: usize = 4096;

/// Caches each name, since finding one reads a whole symbol table.
#[derive(Default)]
pub struct Variables {
    names: FxHashMap<(FileId, u64), Option<String>>,
    environs: FxHashMap<FileId, Option<u64>>,
}

impl Variables {
    /// The address of `environ`, if `module` defines that.
    pub fn environ(&mut self, module: &Module) -> Option<u64> {
        if self.environs.len() >= MAX_CACHED {
            self.environs.clear();
        }
        let find = || {
            let data = ReadCache::new(module.elf.file());
            let file = ElfFile64::<LittleEndian, _>::parse(&data).ok()?;
            let mut variables =
                file.dynamic_symbols().filter(|it| it.kind() == SymbolKind::Data && !it.is_undefined());
            variables.find(|it| matches!(it.name(), Ok("environ" | "__environ"))).map(|it| it.address())
        };
        self.environs.entry(module.id).or_insert_with(find).map(|address| address.wrapping_add(module.bias))
    }

    /// The variable that holds `address`, as `name` or `name+0x28`.
    pub fn name(&mut self, space: &AddressSpace, address: u64) -> Option<String> {
        let module = space.module_at(address)?;
        let address = address.wrapping_sub(module.bias);
        if self.names.len() >= MAX_CACHED {
            self.names.clear();
        }
        let find = || {
            let data = ReadCache::new(module.elf.file());
            let file = ElfFile64::<LittleEndian, _>::parse(&data).ok()?;
            let mut variables =
                file.symbols().chain(file.dynamic_symbols()).filter(|it| it.kind() == SymbolKind::Data);
            let variable = variables
                .find(|it| address.checked_sub(it.address()).is_some_and(|into| into < it.size()))?;
            let name = demangle::qualified(variable.name().ok()?);
            Some(match address - variable.address() {
                0 => name,
                offset => format!("{name}+{offset:#x}"),
            })
        };
        self.names.entry((module.id, address)).or_insert_with(find).clone()
    }
}

/// The link-time addresses of the variables with these names, which need not be exported.
pub fn addresses<const N: usize>(module: &Module, names: [&str; N]) -> [Option<u64>; N] {
    let (data, mut found) = (ReadCache::new(module.elf.file()), [None; N]);
    let Ok(file) = ElfFile64::<LittleEndian, _>::parse(&data) else { return found };
    for variable in file.symbols().filter(|it| it.kind() == SymbolKind::Data) {
        if let Some(position) = names.iter().position(|&name| variable.name() == Ok(name)) {
            found[position] = Some(variable.address());
        }
    }
    found
}
