//! Functions by address. The index holds no names, which are most of a symbol table's size.

use std::sync::OnceLock;

use super::Elf;
use super::symbols::{Function, MAX_NAME, Symbol, SymbolTable, without_version};

/// Functions can overlap, so this many symbols before an address are checked for containing it.
const MAX_OVERLAP: usize = 256;
/// A linker that folds identical functions can give one address thousands of names.
const MAX_ALIASES: usize = 32;

#[derive(Default)]
pub(super) struct FunctionIndex {
    /// Each table with its functions, in address order.
    tables: OnceLock<Vec<(SymbolTable, Vec<Symbol>)>>,
    main: OnceLock<Option<u64>>,
}

impl Elf {
    /// The function that holds `address`, under its most public name. In a stripped file most addresses give
    /// `None`, because the nearest export before them is a different function.
    pub fn function_at(&self, address: u64) -> Option<Function> {
        let mut found = Vec::new();
        for (table, symbols) in self.lookup.tables.get_or_init(|| self.index()) {
            let before = &symbols[..symbols.partition_point(|symbol| symbol.address <= address)];
            let spanning = (before.iter().rev().take(MAX_OVERLAP))
                .filter(|symbol| address - symbol.address < symbol.size.max(1))
                .take(MAX_ALIASES);
            found.extend(spanning.filter_map(|symbol| self.named(table, symbol)));
        }
        found.into_iter().min_by_key(|function| {
            let underscores = function.name.bytes().take_while(|&byte| byte == b'_').count();
            // The shortest name wins a tie, because a profiling alias is longer (`pncclAllReduce`).
            (address - function.address, underscores, !function.exported, function.name.len())
        })
    }

    /// The address of `main`.
    pub(crate) fn main(&self) -> Option<u64> {
        *self.lookup.main.get_or_init(|| self.functions(|name| name == "main").pop().map(|main| main.address))
    }

    fn index(&self) -> Vec<(SymbolTable, Vec<Symbol>)> {
        let sorted = |table| {
            let mut symbols = self.symbols(&table);
            symbols.sort_unstable_by_key(|symbol| (symbol.address, symbol.global, symbol.name));
            symbols.shrink_to_fit();
            (table, symbols)
        };
        self.tables().map(sorted).collect()
    }

    fn named(&self, table: &SymbolTable, symbol: &Symbol) -> Option<Function> {
        let name =
            self.string_in(table.strings.start + u64::from(symbol.name)..table.strings.end, MAX_NAME)?;
        Some(symbol.named(without_version(&name)?, table))
    }
}
