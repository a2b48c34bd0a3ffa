//! Launches, by kernel and shape.

use std::cmp::Reverse;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use cuspy_format::catalogue::Op;
use cuspy_format::event::NameId;
use rustc_hash::FxHashMap;

use super::bounded::{Interner, RowKey, Rows};
use super::functions::{ArgPosition, SelectedCall};
use super::sites::{CallSite, SiteIndex, Sites};
use super::times::{Durations, Times};
use super::{Keys, Note};
use crate::timeline::Dictionary;

const MAX_NAMES: usize = 4096;
const MAX_SHAPES: usize = 16384;
/// A handle that is not cached costs only the time to look its name up again.
const MAX_CACHED: usize = 4 * MAX_NAMES;

/// The launches of one kernel in one shape, or the launches of one graph.
#[derive(Clone, Debug)]
pub struct KernelSums {
    /// The kernel or graph.
    pub name: RowKey<KernelName>,
    /// Whether the name came from the symbol at the kernel's address.
    pub is_inferred: bool,
    /// How it was launched.
    pub shape: RowKey<LaunchShape>,
    /// Where the kernel was first launched, in any shape.
    pub first_site: Option<RowKey<CallSite>>,
    /// The calls that launched it. How long it ran is not known.
    pub durations: Durations,
}

/// What a kernel or a graph is known by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KernelName {
    /// A kernel's symbol, as the program gave it.
    Symbol(Arc<str>),
    /// The handle of a kernel that has no name.
    UnnamedKernel(u64),
    /// The handle of a graph.
    Graph(u64),
}

/// The dimensions of a launch, as far as the call has any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaunchShape {
    /// The grid, or OpenCL's global size.
    pub grid: Option<[u64; 3]>,
    /// The block, or OpenCL's local size.
    pub block: Option<[u64; 3]>,
    /// The dynamic shared memory.
    pub shared_bytes: Option<u64>,
}

impl Hash for LaunchShape {
    /// Hashes seven words. The derived code would also hash every length and discriminant, at each launch.
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        for dimensions in [self.grid, self.block] {
            dimensions.unwrap_or_default().into_iter().for_each(|size| state.write_u64(size));
        }
        state.write_u64(self.shared_bytes.unwrap_or(0));
    }
}

/// What the calls of one trace name a kernel or a graph by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Handle {
    Named(NameId),
    Kernel(u64),
    Graph(u64),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Kernel {
    /// Its number in [`Kernels::names`].
    name: u32,
    is_inferred: bool,
}

#[derive(Default)]
pub struct Kernels {
    names: Interner<KernelName, MAX_NAMES>,
    /// The handles of the present trace.
    cache: FxHashMap<Handle, RowKey<Kernel>>,
    by_shape: Rows<(Kernel, LaunchShape), Times, MAX_SHAPES>,
    /// Takes the launches that `by_shape` has no room for, so that each kernel's count stays exact. It never fills up,
    /// since each name makes at most two keys: inferred and not.
    by_kernel: Rows<Kernel, Times, { 2 * MAX_NAMES }>,
    /// The launches of the kernels that `names` has no room for.
    others: Option<Times>,
    first_sites: FxHashMap<Kernel, SiteIndex>,
}

impl Kernels {
    pub fn begin_trace(&mut self) {
        self.cache.clear();
    }

    #[inline]
    pub fn add(&mut self, selected: &SelectedCall, dictionary: &Dictionary) {
        let SelectedCall { call, function, duration, .. } = *selected;
        let RowKey::Own(kernel) = self.kernel(selected, dictionary) else {
            return self.others.get_or_insert_default().add(duration);
        };
        if let Some(site) = selected.site {
            self.first_sites.entry(kernel).or_insert(site);
        }
        let dimensions = |[x, y, z]: [ArgPosition; 3]| {
            Some([x.of(call)?, y.of(call).unwrap_or(1), z.of(call).unwrap_or(1)])
        };
        let shape = LaunchShape {
            grid: dimensions(function.grid),
            block: dimensions(function.block),
            shared_bytes: function.shared_bytes.of(call),
        };
        self.by_shape.own_row(&(kernel, shape)).unwrap_or_else(|| self.by_kernel.row(&kernel)).add(duration);
    }

    #[inline]
    fn kernel(&mut self, selected: &SelectedCall, dictionary: &Dictionary) -> RowKey<Kernel> {
        let SelectedCall { call, function, .. } = *selected;
        let is_graph = function.op == Op::LaunchGraph;
        let address = || function.handle.of(call).unwrap_or(0);
        let handle = match call.name {
            Some(name) => Handle::Named(name),
            None if is_graph => Handle::Graph(address()),
            None => Handle::Kernel(address()),
        };
        if let Some(&kernel) = self.cache.get(&handle) {
            return kernel;
        }
        let (name, is_inferred) = match dictionary.name(call.name) {
            Some(name) => (KernelName::Symbol(name.text.as_str().into()), name.inferred),
            None if is_graph => (KernelName::Graph(address()), false),
            None => (KernelName::UnnamedKernel(address()), false),
        };
        let kernel = self.names.number(&name).map(|name| Kernel { name, is_inferred });
        if kernel != RowKey::Others || self.cache.len() < MAX_CACHED {
            self.cache.insert(handle, kernel);
        }
        kernel
    }

    pub fn finish(self, sites: &Sites, notes: &mut Vec<Note>) -> Vec<KernelSums> {
        let Kernels { names, by_shape, by_kernel, others, first_sites, .. } = self;
        if by_shape.has_overflowed() {
            notes.push(Note::ShapesMerged { limit: MAX_SHAPES });
        }
        if names.has_overflowed() {
            notes.push(Note::Merged { keys: Keys::Kernels, limit: MAX_NAMES });
        }
        let sums = |kernel: RowKey<Kernel>, shape, times: Times| KernelSums {
            name: kernel.map(|kernel| names.key(kernel.name).clone()),
            is_inferred: kernel.own().is_some_and(|kernel| kernel.is_inferred),
            shape,
            first_site: kernel.own().and_then(|kernel| first_sites.get(kernel)).map(|&site| sites.get(site)),
            durations: times.finish(),
        };
        let mut rows = Vec::new();
        for (key, times) in by_shape.finish() {
            rows.push(sums(key.map(|(kernel, _)| kernel), key.map(|(_, shape)| shape), times));
        }
        for (kernel, times) in by_kernel.finish() {
            rows.push(sums(kernel, RowKey::Others, times));
        }
        if let Some(times) = others {
            rows.push(sums(RowKey::Others, RowKey::Others, times));
        }
        rows.sort_by_key(|row| Reverse((row.durations.count, row.durations.total_ns)));
        rows
    }
}
