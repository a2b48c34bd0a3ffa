//! Files, lines and inlined functions from DWARF.

use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};

use gimli::SectionId;

use super::paged::{Budget, PagedReader};
use crate::demangle;
use crate::elf::Elf;

const MAX_INLINED: usize = 64;

/// A function and a line in it, as far as they are known.
#[derive(Default)]
pub(super) struct SourceLocation {
    pub(super) function: Option<String>,
    pub(super) file: Option<String>,
    pub(super) line: Option<u32>,
}

pub(super) struct Dwarf {
    context: Mutex<addr2line::Context<PagedReader>>,
    budget: Arc<Budget>,
}

impl Dwarf {
    pub(super) fn load(elf: &Elf, supplement: Option<&Elf>) -> Option<Self> {
        let budget = Arc::new(Budget::new());
        let mut dwarf = sections(elf, &budget)?;
        if let Some(shared) = supplement.and_then(|elf| sections(elf, &budget)) {
            dwarf.set_sup(shared);
        }
        Some(Dwarf { context: Mutex::new(addr2line::Context::from_dwarf(dwarf).ok()?), budget })
    }

    /// The source location of `address` in each inlined function, innermost first, and last in the containing function.
    pub(super) fn locations(&self, address: u64) -> Vec<SourceLocation> {
        let context = self.context.lock().unwrap_or_else(PoisonError::into_inner);
        self.budget.renew();
        let mut locations = Vec::new();
        let Ok(mut frames) = context.find_frames(address).skip_all_loads() else { return locations };
        while let Ok(Some(frame)) = frames.next() {
            let function = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            // Past the limit each frame replaces the previous frame, so that the list still ends with the outermost.
            locations.truncate(MAX_INLINED);
            locations.push(SourceLocation {
                function: function.map(|name| demangle::qualified(&name)),
                file: frame.location.as_ref().and_then(|location| location.file).map(str::to_owned),
                line: frame.location.and_then(|location| location.line),
            });
        }
        locations
    }
}

fn sections(elf: &Elf, budget: &Arc<Budget>) -> Option<gimli::Dwarf<PagedReader>> {
    elf.section(".debug_info").or_else(|| elf.section(".debug_str"))?;
    let file = elf.open_file().ok()?;
    let Ok(dwarf) = gimli::Dwarf::load(|id| {
        use SectionId::{DebugLoc, DebugLocLists, DebugMacinfo, DebugMacro, DebugNames, DebugTypes};
        // These sections are large, and names and lines do not need them.
        let unused =
            matches!(id, DebugLoc | DebugLocLists | DebugMacinfo | DebugMacro | DebugNames | DebugTypes);
        let section = elf.section(id.name()).filter(|_| !unused);
        Ok::<_, Infallible>(PagedReader::new(elf, &file, section, budget))
    });
    Some(dwarf)
}
