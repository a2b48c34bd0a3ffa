//! Brings a memory map up to date at a cost that follows what has changed.
//!
//! Reading a whole map after each of N library loads takes time in N squared. But Linux places a new mapping as high
//! as it fits, which is nearly always below the earlier ones, and `/proc/PID/maps` lists low addresses first. The
//! kernel also keeps the total size of a process's code. So the map is read only until the changes seen explain the
//! change in that total, and the part that was read becomes a layer over the previous reading.

use std::collections::BTreeMap;
use std::{io, iter, path::PathBuf, sync::Arc};

use rustc_hash::FxHashSet;

use super::Module;
use super::image::Image;
use super::open::Opened;
use crate::maps::{self, Mapping};

/// After this many layers the whole map is read again.
const MAX_DEPTH: usize = 1024;

/// The file behind an executable mapping.
#[derive(Clone, Debug)]
pub(super) struct MappedFile {
    pub(super) device: u64,
    pub(super) inode: u64,
    pub(super) path: PathBuf,
    /// An error is the reason why the file cannot be used.
    pub(super) opened: Result<Opened, String>,
}

/// What lies in some range of addresses, in address order.
#[derive(Debug, Default)]
pub(super) struct Contents {
    pub(super) mappings: Vec<Mapping>,
    pub(super) modules: Vec<Module>,
    /// By the start of the mapping.
    pub(super) files: BTreeMap<u64, MappedFile>,
    pub(super) unreadable: Vec<(PathBuf, String)>,
    pub(super) images: Vec<Arc<Image>>,
}

impl Contents {
    pub(super) fn list_unreadable(&mut self) {
        let mut seen = FxHashSet::default();
        let failed = self.files.values().filter_map(|file| Some((&file.path, file.opened.as_ref().err()?)));
        let once_each = failed.filter(|(path, _)| seen.insert(*path));
        self.unreadable = once_each.map(|(path, why)| (path.clone(), why.clone())).collect();
    }
}

/// One reading, of the addresses below `end`.
#[derive(Debug, Default)]
pub(super) struct Layer {
    pub(super) contents: Contents,
    pub(super) end: u64,
    /// The earlier reading that holds from `end` on. None if this reading is whole.
    pub(super) above: Option<Arc<Layer>>,
    depth: usize,
    /// The size of all the code in this layer and those above, by [`Mapping::code_size`].
    code_size: u64,
}

/// The start of a memory map.
pub(super) struct Prefix {
    pub(super) mappings: Vec<Mapping>,
    /// `u64::MAX` if it is the whole map.
    end: u64,
    code_size: u64,
}

impl Prefix {
    pub(super) fn whole(mappings: Vec<Mapping>) -> Self {
        Prefix { code_size: mappings.iter().map(Mapping::code_size).sum(), mappings, end: u64::MAX }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.end == u64::MAX
    }
}

impl Layer {
    /// `contents` has the files of `prefix`.
    pub(super) fn new(prefix: Prefix, contents: Contents, earlier: Option<&Arc<Layer>>) -> Self {
        let Prefix { mappings, end, code_size } = prefix;
        let above =
            iter::successors(earlier, |layer| layer.above.as_ref()).find(|layer| layer.end > end).cloned();
        let depth = above.as_ref().map_or(0, |layer| layer.depth + 1);
        Layer { contents: Contents { mappings, ..contents }, end, above, depth, code_size }
    }

    /// Each layer, with the address from which it holds.
    fn visible(&self) -> impl Iterator<Item = (u64, &Contents)> {
        iter::successors(Some((0, self)), |(_, layer)| Some((layer.end, layer.above.as_deref()?)))
            .map(|(from, layer)| (from, &layer.contents))
    }

    fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.visible()
            .flat_map(|(from, it)| &it.mappings[it.mappings.partition_point(|it| it.start < from)..])
    }

    /// The contents of the layer that holds `address`.
    pub(super) fn at(&self, address: u64) -> &Contents {
        self.visible().take_while(|&(from, _)| from <= address).last().map_or(&self.contents, |(_, it)| it)
    }

    pub(super) fn flatten(&self) -> Contents {
        let mut whole = Contents { mappings: self.mappings().cloned().collect(), ..Contents::default() };
        for (from, Contents { modules, files, images, .. }) in self.visible() {
            whole.modules.extend(modules.iter().filter(|module| module.range.start >= from).cloned());
            whole.files.extend(files.range(from..).map(|(&start, file)| (start, file.clone())));
            whole.images.extend(images.iter().filter(|image| image.code.start >= from).cloned());
        }
        whole.list_unreadable();
        whole
    }

    /// Reads as much of the map of the thread `task` as holds every change to its code since this reading.
    /// Returns none where only a whole reading will do.
    pub(super) fn read_changed_prefix(&self, task: u32) -> io::Result<Option<Prefix>> {
        let Some(code_size) = maps::code_size(task)?.filter(|_| self.depth < MAX_DEPTH) else {
            return Ok(None);
        };
        let (mut unexplained, mut earlier) =
            (code_size.wrapping_sub(self.code_size), self.mappings().peekable());
        let mut last_file = None;
        let (mappings, stopped_at) = maps::read_until(task, |next| {
            while let Some(replaced) = earlier.next_if(|mapping| mapping.start < next.start) {
                unexplained = unexplained.wrapping_add(replaced.code_size());
            }
            // A layer ends where a library begins, in both readings, so that no library is split.
            let begins_file =
                next.is_file() && next.offset == 0 && last_file != Some((next.device, next.inode));
            if unexplained == 0 && begins_file && earlier.peek() == Some(&next) {
                return true;
            }
            last_file = next.is_file().then_some((next.device, next.inode)).or(last_file);
            unexplained = unexplained.wrapping_sub(next.code_size());
            false
        })?;
        Ok(match stopped_at {
            Some(end) => Some(Prefix { mappings, end, code_size }),
            None => (!mappings.is_empty()).then(|| Prefix::whole(mappings)),
        })
    }
}
