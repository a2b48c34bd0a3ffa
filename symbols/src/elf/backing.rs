//! The file behind an [`super::Elf`]. A process can load more libraries than cuspy may have descriptors, so the
//! descriptor can be given up, and the file opened again whenever it is read.

use std::fs::File;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::{io, os::unix::fs::FileExt};

/// Opens the same file again, or fails.
pub(crate) type Reopen = Box<dyn Fn() -> io::Result<File> + Send + Sync + UnwindSafe + RefUnwindSafe>;

/// Stands in for a file that cannot be opened again, where a caller cannot be given an error.
static EMPTY: OnceLock<File> = OnceLock::new();

pub(super) struct Backing {
    kept: OnceLock<Arc<File>>,
    /// The way to open the file, and its descriptor for as long as any reader holds that.
    on_demand: Option<(Reopen, Mutex<Weak<File>>)>,
    failure: OnceLock<String>,
}

impl Backing {
    pub(super) fn new(file: File) -> Self {
        Backing { kept: Arc::new(file).into(), on_demand: None, failure: OnceLock::new() }
    }

    pub(super) fn close(&mut self, reopen: Reopen) -> io::Result<()> {
        if EMPTY.get().is_none() {
            let _ = EMPTY.set(File::open("/dev/null")?);
        }
        (self.kept, self.on_demand) = (OnceLock::new(), Some((reopen, Mutex::default())));
        Ok(())
    }

    pub(super) fn open(&self) -> io::Result<Arc<File>> {
        let (reopen, shared) = match (self.kept.get(), &self.on_demand) {
            (Some(file), _) => return Ok(file.clone()),
            (None, on_demand) => on_demand.as_ref().expect("a file is closed only if it can be opened again"),
        };
        // The lock is not held while opening, which may block.
        let shared = || shared.lock().unwrap_or_else(PoisonError::into_inner);
        let in_use = shared().upgrade();
        let file = in_use.map_or_else(|| reopen().map(Arc::new), Ok)?;
        *shared() = Arc::downgrade(&file);
        Ok(file)
    }

    /// Opens the file for good.
    pub(super) fn keep(&self) -> &File {
        match self.open() {
            Ok(file) => self.kept.get_or_init(|| file),
            Err(_) => EMPTY.get().expect("`close` has opened it"),
        }
    }

    pub(super) fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Option<()> {
        let result = match self.kept.get() {
            Some(file) => file.read_exact_at(buffer, offset),
            None => self.open().and_then(|file| file.read_exact_at(buffer, offset)),
        };
        // A file that is shorter than its headers claim is damaged, which is no failure to read it.
        if let Some(error) =
            result.as_ref().err().filter(|error| error.kind() != io::ErrorKind::UnexpectedEof)
        {
            self.failure.get_or_init(|| error.to_string());
        }
        result.ok()
    }

    pub(super) fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }
}
