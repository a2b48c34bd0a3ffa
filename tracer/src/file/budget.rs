//! Limits on what a whole trace makes its reader keep. A file of kilobytes can unpack to gigabytes of events.
//!
//! Allocations, streams and queued work need no limit here, since the timeline sums those up.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::sys::resource::{Resource, getrlimit};

use super::Error;
use crate::timeline::{Process, Timeline};

/// Memory is checked after this many bytes of events. They cannot add more than some tens of MiB.
pub const STRIDE: u64 = 64 << 10;
/// Counting takes longer, and is done at one check in this many.
const CHECKS_PER_COUNT: u64 = 16;
const MAX_MEMORY: u64 = 1 << 30;

type Count = fn(&Timeline) -> usize;

const COUNTS: [(Count, usize, &str); 4] = [
    (|it| sum(it, |_| 1), 1 << 16, "65,536 processes at once"),
    (|it| sum(it, |process| process.threads.len()), 1 << 17, "131,072 threads at once"),
    (|it| it.dictionary.name_count(), 1 << 21, "2,097,152 names"),
    (|it| it.dictionary.site_count(), 1 << 18, "262,144 call sites"),
];

fn sum(timeline: &Timeline, count: fn(&Process) -> usize) -> usize {
    timeline.processes().map(count).sum()
}

#[derive(Default)]
pub struct Budget {
    checks: u64,
    memory: Option<Memory>,
}

/// Counts cannot foresee every way to grow, nor what an output keeps, so the whole process is measured too.
struct Memory {
    statm: File,
    at_first: u64,
    allowed: u64,
}

impl Budget {
    #[cold]
    pub fn check(&mut self, timeline: &Timeline) -> Result<(), Error> {
        if self.checks == 0 {
            self.memory = Memory::begin();
        }
        self.checks += 1;
        let spent = self.memory.as_ref().filter(|memory| memory.is_spent(timeline.bytes_to_come()));
        if (self.checks.is_multiple_of(CHECKS_PER_COUNT) || spent.is_some() || timeline.ending.is_some())
            && let Some((.., words)) = COUNTS.into_iter().find(|(count, limit, _)| count(timeline) > *limit)
        {
            return Err(Error::Excessive(words));
        }
        spent.map_or(Ok(()), |memory| Err(Error::TooLarge(memory.allowed)))
    }
}

impl Memory {
    fn begin() -> Option<Self> {
        let statm = File::open("/proc/self/statm").ok()?;
        let (all, data) = mapped(&statm)?;
        let room = |cap, used| getrlimit(cap).map_or(u64::MAX, |(soft, _)| soft.saturating_sub(used));
        let room = room(Resource::RLIMIT_AS, all).min(room(Resource::RLIMIT_DATA, data));
        // A table that doubles takes three times its size for a moment.
        Some(Memory { statm, at_first: data, allowed: MAX_MEMORY.min(room / 4) })
    }

    fn is_spent(&self, to_come: u64) -> bool {
        mapped(&self.statm)
            .is_some_and(|(_, data)| data.saturating_sub(self.at_first) + to_come > self.allowed)
    }
}

/// The bytes that this process has mapped: in all, and as heap and stacks.
fn mapped(statm: &File) -> Option<(u64, u64)> {
    let mut line = [0; 128];
    let len = statm.read_at(&mut line, 0).ok()?;
    let pages = str::from_utf8(&line[..len]).ok()?.split(' ').map(str::parse::<u64>);
    let mut bytes = pages.map(|pages| Some(pages.ok()? * procfs::page_size()));
    Some((bytes.next()??, bytes.nth(4)??))
}
