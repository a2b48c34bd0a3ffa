//! Sections. The loader does not use section headers, so a working file may have none.

use std::ops::Range;

use object::elf::{self, CompressionHeader64, SectionHeader64};
use object::{CompressedData, CompressionFormat, LittleEndian as Le, pod};

use super::Elf;

const MAX_SECTIONS: u64 = 1 << 18;
const MAX_NAMES: u64 = 16 << 20;

type Header = SectionHeader64<Le>;

#[derive(Default)]
pub(super) struct Sections {
    pub(super) headers: Vec<Header>,
    names: Vec<u8>,
}

/// A section whose contents are in the file.
pub(crate) struct Section {
    pub(crate) address: u64,
    pub(crate) offsets: Range<u64>,
    pub(crate) compressed: bool,
}

impl Elf {
    pub(crate) fn section(&self, name: &str) -> Option<Section> {
        let Sections { headers, names } = self.sections();
        let header = headers.iter().find(|header| {
            let stored = names.get(header.sh_name.get(Le) as usize..).unwrap_or_default();
            stored.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.first() == Some(&0))
        })?;
        let compressed = header.sh_flags.get(Le).0 & elf::SHF_COMPRESSED.0 != 0;
        Some(Section { address: header.sh_addr.get(Le), offsets: self.offsets_of(header)?, compressed })
    }

    /// The contents of `section`, decompressed, if they are no larger than `limit`.
    pub(crate) fn contents(&self, section: &Section, limit: u64) -> Option<Vec<u8>> {
        let size = Some(section.offsets.end - section.offsets.start).filter(|&size| size <= limit)?;
        let stored = self.bytes(section.offsets.start, size)?;
        if !section.compressed {
            return Some(stored);
        }
        let (header, data) = pod::from_bytes::<CompressionHeader64<Le>>(&stored).ok()?;
        let format = match header.ch_type.get(Le) {
            elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
            elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
            _ => return None,
        };
        let uncompressed_size = Some(header.ch_size.get(Le)).filter(|&size| size <= limit)?;
        Some(CompressedData { format, data, uncompressed_size }.decompress().ok()?.into_owned())
    }

    pub(super) fn sections(&self) -> &Sections {
        self.sections.get_or_init(|| self.read_sections().unwrap_or_default())
    }

    /// The file offsets of a section's contents, if they are all in the file.
    pub(super) fn offsets_of(&self, header: &Header) -> Option<Range<u64>> {
        let start = header.sh_offset.get(Le);
        let end = start.checked_add(header.sh_size.get(Le))?;
        (end <= self.size && header.sh_type.get(Le) != elf::SHT_NOBITS).then_some(start..end)
    }

    fn read_sections(&self) -> Option<Sections> {
        let offset = self.header.e_shoff.get(Le);
        if offset == 0 || usize::from(self.header.e_shentsize.get(Le)) != size_of::<Header>() {
            return None;
        }
        // Numbers too large for the file header are kept in the first section header.
        let count = match self.header.e_shnum.get(Le) {
            0 => self.records::<Header>(offset, 1)?.first()?.sh_size.get(Le),
            count => count.into(),
        };
        let headers = self.records::<Header>(offset, count.min(MAX_SECTIONS))?;
        let names_index = match self.header.e_shstrndx.get(Le) {
            elf::SHN_XINDEX => headers.first()?.sh_link.get(Le) as usize,
            index => index.0.into(),
        };
        let names = headers.get(names_index).and_then(|header| self.offsets_of(header));
        let names = names.and_then(|names| self.bytes(names.start, (names.end - names.start).min(MAX_NAMES)));
        Some(Sections { headers, names: names.unwrap_or_default() })
    }
}
