//! Builds traces from events or from bytes, and reads them back.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use cuspy::event::{Event, Fact, Function, FunctionId, Header, Kind};
use cuspy::file::{MAGIC, Reader, VERSION, Writer};
use cuspy_probes::catalogue::{Api, Args, Role, lookup};
use cuspy_tests::cli;

/// The commands that read a trace.
pub const READERS: [&[&str]; 4] =
    [&["why"], &["report"], &["replay", "--at", "1d"], &["export", "-o", "/dev/null"]];

/// Runs a command on a file with these bytes, with no more than `cap_mib` of address space.
pub fn run_capped(file: &[u8], cap_mib: u64, command: &[&str]) -> Output {
    let folder = cli::scratch();
    let path = folder.path().join("made.cuspy");
    fs::write(&path, file).unwrap();
    let mut capped = Command::new("prlimit");
    capped.args([format!("--as={}", cap_mib << 20), "--core=0".into()]).arg(cli::binary());
    capped.args(command).arg(path).output().unwrap()
}

pub fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

pub fn read(path: &Path) -> (Header, Vec<Event>) {
    let mut reader = Reader::new(fs::File::open(path).unwrap()).unwrap();
    let events = std::iter::from_fn(|| reader.next_event().unwrap()).collect();
    (reader.header().clone(), events)
}

pub fn write(header: &Header, events: impl IntoIterator<Item = Event>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, header).unwrap();
    events.into_iter().for_each(|event| writer.write(&event).unwrap());
    writer.flush().unwrap();
    bytes
}

/// A file whose chunks have these contents and sound checksums, made from docs/dev/trace-format.md alone.
pub fn pack(chunks: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut file = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    for contents in chunks.iter().map(AsRef::as_ref) {
        let packed = zstd::bulk::compress(contents, 1).unwrap();
        let lengths = [packed.len(), contents.len()].map(|len| (len as u32).to_le_bytes()).concat();
        let checksum = crc32fast::hash(&[&lengths[..], &packed].concat()).to_le_bytes();
        file.extend([&b"\xc5CHK"[..], &lengths, &checksum, &packed].concat());
    }
    file
}

/// The contents of each chunk of a sound file.
pub fn unpack(file: &[u8]) -> Vec<Vec<u8>> {
    let (mut rest, mut chunks) = (&file[MAGIC.len() + 4..], Vec::new());
    while let Some(head) = rest.split_off(..16) {
        let [packed, len] = [1, 2].map(|field| u32::from_le_bytes(head.as_chunks().0[field]) as usize);
        chunks.push(zstd::bulk::decompress(rest.split_off(..packed).unwrap(), len).unwrap());
    }
    chunks
}

/// Makes the events of a runtime function's calls.
pub struct Caller(Function);

impl Caller {
    pub fn new(id: u16, symbol: &str) -> Self {
        Caller(Function::new(FunctionId(id), &lookup(Api::Runtime, symbol)))
    }

    pub fn definition(&self) -> Kind {
        fact(Fact::Function(self.0.clone()))
    }

    pub fn enter(&self, values: &[(Role, u64)]) -> Kind {
        let mut args = Args::default();
        for (role, value) in values {
            args.set(self.0.roles.iter().position(|own| own == role).unwrap(), *value);
        }
        Kind::Enter { function: self.0.id, args, name: None, returns: true }
    }

    pub fn leave(&self) -> Kind {
        Kind::Return { function: self.0.id, result: 0, outs: Args::default(), site: None }
    }
}

pub fn fact(fact: Fact) -> Kind {
    Kind::Fact(Box::new(fact))
}
