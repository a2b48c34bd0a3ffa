//! A trace in a form that survives mutation: with no checksums, compression, length prefixes or hexadecimal.
//!
//! The form is a list of pieces with [`SEPARATOR`] between them. The first piece is the header's JSON. Each later piece
//! begins with a letter that says what the rest of the piece is.

use cuspy_format::event::Fact;
use cuspy_format::file::{MAGIC, VERSION};
use memchr::memmem;
use serde_json::Deserializer;

const SEPARATOR: &[u8] = b"\n\xff\n";
/// Encoded events that begin a new chunk.
const NEW_CHUNK: u8 = b'N';
/// A fact's JSON, which gets its length put before it.
const FACT: u8 = b'F';
/// One part of a checkpoint: a byte for the part's number, a byte for the number of parts, and MessagePack.
const CHECKPOINT: u8 = b'C';
/// Bytes that go into the file between two chunks, as damage would.
const DAMAGE: u8 = b'D';
/// Encoded events. Any other letter means the same.
const EVENTS: u8 = b'E';

const CHUNK_MARKER: &[u8] = b"\xc5CHK";
/// zstd's level. Nearly no compression is the fastest.
const LEVEL: i32 = -100;

/// The trace file that `input` stands for.
pub fn to_file(input: &[u8]) -> Vec<u8> {
    let mut start = 0;
    let mut pieces = memmem::find_iter(input, SEPARATOR)
        .chain([input.len()])
        .map(|end| &input[std::mem::replace(&mut start, end + SEPARATOR.len())..end]);
    let mut file = [&MAGIC[..], &VERSION.to_le_bytes(), &pack(pieces.next().unwrap())].concat();
    let mut chunk = Vec::new();
    for piece in pieces {
        match piece {
            [NEW_CHUNK, events @ ..] => file.extend(pack(&std::mem::replace(&mut chunk, events.to_vec()))),
            [FACT, json @ ..] => chunk.extend(with_length(json)),
            &[CHECKPOINT, part, parts, ref data @ ..] => {
                let fact =
                    Fact::Checkpoint { part: part.into(), parts: parts.into(), data: hex::encode(data) };
                chunk.extend(with_length(&serde_json::to_vec(&fact).unwrap()));
            }
            [DAMAGE, bytes @ ..] => file.extend(bytes),
            [_, events @ ..] => chunk.extend(events),
            [] => {}
        }
    }
    [file, pack(&chunk)].concat()
}

/// The input that stands for the undamaged trace `file`.
pub fn from_file(file: &[u8]) -> Vec<u8> {
    let (mut rest, mut chunks) = (&file[MAGIC.len() + 4..], Vec::new());
    while let Some(head) = rest.split_off(..16) {
        let [packed, length] = [1, 2].map(|field| u32::from_le_bytes(head.as_chunks().0[field]) as usize);
        chunks.push(zstd::bulk::decompress(rest.split_off(..packed).unwrap(), length).unwrap());
    }
    let mut pieces = vec![chunks.remove(0)];
    for chunk in chunks {
        let (mut letter, mut rest) = (NEW_CHUNK, &chunk[..]);
        while let Some((before, fact, after)) = split_at_fact(rest) {
            pieces.extend([[&[letter], before].concat(), fact]);
            (letter, rest) = (EVENTS, after);
        }
        pieces.push([&[letter], rest].concat());
    }
    pieces.join(SEPARATOR)
}

/// The bytes before the length of the first fact in `events`, that fact as a piece, and the bytes after the fact.
fn split_at_fact(events: &[u8]) -> Option<(&[u8], Vec<u8>, &[u8])> {
    memmem::find_iter(events, b"{\"").find_map(|start| {
        let mut facts = Deserializer::from_slice(&events[start..]).into_iter();
        let fact = facts.next()?.ok()?;
        let (through, after) = events.split_at(start + facts.byte_offset());
        let json = &through[start..];
        let piece = match fact {
            Fact::Checkpoint { part, parts, data } => {
                [vec![CHECKPOINT, part as u8, parts as u8], hex::decode(data).ok()?].concat()
            }
            _ => [&[FACT], json].concat(),
        };
        Some((through.strip_suffix(&with_length(json)[..])?, piece, after))
    })
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    let (mut prefix, mut length) = (Vec::new(), bytes.len());
    while length >= 0x80 {
        prefix.push(length as u8 | 0x80);
        length >>= 7;
    }
    [&prefix, &[length as u8][..], bytes].concat()
}

fn pack(contents: &[u8]) -> Vec<u8> {
    if contents.is_empty() {
        return Vec::new();
    }
    let packed = zstd::bulk::compress(contents, LEVEL).unwrap();
    let lengths = [packed.len() as u32, contents.len() as u32].map(u32::to_le_bytes).concat();
    let checksum = crc32fast::hash(&[&lengths[..], &packed].concat());
    [CHUNK_MARKER, &lengths, &checksum.to_le_bytes(), &packed].concat()
}
