//! Launches, by kernel and shape.

use std::cmp::Reverse;

use cuspy_format::catalogue::Op;
use cuspy_symbols::demangle;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::OTHERS;
use super::bounded::{Rows, Strings};
use super::functions::{Position, Taken};
use super::sites::{Site, Sites};
use super::times::{Durations, Times};
use crate::event::NameId;
use crate::output::call::unnamed_kernel;
use crate::timeline::Dictionary;

const MAX_NAMES: usize = 4096;
const MAX_SHAPES: usize = 16384;
/// Forgetting which name a handle has costs only the time to look it up again.
const MAX_CACHED: usize = 4 * MAX_NAMES;

/// The launches of one kernel in one shape, or those of one graph.
#[derive(Clone, Debug, Serialize)]
pub struct KernelRow {
    /// Demangled in full. `kernel@0x…` or `graph@0x…` for a handle that has no name.
    pub name: String,
    /// Without namespaces, parameters and the template arguments that say least.
    pub short_name: String,
    /// As the program gave it.
    pub symbol: String,
    /// Whether the name came from the symbol at the kernel's address.
    pub inferred: bool,
    /// Its grid, if it has one.
    pub grid: Option<[u64; 3]>,
    /// Its block.
    pub block: Option<[u64; 3]>,
    /// Its dynamic shared memory.
    pub shared_bytes: Option<u64>,
    /// Whether this row is for all the shapes that the table had no room for.
    pub merged: bool,
    /// Where the kernel was first launched, in any shape.
    pub first_site: Option<String>,
    /// The calls that launched it. How long it ran is not known.
    #[serde(flatten)]
    pub durations: Durations,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Handle {
    Named(NameId),
    Kernel(u64),
    Graph(u64),
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Shape {
    grid: Option<[u64; 3]>,
    block: Option<[u64; 3]>,
    shared_bytes: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Kernel {
    name: u32,
    inferred: bool,
}

#[derive(Default)]
pub struct Kernels {
    names: Strings<MAX_NAMES>,
    cache: FxHashMap<Handle, Option<Kernel>>,
    by_shape: Rows<(Kernel, Shape), Times, MAX_SHAPES>,
    /// For the shapes that found no room, so that each kernel's count stays exact. A name can be inferred or not.
    by_name: Rows<Kernel, Times, { 2 * MAX_NAMES }>,
    others: Option<Times>,
    first_sites: FxHashMap<Kernel, Site>,
}

impl Kernels {
    pub fn begin_trace(&mut self) {
        self.cache.clear();
    }

    #[inline]
    pub fn add(&mut self, taken: &Taken, dictionary: &Dictionary) {
        let Taken { call, function, duration, .. } = *taken;
        let Some(kernel) = self.kernel(taken, dictionary) else {
            return self.others.get_or_insert_default().add(duration);
        };
        if let Some(site) = taken.site {
            self.first_sites.entry(kernel).or_insert(site);
        }
        let dimensions =
            |[x, y, z]: [Position; 3]| Some([x.of(call)?, y.of(call).unwrap_or(1), z.of(call).unwrap_or(1)]);
        let shape = Shape {
            grid: dimensions(function.grid),
            block: dimensions(function.block),
            shared_bytes: function.shared_bytes.of(call),
        };
        self.by_shape.own_row((kernel, shape)).unwrap_or_else(|| self.by_name.row(kernel)).add(duration);
    }

    #[inline]
    fn kernel(&mut self, &Taken { call, function, .. }: &Taken, dictionary: &Dictionary) -> Option<Kernel> {
        let address = function.handle.of(call).unwrap_or(0);
        let unnamed = if function.op == Op::LaunchGraph { Handle::Graph } else { Handle::Kernel };
        let handle = call.name.map_or_else(|| unnamed(address), Handle::Named);
        if let Some(&kernel) = self.cache.get(&handle) {
            return kernel;
        }
        let (name, inferred) = match dictionary.name(call.name) {
            Some(name) => (self.names.number(&name.text), name.inferred),
            None if self.names.is_full() => return None,
            None if function.op == Op::LaunchGraph => {
                (self.names.number(&format!("graph@{address:#x}")), false)
            }
            None => (self.names.number(&unnamed_kernel(address)), false),
        };
        let kernel = name.map(|name| Kernel { name, inferred });
        if kernel.is_some() || self.cache.len() < MAX_CACHED {
            self.cache.insert(handle, kernel);
        }
        kernel
    }

    pub fn finish(self, sites: &Sites, notes: &mut Vec<String>) -> Vec<KernelRow> {
        let Kernels { names, by_shape, by_name, others, first_sites, .. } = self;
        let mut demangled = FxHashMap::default();
        let mut row = |kernel: Option<Kernel>, shape: Option<Shape>, times: Times| {
            let symbol = kernel.map_or(OTHERS, |kernel| names.text(kernel.name));
            let both =
                demangled.entry(symbol).or_insert_with(|| (demangle::full(symbol), demangle::short(symbol)));
            let ((name, short_name), Shape { grid, block, shared_bytes }) =
                (both.clone(), shape.unwrap_or_default());
            KernelRow {
                name,
                short_name,
                symbol: symbol.into(),
                inferred: kernel.is_some_and(|kernel| kernel.inferred),
                grid,
                block,
                shared_bytes,
                merged: shape.is_none(),
                first_site: kernel.and_then(|kernel| first_sites.get(&kernel)).map(|&site| sites.text(site)),
                durations: times.finish(),
            }
        };
        let mut rows = Vec::new();
        for (key, times) in by_shape.finish("shapes", notes) {
            let (kernel, shape) = key.unzip();
            rows.push(row(kernel, shape, times));
        }
        let with_shape = rows.len();
        rows.extend(by_name.finish("kernels", notes).map(|(kernel, times)| row(kernel, None, times)));
        if rows.len() > with_shape {
            notes.push(format!(
                "the shapes after the first {MAX_SHAPES} are merged into one row for each kernel"
            ));
        }
        notes.extend(others.map(|_| super::bounded::merged(MAX_NAMES, "kernels")));
        rows.extend(others.map(|times| row(None, None, times)));
        rows.sort_by_key(|row| Reverse((row.durations.count, row.durations.total_ns)));
        rows
    }
}
