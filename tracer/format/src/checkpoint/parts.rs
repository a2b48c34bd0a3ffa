//! A checkpoint as a series of facts, and the limits that its writer and its reader both keep to.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::mem::take;

use serde::de::{DeserializeSeed, IgnoredAny};
use serde::{Deserialize, Serialize};

use super::field_names::FieldNames;
use super::{Checkpoint, VERSION};
use crate::event::Fact;

const PART_LEN: usize = 16 << 10;
const MAX_LEN: usize = 64 << 20;
/// One byte of MessagePack is an empty map, which can become a structure of hundreds of bytes.
const MAX_CONTAINERS: usize = 1 << 21;
const MAX_DEPTH: usize = 64;
/// About the most that a list or a map takes once it is parsed, unless it is a process. Those are counted first.
const CONTAINER_BYTES: u64 = 256;
const MAX_PROCESSES: usize = 1 << 16;

/// An upper bound: every list and map begins with such a byte, and some numbers hold one too.
fn count_containers(bytes: &[u8]) -> usize {
    bytes.iter().filter(|byte| matches!(byte, 0x80..=0x9f | 0xdc..=0xdf)).count()
}

impl Checkpoint {
    fn to_bytes(&self) -> Option<Vec<u8>> {
        let mut serializer = rmp_serde::Serializer::new(Vec::new()).with_struct_map().with_human_readable();
        self.serialize(&mut serializer).ok()?;
        Some(serializer.into_inner())
    }

    /// The facts that carry it, or none if it is too large for a reader to take.
    pub fn to_facts(&self) -> Option<impl Iterator<Item = Fact> + use<>> {
        let bytes = self.to_bytes()?;
        let fits = bytes.len() <= MAX_LEN
            && count_containers(&bytes) <= MAX_CONTAINERS
            && self.processes.len() + self.displaced.len() <= MAX_PROCESSES;
        let parts = bytes.len().div_ceil(PART_LEN);
        let part = move |index: usize| {
            let data = hex::encode(&bytes[index * PART_LEN..bytes.len().min((index + 1) * PART_LEN)]);
            Fact::Checkpoint { part: index as u32 + 1, parts: parts as u32, data }
        };
        fits.then(|| (0..parts).map(part))
    }
}

/// Joins the parts of a checkpoint.
#[derive(Default)]
pub struct Assembler {
    bytes: Vec<u8>,
    parts: u32,
    containers: usize,
}

/// A checkpoint that lacks a part, passes a limit, makes no sense or has a later version.
#[derive(Debug)]
#[non_exhaustive]
pub struct Unreadable {
    /// How much of it there was.
    pub bytes: u64,
}

/// The version and the number of processes, read in next to no memory.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    version: u32,
    processes: BTreeMap<u32, IgnoredAny>,
    displaced: Vec<IgnoredAny>,
}

impl Assembler {
    /// Takes the contents of a [`Fact::Checkpoint`]. With the last part, it gives the checkpoint.
    pub fn add(&mut self, part: u32, parts: u32, data: &str) -> Option<Result<Checkpoint, Unreadable>> {
        if part == 1 {
            *self = Assembler::default();
        }
        if let Some(bytes) = hex::decode(data).ok().filter(|bytes| self.bytes.len() + bytes.len() <= MAX_LEN)
        {
            self.containers += count_containers(&bytes);
            self.bytes.extend(bytes);
            self.parts = self.parts.saturating_add(1);
        }
        (part == parts).then(|| {
            let whole = take(self);
            let checkpoint = if whole.parts == parts { whole.parse() } else { None };
            checkpoint.ok_or(Unreadable { bytes: whole.bytes.len() as u64 })
        })
    }

    /// The memory that the parts so far may take all at once, when the last one comes.
    pub fn bytes_to_come(&self) -> u64 {
        self.containers.min(MAX_CONTAINERS) as u64 * CONTAINER_BYTES
    }

    fn parse(&self) -> Option<Checkpoint> {
        // A list would give its fields by position, and so get past the outline.
        let is_map = matches!(self.bytes.first(), Some(0x80..=0x8f | 0xde | 0xdf));
        if !is_map || self.containers > MAX_CONTAINERS {
            return None;
        }
        let outline: Outline = read(&self.bytes, PhantomData)?;
        if outline.version > VERSION || outline.processes.len() + outline.displaced.len() > MAX_PROCESSES {
            return None;
        }
        let mut checkpoint: Checkpoint = read(&self.bytes, PhantomData)?;
        checkpoint.has_additions = checkpoint.has_unknown_values() || self.has_fields_not_in(&checkpoint);
        checkpoint.processes.iter().all(|(&pid, process)| process.pid == pid).then_some(checkpoint)
    }

    /// Whether the file has a field name that `checkpoint` does not write back.
    fn has_fields_not_in(&self, checkpoint: &Checkpoint) -> bool {
        let Some(written_back) = checkpoint.to_bytes().filter(|bytes| *bytes != self.bytes) else {
            return false;
        };
        let [stored, known] = [&self.bytes, &written_back].map(|bytes| {
            let mut names = BTreeSet::new();
            read(bytes, FieldNames { names: &mut names, is_key: false });
            names
        });
        !stored.is_subset(&known)
    }
}

fn read<'a, S: DeserializeSeed<'a>>(bytes: &'a [u8], seed: S) -> Option<S::Value> {
    let mut deserializer = rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable();
    deserializer.set_max_depth(MAX_DEPTH);
    seed.deserialize(&mut deserializer).ok()
}
