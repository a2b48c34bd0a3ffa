//! Finds separate debug files where gdb would, under the target's root directory and then under cuspy's. A file is
//! used only if its build id or checksum matches, because another build's file would give wrong lines.

use std::ffi::{CStr, OsStr};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::elf::Elf;
use crate::space::{AddressSpace, Module, Root};

const DEBUG_ROOT: &str = "/usr/lib/debug";
const MAX_LINK: u64 = 8192;
const MAX_CHECKSUMMED: u64 = 1 << 30;

pub(super) struct DebugFile {
    pub(super) elf: Elf,
    pub(super) path: PathBuf,
}

/// The file that holds what was stripped from `module`.
pub(super) fn find(space: &AddressSpace, module: &Module) -> Option<DebugFile> {
    let id = module.elf.build_id();
    let mut paths: Vec<PathBuf> = id.and_then(build_id_path).into_iter().collect();
    let mut checksum = None;
    if let Some((name, rest)) = link(&module.elf, ".gnu_debuglink")
        && let Some(folder) = module.path.parent()
    {
        let mirror = Path::new(DEBUG_ROOT).join(folder.strip_prefix("/").unwrap_or(folder));
        paths.extend([folder, &folder.join(".debug"), &mirror].map(|folder| folder.join(&name)));
        checksum = rest.last_chunk().copied().map(u32::from_le_bytes);
    }
    paths.retain(|path| *path != module.path);
    first_match(space, &paths, |candidate| match id.zip(candidate.build_id()) {
        Some((wanted, found)) => wanted == found,
        None => checksum.is_some() && checksum == checksum_of(candidate),
    })
}

/// The supplementary file of `elf`, whose own path is `path`. `dwz` moves the DWARF that several files share there.
pub(super) fn supplement(space: &AddressSpace, elf: &Elf, path: &Path) -> Option<Elf> {
    let (name, id) = link(elf, ".gnu_debugaltlink")?;
    let paths = [path.parent()?.join(name), build_id_path(&id)?];
    first_match(space, &paths, |candidate| candidate.build_id() == Some(&id)).map(|found| found.elf)
}

fn first_match(space: &AddressSpace, paths: &[PathBuf], matches: impl Fn(&Elf) -> bool) -> Option<DebugFile> {
    space.root().into_iter().chain(&Root::own()).find_map(|root| {
        paths.iter().find_map(|path| {
            let elf = Elf::open_unloadable(root.open(path)?).ok()?;
            matches(&elf).then(|| DebugFile { elf, path: path.clone() })
        })
    })
}

/// Splits a link section into the file name and the checksum or build id that follows the name.
fn link(elf: &Elf, section: &str) -> Option<(PathBuf, Vec<u8>)> {
    let contents = elf.contents(&elf.section(section)?, MAX_LINK)?;
    let name = CStr::from_bytes_until_nul(&contents).ok()?.to_bytes();
    Some((OsStr::from_bytes(name).into(), contents[name.len() + 1..].to_vec()))
}

fn build_id_path(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
    Some(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{rest}.debug").into())
}

fn checksum_of(elf: &Elf) -> Option<u32> {
    let (mut file, mut buffer) = (elf.file().take(MAX_CHECKSUMMED), vec![0; 1 << 16]);
    let mut hasher = crc32fast::Hasher::new();
    loop {
        match file.read(&mut buffer).ok()? {
            0 => return Some(hasher.finalize()),
            length => hasher.update(&buffer[..length]),
        }
    }
}
