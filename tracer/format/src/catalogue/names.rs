//! The names of the APIs' functions, and the suffixes that tell their variants apart.

use std::sync::LazyLock;

use rustc_hash::FxHashSet;

use super::{Api, tables};

/// A symbol, taken apart.
pub(super) struct Symbol<'a> {
    /// Without any suffix.
    pub name: &'a str,
    /// With its `_vN`, which decides the signature.
    pub versioned: &'a str,
    pub per_thread_stream: bool,
}

impl<'a> Symbol<'a> {
    pub(super) fn parse(symbol: &'a str) -> Self {
        let shared = symbol.strip_suffix("_ptsz").or_else(|| symbol.strip_suffix("_ptds"));
        let versioned = shared.unwrap_or(symbol);
        let name = match versioned.rsplit_once("_v") {
            Some((name, digits)) if is_number(digits) => name,
            _ => versioned,
        };
        Self { name, versioned, per_thread_stream: shared.is_some() }
    }
}

/// Whether `text` is a run of decimal digits.
#[doc(hidden)]
pub fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `symbol` without `_vN`, `_ptsz` and `_ptds`.
pub fn base_name(symbol: &str) -> &str {
    Symbol::parse(symbol).name
}

/// The name of every function that a known library exports, without suffixes.
pub fn known_names() -> impl Iterator<Item = &'static str> {
    Api::ALL.into_iter().flat_map(|api| tables::of(api).names())
}

/// Whether `symbol` is a variant of one of the [`known_names`].
pub fn is_known(symbol: &str) -> bool {
    static KNOWN: LazyLock<FxHashSet<&str>> = LazyLock::new(|| known_names().collect());
    KNOWN.contains(Symbol::parse(symbol).name)
}
