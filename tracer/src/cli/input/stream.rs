//! Opens one trace: a file, a pipe or standard input, compressed with gzip or not.

use std::fs::File;
use std::io::{self, Cursor, ErrorKind, IsTerminal, Read};
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, bail};
use cuspy::file::{MAGIC, Reader};
use flate2::read::MultiGzDecoder;

use super::progress::Progress;

const GZIP: [u8; 2] = [0x1f, 0x8b];

pub struct TraceStream {
    pub reader: Reader<Box<dyn Read>>,
    /// How many bytes there are, if it is a regular file.
    pub size: Option<u64>,
}

impl TraceStream {
    pub fn open(path: &Path, progress: &Rc<Progress>) -> Result<TraceStream> {
        let (input, size): (Box<dyn Read>, _) = if path == Path::new("-") {
            if io::stdin().is_terminal() {
                bail!("cannot read a trace from a terminal. Pipe one in, or name a file");
            }
            (Box::new(io::stdin()), None)
        } else {
            let file = open_file(path)?;
            let size = file.metadata().ok().filter(|found| found.is_file()).map(|found| found.len());
            (Box::new(file), size)
        };
        let read = || Reader::new(unpacked(progress.counting(input))?);
        Ok(TraceStream { reader: read().with_context(|| format!("cannot read {}", path.display()))?, size })
    }
}

/// Whether the file begins as a trace does.
pub fn is_trace(path: &Path) -> io::Result<bool> {
    Ok(first_bytes(&mut unpacked(File::open(path)?)?, MAGIC.len())? == MAGIC)
}

fn open_file(path: &Path) -> Result<File> {
    File::open(path).or_else(|error| {
        let remedy = match error.kind() {
            ErrorKind::PermissionDenied => {
                "A trace is private to whoever recorded it: use sudo, or have its owner change that"
            }
            _ if path.to_str().is_some_and(|text| text.parse::<u32>().is_ok()) => "For a process, use -p",
            _ => "Name a trace that `cuspy record` wrote, or put `--` before a command",
        };
        bail!("cannot read {}: {error}. {remedy}", path.display())
    })
}

fn first_bytes(input: &mut impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut start = Vec::new();
    input.take(count as u64).read_to_end(&mut start)?;
    Ok(start)
}

fn unpacked(mut input: impl Read + 'static) -> io::Result<Box<dyn Read>> {
    let start = first_bytes(&mut input, GZIP.len())?;
    let (is_packed, whole) = (start == GZIP, Cursor::new(start).chain(input));
    Ok(if is_packed { Box::new(UntilDamage(Some(MultiGzDecoder::new(whole)))) } else { Box::new(whole) })
}

/// A decompressor that ends where its stream is cut or damaged, so that the result reads as a cut trace.
struct UntilDamage<R>(Option<R>);

impl<R: Read> Read for UntilDamage<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.as_mut().map_or(Ok(0), |input| input.read(buffer)) {
            Err(error) if error.raw_os_error().is_none() => {
                self.0 = None;
                Ok(0)
            }
            result => result,
        }
    }
}
