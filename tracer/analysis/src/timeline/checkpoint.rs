//! The timeline as events, for a trace that leaves out the calls which led to it.
//!
//! A checkpoint is the timeline itself, serialised by derivation. So state that is added anywhere in it is
//! either in the checkpoint too, or does not compile. MessagePack takes any type as a map's key, which JSON would
//! refuse only once such a map has an entry. Traces store this: a new field needs `#[serde(default)]`, on it or on its
//! structure, and none may be renamed.

use std::io;
use std::mem::take;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize, de::IgnoredAny};

use super::{BlindSpot, Timeline};
use cuspy_format::event::{Event, Fact, Nanos};

const PART_LEN: usize = 16 << 10;
const MAX_LEN: usize = 64 << 20;
/// One byte can stand for a structure of hundreds. Some 250,000 live allocations come to this many.
const MAX_CONTAINERS: usize = 1 << 21;
const MAX_DEPTH: usize = 64;
/// About the most that a list or a map takes once it is parsed, unless it is a process. Those are counted first.
const CONTAINER_BYTES: u64 = 128;
const MAX_PROCESSES: usize = 1 << 16;

/// The parts of a checkpoint that have come so far.
#[derive(Default)]
pub(super) struct Arriving {
    bytes: Vec<u8>,
    parts: u32,
    containers: usize,
}

/// A checkpoint's processes, in next to no memory.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Census {
    processes: FxHashMap<u32, IgnoredAny>,
    displaced: Vec<IgnoredAny>,
}

impl Timeline {
    /// Gives the events that bring a new timeline to this one's state.
    pub fn checkpoint(&self, mut each: impl FnMut(Event) -> io::Result<()>) -> io::Result<()> {
        let mut emit = |pid, tid, fact| each(Event::fact(self.now, pid, tid, fact));
        self.dictionary.definitions().try_for_each(|fact| emit(0, 0, fact))?;
        // The checkpoint has these too, but listings and exports learn names from the events.
        let mut living: Vec<_> = self.processes().filter(|process| process.exit.is_none()).collect();
        living.sort_by_key(|process| (process.since, process.pid));
        for process in living {
            emit(process.pid, 0, Fact::Started(process.origin))?;
            emit(process.pid, 0, Fact::Identity(process.identity.clone()))?;
            for (&tid, thread) in process.threads.iter().filter(|(_, thread)| !thread.name.is_empty()) {
                emit(process.pid, tid, Fact::ThreadName(thread.name.clone()))?;
            }
        }
        let mut serializer = rmp_serde::Serializer::new(Vec::new()).with_struct_map().with_human_readable();
        self.serialize(&mut serializer).map_err(io::Error::other)?;
        let bytes = serializer.into_inner();
        let parts = bytes.len().div_ceil(PART_LEN) as u32;
        (1..).zip(bytes.chunks(PART_LEN)).try_for_each(|(part, bytes)| {
            emit(0, 0, Fact::Checkpoint { part, parts, data: hex::encode(bytes) })
        })
    }

    /// The memory that the parts of a checkpoint so far may take all at once, when the last one comes.
    pub fn bytes_to_come(&self) -> u64 {
        self.arriving.containers.min(MAX_CONTAINERS) as u64 * CONTAINER_BYTES
    }

    /// Takes in one part. With the last, the state becomes the checkpoint's; if that is unreadable, it is damage.
    pub(super) fn restore(&mut self, time: Nanos, part: u32, parts: u32, data: &str) {
        if part == 1 {
            self.arriving = Arriving::default();
        }
        let arriving = &mut self.arriving;
        if let Some(bytes) =
            hex::decode(data).ok().filter(|bytes| arriving.bytes.len() + bytes.len() <= MAX_LEN)
        {
            // Every list and map begins with such a byte, and some numbers hold one too.
            arriving.containers +=
                bytes.iter().filter(|byte| matches!(byte, 0x80..=0x9f | 0xdc..=0xdf)).count();
            arriving.bytes.extend(bytes);
            arriving.parts = arriving.parts.saturating_add(1);
        }
        if part != parts {
            return;
        }
        let arrived = take(arriving);
        let Some(restored) = (arrived.parts == parts).then(|| arrived.parse()).flatten() else {
            return self.apply(&Event::fact(time, 0, 0, Fact::Damaged { bytes: arrived.bytes.len() as u64 }));
        };
        let Timeline { header, now, dictionary, blind_spots, .. } = std::mem::replace(self, restored);
        (self.header, self.now, self.dictionary) = (header, now, dictionary);
        // Names and call sites may have gone with a chunk before this one.
        for spot in blind_spots.iter().filter(|spot| spot.damaged > 0) {
            BlindSpot::note_damage(&mut self.blind_spots, time, spot.damaged);
        }
    }
}

impl Arriving {
    fn parse(&self) -> Option<Timeline> {
        // A list would give its fields by position, and so get past the census.
        let is_map = matches!(self.bytes.first(), Some(0x80..=0x8f | 0xde | 0xdf));
        let census: Census = (is_map && self.containers <= MAX_CONTAINERS).then(|| self.read())??;
        let is_within = census.processes.len() + census.displaced.len() <= MAX_PROCESSES;
        let timeline: Timeline = is_within.then(|| self.read())??;
        timeline.processes.iter().all(|(&pid, process)| process.pid == pid).then_some(timeline)
    }

    fn read<'a, T: Deserialize<'a>>(&'a self) -> Option<T> {
        let mut deserializer = rmp_serde::Deserializer::from_read_ref(&self.bytes).with_human_readable();
        deserializer.set_max_depth(MAX_DEPTH);
        T::deserialize(&mut deserializer).ok()
    }
}
