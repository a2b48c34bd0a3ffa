//! Code with no file to open, which stacks still pass through: the vDSO, and libraries deleted since loading.

use std::fs::File;
use std::io::Write;
use std::sync::{Arc, LazyLock, OnceLock};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::{FileId, Module};
use crate::elf::Elf;
use crate::maps::{self, Mapping};
use crate::memory::LiveMemory;

pub(super) const VDSO: &str = "[vdso]";

/// The kernel gives every 64-bit process the same vDSO, so ours serves with no right to read the target's.
static OWN_VDSO: LazyLock<Option<Arc<Elf>>> = LazyLock::new(|| {
    let mapping = maps::read_own().ok()?.into_iter().find(|mapping| mapping.is_labelled(VDSO))?;
    let mut bytes = vec![0; (mapping.end - mapping.start) as usize];
    LiveMemory::new(std::process::id()).read(mapping.start, &mut bytes).then_some(())?;
    let mut file = File::from(memfd_create("vdso", MFdFlags::MFD_CLOEXEC).ok()?);
    file.write_all(&bytes).ok()?;
    Elf::open(file).ok().map(Arc::new)
});

/// An executable mapping that is parsed from memory, when a stack first needs it.
#[derive(Debug)]
pub(super) struct Image {
    pub(super) code: Mapping,
    module: OnceLock<Option<Module>>,
}

impl Image {
    pub(super) fn new(code: Mapping) -> Self {
        Image { code, module: OnceLock::new() }
    }

    pub(super) fn module(&self, task: u32, mappings: &[Mapping]) -> Option<&Module> {
        let load = || {
            let elf =
                if self.code.is_labelled(VDSO) { OWN_VDSO.clone()? } else { self.parse(task, mappings)? };
            Module::place(&self.code, FileId::from(&elf.file().metadata().ok()?), elf)
        };
        self.module.get_or_init(load).as_ref()
    }

    fn parse(&self, task: u32, mappings: &[Mapping]) -> Option<Arc<Elf>> {
        let header = mappings.iter().rfind(|mapping| {
            (mapping.device, mapping.inode, mapping.offset) == (self.code.device, self.code.inode, 0)
                && mapping.start <= self.code.start
        })?;
        Elf::loaded(File::open(format!("/proc/{task}/mem")).ok()?, header.start).ok().map(Arc::new)
    }
}
