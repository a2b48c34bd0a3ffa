//! Counts a process's lookups of files between two ticks, and checks whether each file exists.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use super::target_files::TimedReads;
use crate::event::Fact;

/// Lookups of more files than this between two ticks are not recorded.
const MAX_PATHS: usize = 16;

/// One thread's lookups of one path.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Lookup {
    pub pid: u32,
    pub tid: u32,
    pub path: String,
}

#[derive(Default)]
pub struct Lookups(BTreeMap<Lookup, u64>);

impl Lookups {
    pub fn count(&mut self, lookup: Lookup) {
        if self.0.len() < MAX_PATHS || self.0.contains_key(&lookup) {
            *self.0.entry(lookup).or_default() += 1;
        }
    }

    /// The lookups since the last call, each with its count.
    pub fn take(&mut self) -> impl Iterator<Item = (Lookup, u64)> + use<> {
        std::mem::take(&mut self.0).into_iter()
    }
}

impl Lookup {
    /// The fact that records `count` such lookups.
    pub fn check(&self, count: u64, reads: &mut TimedReads) -> Fact {
        let start = format!("/proc/{}/{}", self.pid, if self.path.starts_with('/') { "root" } else { "cwd" });
        let whole = format!("{start}/{}", self.path);
        let exists = reads.run(move || match Path::new(&whole).symlink_metadata() {
            Ok(_) => Some(true),
            Err(error) => (error.kind() == ErrorKind::NotFound).then_some(false),
        });
        // If the link has gone with the process, the file's absence proves nothing.
        let folder = fs::read_link(start).ok();
        let exists = exists.flatten().filter(|&exists| exists || folder.is_some());
        let path = folder.unwrap_or_default().join(&self.path).to_string_lossy().into_owned();
        Fact::PathChecked { path, count, exists }
    }
}
