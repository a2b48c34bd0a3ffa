//! Reads a trace, and as much of a cut or damaged one as is sound.

use std::io::Read;

use super::{Error, MAGIC, VERSION, chunk::Chunks, codec::Codec, shape};
use crate::event::{Ending, Event, Fact, Header, Nanos};

/// Reads the events of a trace. The last is always [`Fact::End`], and damage shows as [`Fact::Damaged`].
pub struct Reader<R> {
    chunks: Chunks<R>,
    header: Header,
    codec: Codec,
    contents: Vec<u8>,
    position: usize,
    /// The size of the chunks before the present one, unpacked.
    before: u64,
    /// Bytes passed over and not yet reported.
    damaged: u64,
    time: Nanos,
    ended: bool,
}

impl<R: Read> Reader<R> {
    /// Reads the header.
    pub fn new(mut input: R) -> Result<Self, Error> {
        let mut start = Vec::new();
        (&mut input).take(MAGIC.len() as u64 + 4).read_to_end(&mut start)?;
        match start.strip_prefix(&MAGIC).map(<[u8; 4]>::try_from) {
            _ if start.is_empty() => return Err(Error::Empty),
            Some(Ok(version)) if u32::from_le_bytes(version) > VERSION => {
                return Err(Error::Newer(u32::from_le_bytes(version)));
            }
            Some(Ok(_)) => {}
            Some(Err(_)) => return Err(Error::NoHeader),
            None if MAGIC.starts_with(&start) => return Err(Error::NoHeader),
            None => return Err(Error::Foreign(guess(&start))),
        }
        let (mut chunks, mut contents) = (Chunks::new(input)?, Vec::new());
        if !chunks.next(&mut contents)? {
            return Err(Error::NoHeader);
        }
        // If the header is what was damaged, this chunk holds events already.
        let (damaged, header) = (chunks.skipped, parse_header(&contents)?);
        let position = if header.is_some() { contents.len() } else { 0 };
        let mut header = header.unwrap_or_default();
        header.stall_ns = header.stall_ns.clamp(1, u64::MAX / 8);
        Ok(Reader {
            chunks,
            header,
            codec: Codec::default(),
            contents,
            position,
            before: 0,
            damaged,
            time: 0,
            ended: false,
        })
    }

    /// What holds for the whole trace.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// How many bytes of events have been read, unpacked.
    #[inline]
    pub fn unpacked_bytes(&self) -> u64 {
        self.before + self.position as u64
    }

    /// The next event, or none after the end.
    pub fn next_event(&mut self) -> Result<Option<Event>, Error> {
        let mut event = Event::default();
        Ok(self.read_into(&mut event)?.then_some(event))
    }

    /// Replaces `event` by the next one, if there is one. In a loop this is faster than [`Reader::next_event`].
    #[inline]
    pub fn read_into(&mut self, event: &mut Event) -> Result<bool, Error> {
        while !self.ended {
            if self.damaged > 0 {
                *event =
                    Event::fact(self.time, 0, 0, Fact::Damaged { bytes: std::mem::take(&mut self.damaged) });
                return Ok(true);
            }
            let mut rest = &self.contents[self.position..];
            if rest.is_empty() {
                self.before += std::mem::take(&mut self.position) as u64;
                if !self.chunks.next(&mut self.contents)? {
                    self.ended = true;
                    *event = Event::fact(self.time, 0, 0, Fact::End(Ending::Cut));
                    return Ok(true);
                }
                self.codec.reset();
                self.damaged = self.chunks.skipped;
            } else if self.codec.decode(&mut rest, event).is_some() {
                self.position = self.contents.len() - rest.len();
                self.time = self.time.max(event.time);
                self.ended = matches!(event.as_fact(), Some(Fact::End(_)));
                return Ok(true);
            } else if let Some(limit) = self.codec.excess {
                return Err(Error::Excessive(limit));
            } else {
                self.damaged = (self.contents.len() - self.position) as u64;
                self.position = self.contents.len();
            }
        }
        Ok(false)
    }
}

fn parse_header(contents: &[u8]) -> Result<Option<Header>, Error> {
    if !contents.trim_ascii_start().starts_with(b"{") {
        return Ok(None);
    }
    shape::check(contents).map_err(Error::Excessive)?;
    Ok(serde_json::from_slice(contents).ok())
}

/// What a file that is no trace seems to be.
fn guess(start: &[u8]) -> &'static str {
    match start.trim_ascii_start() {
        [b'[' | b'{', ..] => "JSON, such as `cuspy export` writes",
        [0x7f, b'E', b'L', b'F', ..] => "a program (to run one, put `--` before it)",
        [b'#', b'!', ..] => "a script (to run one, put `--` before it)",
        [0x1f, 0x8b, ..] => "compressed with gzip",
        [b'N', b'V', b'I', b'D', b'I', b'A', ..] => "a report of NVIDIA's tools",
        text if text.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) => "text",
        _ => "another kind of file",
    }
}
