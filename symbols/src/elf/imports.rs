//! The PLT stubs through which a file calls functions of other files. A probe on a stub sees only that file's calls.

use object::elf::{Rela64, Sym64};
use object::{LittleEndian as Le, pod};

use super::{Elf, Function};

const MAX_SECTION: u64 = 16 << 20;
const STUB_SIZE: usize = 16;
/// `jmp [rip + disp32]` on x86-64.
const JUMP: [u8; 2] = [0xff, 0x25];

impl Elf {
    /// The procedure linkage table's entries for the `wanted` imports.
    pub fn import_stubs(&self, wanted: impl Fn(&str) -> bool) -> Vec<Function> {
        self.find_stubs(wanted).unwrap_or_default()
    }

    fn find_stubs(&self, wanted: impl Fn(&str) -> bool) -> Option<Vec<Function>> {
        let contents = |name| self.contents(&self.section(name)?, MAX_SECTION);
        let (relocations, symbols, strings) =
            (contents(".rela.plt")?, contents(".dynsym")?, contents(".dynstr")?);
        let symbols: &[Sym64<Le>] = pod::slice_from_all_bytes(&symbols).ok()?;
        let import = |relocation: &Rela64<Le>| {
            let name = symbols.get(relocation.r_sym(Le, false) as usize)?.st_name.get(Le);
            let name = str::from_utf8(strings.get(name as usize..)?.split(|&byte| byte == 0).next()?).ok()?;
            wanted(name).then_some((relocation.r_offset.get(Le), name))
        };
        let imports: Vec<_> =
            pod::slice_from_all_bytes(&relocations).ok()?.iter().filter_map(import).collect();

        let table = self.section(".plt.sec").or_else(|| self.section(".plt"))?;
        let stub = |(index, code): (usize, &[u8])| {
            let address = table.address.wrapping_add((index * STUB_SIZE) as u64);
            // `endbr64` and a `bnd` prefix may come first.
            let at = [0, 4, 5].into_iter().find(|&at| code[at..].starts_with(&JUMP))? + JUMP.len();
            let displacement = i32::from_le_bytes(*code[at..].first_chunk()?);
            let slot = address.wrapping_add(at as u64 + 4).wrapping_add_signed(displacement.into());
            let (_, name) = imports.iter().find(|(wanted_slot, _)| *wanted_slot == slot)?;
            Some(Function { name: name.to_string(), address, size: 0, exported: false })
        };
        Some(
            self.contents(&table, MAX_SECTION)?
                .chunks_exact(STUB_SIZE)
                .enumerate()
                .filter_map(stub)
                .collect(),
        )
    }
}
