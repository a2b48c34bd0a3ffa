//! What a file asks of the loader: the libraries that it needs, and where to look for them.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use object::LittleEndian as Le;
use object::elf::{self, Dyn64, DynamicTag};

use super::Elf;

const MAX_ENTRIES: u64 = 1024;
const MAX_NAME: u64 = 4096;
const MAX_PATH_LIST: u64 = 256 << 10;

/// The entries of the dynamic segment that control the search for libraries. `$ORIGIN` is not expanded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Links {
    /// `DT_NEEDED`.
    pub needed: Vec<OsString>,
    /// `DT_RPATH`, which the loader ignores if there is a `runpath`.
    pub rpath: Option<OsString>,
    /// `DT_RUNPATH`.
    pub runpath: Option<OsString>,
}

impl Elf {
    /// Reads the file's [`Links`]. Damaged entries are left out.
    pub fn links(&self) -> Links {
        self.read_links().unwrap_or_default()
    }

    fn read_links(&self) -> Option<Links> {
        let segment = self.segments.iter().find(|segment| segment.kind == elf::PT_DYNAMIC)?;
        let count = (segment.file_size / size_of::<Dyn64<Le>>() as u64).min(MAX_ENTRIES);
        let entries = self.records::<Dyn64<Le>>(segment.offset, count)?;
        let values = |tag: DynamicTag| {
            let entries = entries.iter().take_while(|entry| entry.d_tag.get(Le) != elf::DT_NULL);
            entries.filter(move |entry| entry.d_tag.get(Le) == tag).map(|entry| entry.d_val.get(Le))
        };
        let table = values(elf::DT_STRTAB).next()?;
        let string = |offset, limit| self.string(table.checked_add(offset)?, limit).map(OsString::from_vec);
        Some(Links {
            needed: values(elf::DT_NEEDED).filter_map(|name| string(name, MAX_NAME)).collect(),
            rpath: values(elf::DT_RPATH).next().and_then(|list| string(list, MAX_PATH_LIST)),
            runpath: values(elf::DT_RUNPATH).next().and_then(|list| string(list, MAX_PATH_LIST)),
        })
    }
}
