//! NCCL's element types and reductions, and the ids by which ranks find each other.

use std::hash::Hasher;

use super::MAX_STACK_WORDS;

/// `ncclDataType_t`, each with its size.
const DATA_TYPES: [(&str, u64); 12] = [
    ("int8", 1),
    ("uint8", 1),
    ("int32", 4),
    ("uint32", 4),
    ("int64", 8),
    ("uint64", 8),
    ("float16", 2),
    ("float32", 4),
    ("float64", 8),
    ("bfloat16", 2),
    ("float8e4m3", 1),
    ("float8e5m2", 1),
];
const REDUCTIONS: [&str; 5] = ["sum", "prod", "max", "min", "avg"];

pub(super) const ID_BYTES: u8 = 128;
/// How much of an id is read. Its magic number and its socket address end well before that.
pub(super) const ID_PREFIX: usize = 8 * MAX_STACK_WORDS;

/// `float32` for `ncclFloat32`.
pub fn data_type_name(data_type: u64) -> Option<&'static str> {
    DATA_TYPES.get(usize::try_from(data_type).ok()?).map(|&(name, _)| name)
}

/// `sum` for `ncclSum`. One that the program created has no name, and its number differs between ranks.
pub fn reduction_name(reduction: u64) -> Option<&'static str> {
    REDUCTIONS.get(usize::try_from(reduction).ok()?).copied()
}

pub(super) fn element_bytes(data_type: u64) -> Option<u64> {
    DATA_TYPES.get(usize::try_from(data_type).ok()?).map(|&(_, bytes)| bytes)
}

/// Tells ids apart without giving one away: whoever has an id can join its job. It is shorter than the id's
/// secret, and exact in JSON's doubles.
#[expect(deprecated, reason = "its successor may change between releases, and ranks' traces must agree")]
pub(super) fn fingerprint(id: &[u8]) -> Option<u64> {
    let mut hasher = std::hash::SipHasher::new();
    hasher.write(id.get(..ID_PREFIX)?);
    Some(hasher.finish() >> 24)
}
