//! The catalogue of calls as the back ends need it: laid out for this host's calling convention, and found in ELF files.
//!
//! The rows themselves are in `cuspy-format`, since traces and the analysis need them too.

#[cfg(test)]
mod opencl_tests;
mod recognise;
#[cfg(test)]
mod tests;
mod x86_64;

pub use cuspy_format::catalogue::*;
pub use recognise::{is_candidate, recognise};

/// Describes `symbol`. A symbol that has no row, such as a version newer than the tables, is traced without
/// arguments: its layout is never guessed from another version's.
#[unsafe(export_name = "cuspy_lookup_call")]
pub fn lookup(api: Api, symbol: &str) -> Call {
    Call::new(api, symbol, x86_64::SystemV::default())
}
