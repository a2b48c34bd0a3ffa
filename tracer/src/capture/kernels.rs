//! Finds the name of the kernel behind the handle that a launch is given.

use std::sync::Arc;

use cuspy_symbols::space::AddressSpace;
use rustc_hash::FxHashMap;

use super::names::Names;
use super::target_files::{OpenFiles, TimedReads};
use crate::event::{Fact, NameId};

/// The most handles in one generation of a [`HandleTable`], and the most bytes of their names.
const MAX_HANDLES: usize = 1 << 19;
const MAX_TEXT_BYTES: usize = 64 << 20;

/// Where the name of a handle's kernel comes from.
#[derive(Clone, Debug)]
pub enum NameSource {
    /// The program has given the name, and has not yet launched the kernel.
    Text(Arc<[u8]>),
    /// The name is the constant at this address. It is read from the file when it is first needed.
    Constant(u64),
    /// The name is that of the host stub at this address, if there is one.
    Stub(u64),
    /// The name is defined in the trace.
    Known(NameId),
    /// The stack of a launch may still reveal the name, which will then have this id.
    Awaited(NameId),
}

impl NameSource {
    fn text_bytes(&self) -> usize {
        if let NameSource::Text(text) = self { text.len() } else { 0 }
    }
}

/// The handles of a program that may build kernels for ever. When the recent generation is full it becomes the older
/// one, and the handles that were neither created nor launched for a whole generation are forgotten.
#[derive(Clone, Default)]
struct HandleTable {
    recent: FxHashMap<u64, NameSource>,
    older: FxHashMap<u64, NameSource>,
    recent_text_bytes: usize,
    has_evicted: bool,
}

impl HandleTable {
    fn get(&self, handle: u64) -> Option<&NameSource> {
        self.recent.get(&handle).or_else(|| self.older.get(&handle))
    }

    fn insert(&mut self, handle: u64, source: NameSource) {
        self.remove(handle);
        if self.recent.len() >= MAX_HANDLES || self.recent_text_bytes >= MAX_TEXT_BYTES {
            self.has_evicted |= !self.older.is_empty();
            self.older = std::mem::take(&mut self.recent);
            self.recent_text_bytes = 0;
        }
        self.recent_text_bytes += source.text_bytes();
        self.recent.insert(handle, source);
    }

    fn remove(&mut self, handle: u64) {
        self.recent_text_bytes -= self.recent.remove(&handle).map_or(0, |source| source.text_bytes());
        self.older.remove(&handle);
    }
}

/// The files that a process has loaded, and the means to read them without blocking.
#[derive(Clone, Default)]
pub struct Program {
    pub space: Option<OpenFiles<AddressSpace>>,
    pub reads: TimedReads,
}

impl Program {
    /// What `read` finds at `address`. The outer none means that the files are not known yet, or did not answer.
    pub fn read_at<T: Send + 'static>(
        &mut self,
        address: u64,
        read: fn(&AddressSpace, u64) -> Option<T>,
    ) -> Option<Option<T>> {
        let space = self.space.clone()?;
        // Most handles of the driver point into the heap, which is not worth a thread.
        if space.mapping_at(address).is_none_or(|mapping| !mapping.is_file()) {
            return Some(None);
        }
        self.reads.run(move || read(&space, address))
    }
}

/// The kernels of one process.
#[derive(Clone, Default)]
pub struct Kernels {
    /// Shared with the process's forked children, until one of them changes it.
    handles: Arc<HandleTable>,
    /// How many references an OpenCL kernel has besides its first.
    retained: FxHashMap<u64, u64>,
}

impl Kernels {
    pub fn learn(&mut self, handle: u64, source: NameSource) {
        Arc::make_mut(&mut self.handles).insert(handle, source);
    }

    pub fn alias(&mut self, handle: u64, original: u64) {
        self.learn(handle, self.handles.get(original).cloned().unwrap_or(NameSource::Stub(original)));
    }

    pub fn retain(&mut self, handle: u64) {
        if self.retained.len() < 2 * MAX_HANDLES {
            *self.retained.entry(handle).or_default() += 1;
        }
    }

    /// Forgets a name with the kernel's last reference, since a later call may reuse the handle without naming it.
    pub fn release(&mut self, handle: u64) {
        match self.retained.remove(&handle) {
            None => Arc::make_mut(&mut self.handles).remove(handle),
            Some(1) => {}
            Some(count) => _ = self.retained.insert(handle, count - 1),
        }
    }

    /// Whether handles have been forgotten for lack of room.
    pub fn has_evicted(&self) -> bool {
        self.handles.has_evicted
    }

    /// The name of a launched kernel. `enclosing` is the name of the launch that this launch is part of.
    #[inline]
    pub fn name(
        &mut self,
        handle: u64,
        enclosing: Option<NameId>,
        program: &mut Program,
        names: &mut Names,
        define: &mut impl FnMut(Fact),
    ) -> Option<NameId> {
        let source = match (self.handles.recent.get(&handle), enclosing) {
            (Some(NameSource::Known(name)), _) => return Some(*name),
            (Some(NameSource::Awaited(name)), _) => return enclosing.or(Some(*name)),
            (None, Some(_)) if !self.handles.older.contains_key(&handle) => return enclosing,
            _ => self.handles.get(handle).cloned().unwrap_or(NameSource::Stub(handle)),
        };
        let (text, inferred) = match source {
            NameSource::Text(text) => (Some(text.to_vec()), false),
            NameSource::Constant(address) => match program.read_at(address, AddressSpace::file_string) {
                Some(text) => (text, false),
                // A later launch tries again.
                None => return enclosing,
            },
            NameSource::Stub(address) => {
                program.space.as_ref()?;
                (program.read_at(address, stub_name).flatten().map(String::into_bytes), true)
            }
            // The handle is in the older generation, and a launch renews it.
            NameSource::Known(_) | NameSource::Awaited(_) => {
                self.learn(handle, source);
                return self.name(handle, enclosing, program, names, define);
            }
        };
        let name = text.filter(|text| !text.is_empty()).map(|text| names.intern(&text, inferred, define));
        let id = name.unwrap_or_else(|| names.reserve());
        self.learn(handle, name.map_or(NameSource::Awaited(id), NameSource::Known));
        name.or(enclosing).or(Some(id))
    }

    /// The id that was reserved for the name of `handle`. It is given out once.
    pub fn take_awaited(&mut self, handle: u64) -> Option<NameId> {
        let &NameSource::Awaited(id) = self.handles.get(handle)? else { return None };
        self.learn(handle, NameSource::Known(id));
        Some(id)
    }
}

/// nvcc gives a kernel's host stub the kernel's own name. A stripped stub is named by its offset in its file, which
/// unlike its address is the same in every process.
pub fn stub_name(space: &AddressSpace, address: u64) -> Option<String> {
    if let Some((name, offset)) = space.symbol_at(address) {
        return (offset == 0).then_some(name);
    }
    space.mapping_at(address).filter(|mapping| mapping.executable)?;
    let module = space.module_at(address)?;
    Some(format!("kernel@{}+{:#x}", module.path.file_name()?.display(), address.wrapping_sub(module.bias)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_that_is_still_launched_keeps_its_name_however_many_others_are_loaded() {
        let (mut kernels, mut names) = (Kernels::default(), Names::default());
        let mut launch = |kernels: &mut Kernels, handle| {
            kernels.name(handle, None, &mut Program::default(), &mut names, &mut drop)
        };
        kernels.learn(1, NameSource::Text(b"busy"[..].into()));
        kernels.learn(2, NameSource::Text(b"idle"[..].into()));
        let busy = launch(&mut kernels, 1).unwrap();
        let long: Arc<[u8]> = vec![b'k'; MAX_TEXT_BYTES / 100].into();
        for handle in 3..1000 {
            kernels.learn(handle, NameSource::Text(long.clone()));
            assert_eq!(launch(&mut kernels, 1), Some(busy));
        }
        assert!(kernels.has_evicted() && kernels.handles.recent.len() + kernels.handles.older.len() < 210);
        assert_eq!(launch(&mut kernels, 2), None);
    }
}
