//! A process's memory map. `/proc/PID/maps` is parsed as bytes, because a path need not be UTF-8.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::{fs, io, io::BufRead};

/// One line of the memory map.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    /// The first address.
    pub start: u64,
    /// One past the last address.
    pub end: u64,
    /// The offset in the file that `start` shows.
    pub offset: u64,
    /// Whether it can be read.
    pub readable: bool,
    /// Whether it can be written.
    pub writable: bool,
    /// Whether it can be run.
    pub executable: bool,
    /// Whether writes reach other processes.
    pub shared: bool,
    /// The file's path without ` (deleted)`, a label such as `[stack]`, or empty for anonymous memory.
    pub path: PathBuf,
    /// The device, encoded as `st_dev` is. On overlayfs and btrfs `stat` may give another number.
    pub device: u64,
    /// The inode number, or 0 where no file is mapped.
    pub inode: u64,
    /// Whether the file has been unlinked or replaced since it was mapped.
    pub deleted: bool,
}

impl Mapping {
    /// Whether `address` lies inside.
    pub fn contains(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }

    /// Whether a file backs it.
    pub fn is_file(&self) -> bool {
        self.inode != 0 && self.path.is_absolute()
    }

    /// Whether the kernel labels it so, as in `[vdso]`.
    pub fn is_labelled(&self, label: &str) -> bool {
        self.path.as_os_str() == label
    }

    /// Its share of [`code_size`].
    pub(crate) fn code_size(&self) -> u64 {
        let counts = self.executable && !self.writable && !self.is_labelled("[vsyscall]");
        if counts { self.end - self.start } else { 0 }
    }
}

/// Reads the mappings of `pid`, in address order. A process that has exited gives `NotFound`.
pub fn read(pid: u32) -> io::Result<Vec<Mapping>> {
    read_through_live_thread(pid).map(|(_, mappings)| mappings)
}

/// Also says which thread answered. Once the main thread has exited, `/proc/PID` shows no memory and no root,
/// while `/proc/TID` of any other thread still does.
pub(crate) fn read_through_live_thread(pid: u32) -> io::Result<(u32, Vec<Mapping>)> {
    let refusal = match fs::read(format!("/proc/{pid}/maps")) {
        Ok(text) if !text.is_empty() => return Ok((pid, parse(&text))),
        Err(error) if is_shortage(&error) => return Err(error),
        other => other.err(),
    };
    for tid in list_threads(pid)?.filter(|&tid| tid != pid) {
        match fs::read(format!("/proc/{pid}/task/{tid}/maps")) {
            Ok(text) if !text.is_empty() => return Ok((tid, parse(&text))),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied || is_shortage(&error) => {
                return Err(error);
            }
            _ => {}
        }
    }
    Err(refusal.unwrap_or_else(|| {
        let message = format!("process {pid} has no memory: it has exited, or is a kernel thread");
        io::Error::new(io::ErrorKind::NotFound, message)
    }))
}

/// Reads the mappings of the thread `task` until `is_enough` accepts one. Returns those before it, and its start.
/// The kernel makes the text a page at a time, so the mappings after it cost nothing.
pub(crate) fn read_until(
    task: u32,
    mut is_enough: impl FnMut(&Mapping) -> bool,
) -> io::Result<(Vec<Mapping>, Option<u64>)> {
    let mut mappings = Vec::new();
    for line in io::BufReader::with_capacity(2048, fs::File::open(format!("/proc/{task}/maps"))?).split(b'\n')
    {
        let Some(mapping) = parse_line(&line?) else { continue };
        if is_enough(&mapping) {
            return Ok((mappings, Some(mapping.start)));
        }
        push(&mut mappings, mapping);
    }
    Ok((mappings, None))
}

/// The kernel's count of the bytes that are mapped executable and not writable, if it gives one.
pub(crate) fn code_size(task: u32) -> io::Result<Option<u64>> {
    let status = fs::read(format!("/proc/{task}/status"))?;
    let status = String::from_utf8_lossy(&status);
    let kib = |name| {
        status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
    };
    Ok(kib("VmExe:").zip(kib("VmLib:")).map(|(program, libraries): (u64, u64)| (program + libraries) << 10))
}

/// Whether this process has run out of descriptors, memory or threads. Such an error says nothing about a target.
#[doc(hidden)]
pub fn is_shortage(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM | libc::EAGAIN))
}

/// Reads this process's mappings, whichever PID namespace `/proc` belongs to.
pub(crate) fn read_own() -> io::Result<Vec<Mapping>> {
    fs::read("/proc/self/maps").map(|text| parse(&text))
}

pub(crate) fn threads(pid: u32) -> impl Iterator<Item = u32> {
    list_threads(pid).into_iter().flatten()
}

fn list_threads(pid: u32) -> io::Result<impl Iterator<Item = u32>> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

fn parse(text: &[u8]) -> Vec<Mapping> {
    let mut mappings = Vec::new();
    text.split(|&byte| byte == b'\n').filter_map(parse_line).for_each(|mapping| push(&mut mappings, mapping));
    mappings
}

/// The file is read a page at a time, so a mapping that grew in between comes again. The later line wins.
fn push(mappings: &mut Vec<Mapping>, mapping: Mapping) {
    while mappings.last().is_some_and(|last| last.end > mapping.start) {
        mappings.pop();
    }
    mappings.push(mapping);
}

fn parse_line(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut field = || str::from_utf8(fields.next()?).ok();
    let hex = |text| u64::from_str_radix(text, 16).ok();
    let (start, end) = field()?.split_once('-')?;
    let &[read, write, execute, share] = field()?.as_bytes() else { return None };
    let offset = hex(field()?)?;
    let (major, minor) = field()?.split_once(':')?;
    let inode = field()?.parse().ok()?;
    let name = fields.next().unwrap_or_default().trim_ascii_start();
    let unlinked = name.strip_suffix(b" (deleted)");
    Some(Mapping {
        start: hex(start)?,
        end: hex(end)?,
        offset,
        readable: read == b'r',
        writable: write == b'w',
        executable: execute == b'x',
        shared: share == b's',
        path: unescape(unlinked.unwrap_or(name)),
        device: nix::sys::stat::makedev(hex(major)?, hex(minor)?),
        inode,
        deleted: unlinked.is_some(),
    })
}

/// The kernel escapes a newline, and nothing else.
fn unescape(mut name: &[u8]) -> PathBuf {
    let mut bytes = Vec::with_capacity(name.len());
    while let Some(at) = name.iter().position(|&byte| byte == b'\\') {
        let (byte, length) = if name[at..].starts_with(b"\\012") { (b'\n', 4) } else { (b'\\', 1) };
        bytes.extend_from_slice(&name[..at]);
        bytes.push(byte);
        name = &name[at + length..];
    }
    bytes.extend_from_slice(name);
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn keeps_odd_bytes_in_a_path() {
        let mapping =
            parse_line(b"1000-3000 r-xp 00002000 103:0a 77    /a b\\012\xff\\c  (deleted)").unwrap();
        assert_eq!(mapping.path.as_os_str().as_bytes(), b"/a b\n\xff\\c ");
        assert_eq!((mapping.start, mapping.end, mapping.offset), (0x1000, 0x3000, 0x2000));
        assert_eq!((mapping.device, mapping.inode), (libc::makedev(259, 10), 77));
        assert!(mapping.deleted && mapping.executable && mapping.is_file() && !mapping.shared);
    }

    #[test]
    fn a_mapping_that_grew_during_the_read_appears_once() {
        let mappings = parse(b"1000-2000 rw-p 0 00:00 0 \n1000-4000 rw-p 0 00:00 0\nnonsense\n");
        assert_eq!(mappings.iter().map(|m| (m.start, m.end)).collect::<Vec<_>>(), [(0x1000, 0x4000)]);
    }

    #[test]
    fn a_missing_process_is_not_found() {
        assert_eq!(read(u32::MAX).unwrap_err().kind(), io::ErrorKind::NotFound);
    }

    #[test]
    fn fuzz_maps() {
        let example =
            b"1000-3000 r-xp 00002000 103:0a 77  /a\\012b (deleted)\n3000-4000 rw-s 0 00:00 0 [heap]\n";
        cuspy_fuzz::bytes(&[example], |text| assert!(parse(text).is_sorted_by(|a, b| a.end <= b.start)));
    }
}
