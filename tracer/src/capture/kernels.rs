//! Finds the name of the kernel behind the handle that a launch is given.

use std::sync::{Arc, Weak};
use std::time::Duration;

use cuspy_probes::deadline;
use cuspy_symbols::space::AddressSpace;
use rustc_hash::FxHashMap;

use crate::event::{Fact, NameId};

const READ_LIMIT: Duration = Duration::from_secs(1);
/// A program that builds kernels for ever must not make the recorder grow for ever.
const MAX_REMEMBERED: usize = 1 << 20;

/// The strings defined so far.
#[derive(Default)]
pub struct Names {
    ids: FxHashMap<(Vec<u8>, bool), NameId>,
    next: u32,
}

impl Names {
    pub fn forget(&mut self, keeps: impl Fn(NameId) -> bool) {
        self.ids.retain(|_, id| keeps(*id));
    }

    pub fn intern(&mut self, text: &[u8], inferred: bool, define: &mut impl FnMut(Fact)) -> NameId {
        if self.ids.len() >= MAX_REMEMBERED {
            self.ids.clear();
        }
        *self.ids.entry((text.to_vec(), inferred)).or_insert_with(|| {
            self.next = self.next.wrapping_add(1);
            define(Fact::Name {
                id: NameId(self.next),
                text: String::from_utf8_lossy(text).into_owned(),
                inferred,
            });
            NameId(self.next)
        })
    }

    /// An id for a name that may be found later.
    fn reserve(&mut self) -> NameId {
        self.next = self.next.wrapping_add(1);
        NameId(self.next)
    }
}

/// What is known of a handle.
#[derive(Clone, Debug)]
pub enum NameSource {
    Text(Arc<[u8]>),
    /// The name is the constant at this address. It is read from the file when it is first needed.
    Constant(u64),
    /// The name is that of the host stub at this address, if there is one.
    Stub(u64),
    Known(NameId),
    /// The stack of a launch may yet give it a name, which will then have this id.
    Awaited(NameId),
}

/// The kernels of one process.
#[derive(Clone, Default)]
pub struct Kernels {
    /// Shared with the children that it forks.
    handles: Arc<FxHashMap<u64, NameSource>>,
    /// How many references an OpenCL kernel has besides its first.
    retained: FxHashMap<u64, u64>,
    /// A read of its files that has not come back. Until it does, another would only hold up the recording.
    stuck: Weak<()>,
}

impl Kernels {
    pub fn learn(&mut self, handle: u64, source: NameSource) {
        let handles = Arc::make_mut(&mut self.handles);
        if handles.len() >= MAX_REMEMBERED {
            handles.clear();
        }
        handles.insert(handle, source);
    }

    pub fn alias(&mut self, handle: u64, original: u64) {
        self.learn(handle, self.handles.get(&original).cloned().unwrap_or(NameSource::Stub(original)));
    }

    pub fn retain(&mut self, handle: u64) {
        if self.retained.len() < MAX_REMEMBERED {
            *self.retained.entry(handle).or_default() += 1;
        }
    }

    /// Forgets a name with its last reference: the handle may come back from a call that gives it no new one.
    pub fn release(&mut self, handle: u64) {
        match self.retained.remove(&handle) {
            None => drop(Arc::make_mut(&mut self.handles).remove(&handle)),
            Some(count) => self.retained.extend((count > 1).then(|| (handle, count - 1))),
        }
    }

    /// `enclosing` is the name of the launch that this one is part of.
    #[inline]
    pub fn name(
        &mut self,
        handle: u64,
        enclosing: Option<NameId>,
        space: Option<&Arc<AddressSpace>>,
        names: &mut Names,
        define: &mut impl FnMut(Fact),
    ) -> Option<NameId> {
        let source = match (self.handles.get(&handle), enclosing) {
            (Some(NameSource::Known(name)), _) => return Some(*name),
            (Some(NameSource::Awaited(name)), _) => return enclosing.or(Some(*name)),
            (None, Some(_)) => return enclosing,
            (source, _) => source.cloned().unwrap_or(NameSource::Stub(handle)),
        };
        let (text, inferred) = match source {
            NameSource::Text(text) => (Some(text.to_vec()), false),
            NameSource::Constant(address) => match self.read(space?, move |space| space.file_string(address))
            {
                Some(text) => (text, false),
                // A later launch tries again.
                None => return enclosing,
            },
            NameSource::Stub(address) => {
                let text = self.read(space?, move |space| stub_name(space, address));
                (text.flatten().map(String::into_bytes), true)
            }
            NameSource::Known(_) | NameSource::Awaited(_) => (None, false),
        };
        let name = text.filter(|text| !text.is_empty()).map(|text| names.intern(&text, inferred, define));
        let id = name.unwrap_or_else(|| names.reserve());
        self.learn(handle, name.map_or(NameSource::Awaited(id), NameSource::Known));
        name.or(enclosing).or(Some(id))
    }

    /// The id that waits for the name of `handle`. It is given out once.
    pub fn take_awaited(&mut self, handle: u64) -> Option<NameId> {
        let &NameSource::Awaited(id) = self.handles.get(&handle)? else { return None };
        self.learn(handle, NameSource::Known(id));
        Some(id)
    }

    /// Gives none if the files do not answer in time.
    fn read<T: Send + 'static>(
        &mut self,
        space: &Arc<AddressSpace>,
        read: impl FnOnce(&AddressSpace) -> T + Send + 'static,
    ) -> Option<T> {
        let space = (self.stuck.strong_count() == 0).then(|| space.clone())?;
        let alive = Arc::new(());
        self.stuck = Arc::downgrade(&alive);
        deadline::run(READ_LIMIT, move || {
            let _alive = alive;
            read(&space)
        })
    }
}

/// nvcc gives a kernel's host stub the kernel's own name. A stub that has been stripped of it goes by its place in
/// its file, which unlike its address is the same in every process.
pub fn stub_name(space: &AddressSpace, address: u64) -> Option<String> {
    if let Some((name, offset)) = space.symbol_at(address) {
        return (offset == 0).then_some(name);
    }
    space.mapping_at(address).filter(|mapping| mapping.executable)?;
    let module = space.module_at(address)?;
    Some(format!("kernel@{}+{:#x}", module.path.file_name()?.display(), address.wrapping_sub(module.bias)))
}
