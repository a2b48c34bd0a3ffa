//! C++ names for people to read. A name that is not mangled, or cannot be demangled, comes back unchanged.
//! A suffix that begins with `@`, such as a symbol version, is kept as it is.

mod outline;

use std::fmt;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};

/// Back-references let a short symbol expand exponentially.
const MAX_LENGTH: usize = 64 << 10;
/// Enough for PyTorch's nested lambdas, and safe on a thread's default stack.
const MAX_DEPTH: u32 = 256;
/// cpp_demangle adds 1 to a template parameter's number, and overflows on this number.
const LAST_PARAMETER: &str = "T9223372036854775807";

/// The whole name, with return type and parameters.
pub fn full(symbol: &str) -> String {
    convert(symbol, |name| demangle(name, DemangleOptions::new()))
}

/// The name with its namespaces and template arguments, but no return type or parameters.
pub fn qualified(symbol: &str) -> String {
    convert(symbol, without_signature)
}

/// A name that fits a line, such as `reduce_kernel<512, 1, float>`: no namespaces, and long template
/// arguments are cut down to those that tell kernels apart.
pub fn short(symbol: &str) -> String {
    convert(symbol, |name| Some(outline::shorten(&without_signature(name)?)))
}

fn convert(symbol: &str, readable: impl FnOnce(&str) -> Option<String>) -> String {
    let (name, suffix) = symbol.split_at(symbol.find('@').unwrap_or(symbol.len()));
    readable(name).map_or_else(|| symbol.to_owned(), |name| name + suffix)
}

fn without_signature(symbol: &str) -> Option<String> {
    // A suffix such as `.cold` or `.isra.0` marks a piece or a copy of the same function.
    let function = symbol.split('.').next()?;
    demangle(function, DemangleOptions::new().no_params().no_return_type().hide_expression_literal_types())
}

fn demangle(symbol: &str, options: DemangleOptions) -> Option<String> {
    // Without the prefix, `f` would be read as the type `float`.
    if !symbol.starts_with("_Z") || symbol.len() > MAX_LENGTH || symbol.contains(LAST_PARAMETER) {
        return None;
    }
    let parsed =
        Symbol::new_with_options(symbol, &ParseOptions::default().recursion_limit(MAX_DEPTH)).ok()?;
    let mut text = Bounded(String::new());
    parsed.structured_demangle(&mut text, &options.recursion_limit(MAX_DEPTH)).ok()?;
    Some(text.0)
}

struct Bounded(String);

impl fmt::Write for Bounded {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_LENGTH {
            return Err(fmt::Error);
        }
        self.0.push_str(text);
        Ok(())
    }
}
