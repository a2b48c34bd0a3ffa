//! Shares each open ELF file, and all that has been parsed from it, between processes.

use std::fs::Metadata;
use std::hash::Hash;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustc_hash::FxHashMap;

use super::stalls::FileSystems;
use super::{Module, Root};
use crate::elf::Elf;
use crate::maps;

/// Identifies a file's contents: rewriting the file gives it another id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FileId {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
}

impl From<&Metadata> for FileId {
    fn from(metadata: &Metadata) -> Self {
        FileId {
            device: metadata.dev(),
            inode: metadata.ino(),
            size: metadata.size(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
        }
    }
}

/// The ELF files that are in use. A file closes when the last module that uses it is dropped. Clones share the
/// same cache.
#[derive(Clone, Debug, Default)]
pub struct Modules {
    files: Arc<WeakMap<FileId, Elf>>,
    roots: Arc<WeakMap<Vec<u8>, Root>>,
    pub(super) file_systems: Arc<FileSystems>,
}

impl Modules {
    pub(super) fn get(&self, id: FileId) -> Option<Arc<Elf>> {
        self.files.get(&id)
    }

    /// Returns the shared copy, which is not `elf` if another thread opened the file first.
    pub(super) fn insert(&self, id: FileId, elf: Elf) -> Arc<Elf> {
        self.files.insert(id, elf)
    }

    /// The root directory of the thread `task`. Processes that have the same root share one descriptor.
    pub(super) fn root_of(&self, task: u32) -> io::Result<Option<Arc<Root>>> {
        match Root::of(task).and_then(|root| Ok((root.identity()?, root))) {
            Ok((identity, root)) => Ok(Some(self.roots.insert(identity, root))),
            Err(error) if maps::is_shortage(&error) => Err(error),
            Err(_) => Ok(None),
        }
    }

    /// Runs `read` with the module's file open. Fails with `TimedOut`, at once, while an earlier read of the same
    /// file system is stuck.
    #[doc(hidden)]
    pub fn read<T>(&self, module: &Module, read: impl FnOnce(&Elf) -> T) -> io::Result<T> {
        let _access = self.file_systems.begin(module.id.device)?;
        let _open = module.elf.open_file()?;
        Ok(read(&module.elf))
    }

    /// How many reads are stuck on file systems that do not answer.
    #[doc(hidden)]
    pub fn stalled_reads(&self) -> usize {
        self.file_systems.stalled_accesses()
    }
}

/// Shares values for as long as they are in use.
#[derive(Debug)]
struct WeakMap<K, V>(Mutex<FxHashMap<K, Weak<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        WeakMap(Mutex::default())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    fn get(&self, key: &K) -> Option<Arc<V>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(key)?.upgrade()
    }

    /// Returns the value that is already shared under `key`, if there is one.
    fn insert(&self, key: K, value: V) -> Arc<V> {
        let mut map = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // Dead entries are dropped only when the table is full, which keeps the average cost constant.
        if map.len() == map.capacity() {
            map.retain(|_, value| value.strong_count() > 0);
            let live = map.len();
            map.reserve(live);
        }
        map.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let value = Arc::new(value);
            map.insert(key, Arc::downgrade(&value));
            value
        })
    }
}
