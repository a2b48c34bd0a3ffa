//! Reads the simulator's own log of its calls, which a trace must agree with.
//!
//! `tests/sim/common/log.c` writes the file: two counters, an area of strings, and then records of a fixed size.

use std::collections::HashMap;
use std::ffi::CStr;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;

/// Names the log file. Without it, the simulator logs nothing. Processes append to a file that exists.
pub const ENV: &str = "CUSPY_SIM_LOG";

const RECORDS_START: u64 = 4 << 20;
const RECORD_BYTES: usize = 96;
const CAPACITY: u64 = 16 << 20;

const ENTERED: u32 = 1;
const RETURNED: u32 = 2;
const HAS_BYTES: u32 = 4;
const HAS_ADDRESS: u32 = 8;
const HAS_STREAM: u32 = 16;
const HAS_SHAPE: u32 = 32;

/// One call of an exported function of the driver or of a runtime.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoggedCall {
    /// The process, in its own PID namespace.
    pub pid: u32,
    /// The thread, in its own PID namespace.
    pub tid: u32,
    /// 0 for the program's own call, and 1 for a driver call beneath a runtime or NCCL call.
    pub depth: u32,
    /// The exact symbol, with any `_v2` or `_ptsz`.
    pub symbol: &'static str,
    /// `None` if the call never returned. A function with no result code gives 0.
    pub result: Option<i32>,
    /// The size of an allocation (with its padding, if pitched), mapping, copy or memset.
    pub bytes: Option<u64>,
    /// The address or handle that was allocated, freed or mapped.
    pub address: Option<u64>,
    /// The stream as it was passed, or the one that was created.
    pub stream: Option<u64>,
    /// A launched kernel's mangled name.
    pub kernel: Option<&'static str>,
    /// A launch's grid.
    pub grid: Option<[u32; 3]>,
    /// A launch's block.
    pub block: Option<[u32; 3]>,
    /// A launch's dynamic shared memory.
    pub shared_bytes: Option<u32>,
}

impl LoggedCall {
    /// Whether the function is the runtime's, rather than the driver's.
    pub fn is_runtime(&self) -> bool {
        self.symbol.trim_start_matches('_').starts_with("cuda")
    }
}

/// Every call so far, in order of entry. The log may still be growing; if it does not exist, no call was made.
///
/// # Panics
/// If the file is not a log, or more calls were made than it holds.
pub fn read(path: impl AsRef<Path>) -> Vec<LoggedCall> {
    let path = path.as_ref();
    try_read(path).unwrap_or_else(|error| panic!("cannot read the call log {}: {error}", path.display()))
}

fn try_read(path: &Path) -> io::Result<Vec<LoggedCall>> {
    if !path.exists() || path.metadata()?.len() == 0 {
        return Ok(Vec::new());
    }
    let file = File::open(path)?;
    let mut count = [0; 8];
    (&file).read_exact(&mut count)?;
    let count = u64::from_ne_bytes(count);
    if count > CAPACITY {
        return Err(io::Error::other(format!("{count} calls were made, and it holds {CAPACITY}")));
    }
    (&file).seek(SeekFrom::Start(RECORDS_START))?;

    let mut records = BufReader::with_capacity(1 << 16, &file);
    let mut strings = Strings { file: &file, known: HashMap::new() };
    let (mut runtime_calls, mut nccl_calls) = (HashMap::new(), HashMap::new());
    let mut calls = Vec::with_capacity(count as usize);
    for index in 0..count as u32 {
        let mut record = Record([0; RECORD_BYTES]);
        records.read_exact(&mut record.0)?;
        if !record.has(ENTERED) {
            continue;
        }
        let mut call = record.to_call(&mut strings)?;
        let thread = (call.pid, call.tid, record.image());
        let encloses = |outer: Option<&Record>| outer.is_some_and(|outer| outer.encloses(index, &record));
        if call.is_runtime() {
            runtime_calls.insert(thread, record);
        } else if call.symbol.starts_with("nccl") {
            nccl_calls.insert(thread, record);
        } else if encloses(runtime_calls.get(&thread)) || encloses(nccl_calls.get(&thread)) {
            call.depth = 1;
        }
        calls.push(call);
    }
    Ok(calls)
}

/// The log's strings, by offset. There are few, and they are leaked so that millions of calls can share them.
struct Strings<'a> {
    file: &'a File,
    known: HashMap<u32, &'static str>,
}

impl Strings<'_> {
    const LONGEST: usize = 16 << 10;

    fn at(&mut self, offset: u32) -> io::Result<Option<&'static str>> {
        if offset != 0 && !self.known.contains_key(&offset) {
            let mut bytes = vec![0; Self::LONGEST];
            self.file.read_exact_at(&mut bytes, offset.into())?;
            let text = CStr::from_bytes_until_nul(&bytes).map_err(io::Error::other)?;
            self.known.insert(offset, text.to_string_lossy().into_owned().leak());
        }
        Ok(self.known.get(&offset).copied())
    }
}

/// The bytes of a `struct log_record`.
struct Record([u8; RECORD_BYTES]);

impl Record {
    fn word(&self, offset: usize) -> u32 {
        u32::from_ne_bytes(std::array::from_fn(|index| self.0[offset + index]))
    }

    fn long(&self, offset: usize) -> u64 {
        u64::from_ne_bytes(std::array::from_fn(|index| self.0[offset + index]))
    }

    fn dimensions(&self, offset: usize) -> [u32; 3] {
        std::array::from_fn(|index| self.word(offset + 4 * index))
    }

    fn has(&self, flag: u32) -> bool {
        self.word(0) & flag != 0
    }

    fn image(&self) -> u32 {
        self.word(12)
    }

    /// Whether a later call of the same thread was made inside this one. A call that never returned may have been
    /// left by `longjmp`, so there the stack decides.
    fn encloses(&self, index: u32, inner: &Record) -> bool {
        let (end, frame) = (28, 32);
        if self.has(RETURNED) { index < self.word(end) } else { inner.long(frame) < self.long(frame) }
    }

    fn to_call(&self, strings: &mut Strings) -> io::Result<LoggedCall> {
        Ok(LoggedCall {
            pid: self.word(4),
            tid: self.word(8),
            depth: 0,
            symbol: strings.at(self.word(16))?.ok_or_else(|| io::Error::other("its strings overflowed"))?,
            kernel: strings.at(self.word(20))?,
            result: self.has(RETURNED).then(|| self.word(24).cast_signed()),
            bytes: self.has(HAS_BYTES).then(|| self.long(40)),
            address: self.has(HAS_ADDRESS).then(|| self.long(48)),
            stream: self.has(HAS_STREAM).then(|| self.long(56)),
            grid: self.has(HAS_SHAPE).then(|| self.dimensions(64)),
            block: self.has(HAS_SHAPE).then(|| self.dimensions(76)),
            shared_bytes: self.has(HAS_SHAPE).then(|| self.word(88)),
        })
    }
}
