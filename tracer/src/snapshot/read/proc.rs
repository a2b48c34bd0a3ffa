//! The files of `/proc` that snapshots rely on. Names in them are arbitrary bytes, so all is parsed lossily.

use std::fs::{self, File};
use std::io::{self, IoSliceMut, Read};
use std::path::Path;
use std::str::FromStr;

use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use crate::shortage::noted;
use crate::snapshot::{Peer, State};

/// `PF_FORKNOEXEC` in a task's flags.
const FORKED_WITHOUT_EXEC: u64 = 0x40;

/// At most `limit` bytes of a file.
pub fn bytes(path: impl AsRef<Path>, limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(2048);
    noted(noted(File::open(path))?.take(limit).read_to_end(&mut bytes))?;
    Ok(bytes)
}

pub fn text(path: impl AsRef<Path>) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&bytes(path, 64 << 20)?).into_owned())
}

pub fn link(path: impl AsRef<Path>) -> io::Result<String> {
    Ok(noted(fs::read_link(path))?.to_string_lossy().into_owned())
}

/// The entries of a folder whose names are numbers, in order.
pub fn numbered(folder: impl AsRef<Path>) -> io::Result<Vec<u32>> {
    let entries = noted(fs::read_dir(folder))?.filter_map(|entry| noted(entry).ok());
    let mut numbers: Vec<u32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    numbers.sort_unstable();
    Ok(numbers)
}

pub fn tids(pid: u32) -> io::Result<Vec<u32>> {
    numbered(format!("/proc/{pid}/task"))
}

pub fn peer(pid: u32) -> Peer {
    let name = text(format!("/proc/{pid}/comm")).unwrap_or_default();
    Peer { pid, name: name.strip_suffix('\n').unwrap_or(&name).to_owned() }
}

pub fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}

/// Whether the error means that the task has ended.
pub fn is_gone(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH))
}

/// A file of `key: value` lines, such as `status`, `io` or an `fdinfo`.
#[derive(Default)]
pub struct Fields(String);

impl Fields {
    pub fn read(path: impl AsRef<Path>) -> io::Result<Self> {
        text(path).map(Self)
    }

    pub fn status(pid: u32, tid: u32) -> io::Result<Self> {
        Self::read(format!("/proc/{pid}/task/{tid}/status"))
    }

    pub fn fdinfo(pid: u32, fd: u32) -> io::Result<Self> {
        Self::read(format!("/proc/{pid}/fdinfo/{fd}"))
    }

    /// The value of every line with this key.
    pub fn all<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.lines().filter_map(move |line| Some(line.strip_prefix(key)?.strip_prefix(':')?.trim()))
    }

    pub fn numbers<T: FromStr>(&self, key: &str) -> Vec<T> {
        self.all(key).take(1).flat_map(str::split_whitespace).map_while(|word| word.parse().ok()).collect()
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.numbers(key).into_iter().next()
    }
}

/// A `stat` file.
#[derive(Clone, Debug, PartialEq)]
pub struct Stat {
    pub name: String,
    pub state: State,
    pub parent: u32,
    pub forked_without_exec: bool,
    pub minor_faults: u64,
    pub major_faults: u64,
    pub user_ns: u64,
    pub system_ns: u64,
    pub reaped_ns: u64,
    pub start_ticks: u64,
}

impl Stat {
    pub fn process(pid: u32) -> io::Result<Self> {
        Self::read(&format!("/proc/{pid}/stat"))
    }

    pub fn thread(pid: u32, tid: u32) -> io::Result<Self> {
        Self::read(&format!("/proc/{pid}/task/{tid}/stat"))
    }

    fn read(path: &str) -> io::Result<Self> {
        Self::parse(&text(path)?).ok_or_else(|| io::Error::other(format!("{path} has an unknown format")))
    }

    fn parse(text: &str) -> Option<Self> {
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let words: Vec<&str> = rest.split_whitespace().collect();
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| words.get(number - 3)?.parse::<u64>().ok();
        let time = |number| Some(field(number)?.saturating_mul(1_000_000_000 / procfs::ticks_per_second()));
        Some(Self {
            name: name.to_owned(),
            state: match *words.first()? {
                "R" => State::Running,
                "S" | "I" => State::Sleeping,
                "D" => State::Uninterruptible,
                "T" => State::Stopped,
                "t" => State::Traced,
                "Z" | "X" => State::Zombie,
                _ => State::Unknown,
            },
            parent: u32::try_from(field(4)?).ok()?,
            forked_without_exec: field(9)? & FORKED_WITHOUT_EXEC != 0,
            minor_faults: field(10)?,
            major_faults: field(12)?,
            user_ns: time(14)?,
            system_ns: time(15)?,
            reaped_ns: time(16)?.saturating_add(time(17)?),
            start_ticks: field(22)?,
        })
    }
}

/// A thread through which the process's memory and files can be reached. Once the main thread has ended, `/proc/PID`
/// shows neither.
pub fn living_thread(pid: u32) -> Option<u32> {
    let lives = |&tid: &u32| Stat::thread(pid, tid).is_ok_and(|stat| stat.state != State::Zombie);
    Some(pid).filter(lives).or_else(|| tids(pid).ok()?.into_iter().find(lives))
}

/// The memory of the process that a thread belongs to.
#[derive(Clone, Copy)]
pub struct Memory(pub u32);

impl Memory {
    /// As much of `length` bytes as is mapped.
    pub fn up_to(self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        let remote = [RemoteIoVec { base: usize::try_from(address).ok()?, len: length }];
        let pid = Pid::from_raw(self.0.cast_signed());
        let read = noted(process_vm_readv(pid, &mut [IoSliceMut::new(&mut bytes)], &remote)).ok()?;
        bytes.truncate(read);
        Some(bytes)
    }

    pub fn array<const N: usize>(self, address: u64) -> Option<[u8; N]> {
        self.up_to(address, N)?.try_into().ok()
    }

    pub fn word(self, address: u64) -> Option<u64> {
        self.array(address).map(u64::from_ne_bytes)
    }

    pub fn integer(self, address: u64) -> Option<u32> {
        self.array(address).map(u32::from_ne_bytes)
    }

    pub fn path(self, address: u64) -> Option<String> {
        let bytes = self.up_to(address, libc::PATH_MAX as usize)?;
        let end = bytes.iter().position(|&byte| byte == 0)?;
        Some(String::from_utf8_lossy(&bytes[..end]).into_owned())
    }
}

/// `N` bytes at an offset, for `from_ne_bytes`.
pub fn at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_may_look_like_the_fields_after_it() {
        let stat = Stat::parse("7 (a) Z 9 (\n) D 3 7 7 0 -1 64 11 0 12 0 0 0 0 0 20 0 1 0 99 0").unwrap();
        assert_eq!((stat.name.as_str(), stat.state, stat.parent), ("a) Z 9 (\n", State::Uninterruptible, 3));
        assert_eq!((stat.minor_faults, stat.major_faults, stat.start_ticks), (11, 12, 99));
        assert!(stat.forked_without_exec);
        assert_eq!(Stat::parse("7 (a) S 1"), None);
    }

    #[test]
    fn fuzz_stat() {
        cuspy_fuzz::text(&["7 (a) Z 9 (b) D 3 7 7 0 -1 64 11 0 12 0 5 6 7 8 20 0 1 0 99 0"], |text| {
            assert!(Stat::parse(text).is_none_or(|stat| text.contains(&format!("({})", stat.name))));
        });
    }
}
