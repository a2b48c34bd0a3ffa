//! Everything that is known about each API's functions. A new family of calls is one more [`Table`].

mod driver;
mod nccl;
mod opencl;
mod runtime;
mod shared;

use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::names::Symbol;
use super::signature::Row;
use super::{Api, Op};

/// The words that rows are written with.
mod notation {
    pub(super) use super::shared::*;
    pub(super) use crate::catalogue::MemoryKind as Kind;
    pub(super) use crate::catalogue::Op::*;
    pub(super) use crate::catalogue::Role::*;
    pub(super) use crate::catalogue::Transfer::*;
    pub(super) use crate::catalogue::derived::Derived::*;
    pub(super) use crate::catalogue::derived::*;
    pub(super) use crate::catalogue::signature::Param::{
        ByValue, ErrorCode, Id, IdAt, In, List, Listed, Notify, OutFields, OutText, Varies,
    };
    pub(super) use crate::catalogue::signature::*;
}

/// One family of functions.
pub(super) struct Table {
    /// The calls whose arguments are decoded, with the versions of each in ascending order.
    rows: &'static [&'static [Row]],
    /// Every exported name, without suffixes, separated by white space.
    names: &'static str,
    /// The calls that can run the program's own code before they return.
    pub run_user_code: &'static [&'static str],
    /// Whether the function of this name returns an error code.
    pub has_status: fn(&str) -> bool,
    /// Result codes and their names, in ascending order.
    pub results: &'static [(i32, &'static str)],
    by_name: OnceLock<FxHashMap<&'static str, Vec<&'static Row>>>,
}

pub(super) fn of(api: Api) -> &'static Table {
    match api {
        Api::Driver => &driver::TABLE,
        Api::Runtime => &runtime::TABLE,
        Api::Nccl => &nccl::TABLE,
        Api::OpenCl => &opencl::TABLE,
    }
}

/// The calls of `api` whose arguments are decoded.
pub fn rows(api: Api) -> impl Iterator<Item = &'static Row> {
    of(api).rows()
}

/// What the function `symbol` does.
pub fn op_of(api: Api, symbol: &str) -> Op {
    of(api).row_of(&Symbol::parse(symbol)).map_or(Op::Other, |row| row.op)
}

/// The calls of `api` that can run the program's own code before they return.
pub fn runs_user_code(api: Api) -> &'static [&'static str] {
    of(api).run_user_code
}

impl Table {
    /// The row for exactly this version of a call.
    pub(super) fn row_of(&self, symbol: &Symbol) -> Option<&'static Row> {
        self.versions_of(symbol.name).iter().copied().find(|row| {
            row.symbol == symbol.versioned
                || row.same_in_v2 && symbol.versioned.strip_suffix("_v2") == Some(row.symbol)
        })
    }

    fn rows(&self) -> impl Iterator<Item = &'static Row> + use<> {
        self.rows.iter().copied().flatten()
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.names.split_ascii_whitespace()
    }

    /// The rows for every version of the call `name`.
    pub(super) fn versions_of(&self, name: &str) -> &[&'static Row] {
        let by_name = self.by_name.get_or_init(|| {
            let mut by_name = FxHashMap::<_, Vec<_>>::default();
            self.rows().for_each(|row| by_name.entry(Symbol::parse(row.symbol).name).or_default().push(row));
            by_name
        });
        by_name.get(name).map_or(&[], Vec::as_slice)
    }
}
