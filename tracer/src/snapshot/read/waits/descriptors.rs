//! Waits for descriptors: which ones, what they refer to, and who is at the other end of a pipe.

use std::collections::BTreeMap;

use super::WaitResolver;
use crate::snapshot::read::files::OpenFile;
use crate::snapshot::read::proc::{self, Fields, at};
use crate::snapshot::read::syscall::KernelEntry;
use crate::snapshot::{Descriptor, Direction, Object, Peer, WaitOn};

const MAX_DESCRIBED: usize = 64;
const MAX_WATCHED: usize = 1 << 16;
const EPOLL: &str = "anon_inode:[eventpoll]";

type Set = Vec<(i32, Direction)>;

fn direction(read: bool, write: bool) -> Direction {
    match (read, write) {
        (true, true) => Direction::Either,
        (true, false) => Direction::Read,
        (false, true) => Direction::Write,
        (false, false) => Direction::Other,
    }
}

/// `poll` and `epoll` use the same bits.
fn direction_of_events(events: u32) -> Direction {
    let any = |bits: i16| events & u32::from(bits.cast_unsigned()) != 0;
    direction(any(libc::POLLIN | libc::POLLRDNORM), any(libc::POLLOUT | libc::POLLWRNORM))
}

impl WaitResolver {
    pub(super) fn poll_set(&self, call: &KernelEntry) -> Option<Set> {
        let count = (call.args[1] as u32 as usize).min(MAX_WATCHED);
        let entries = self.memory.up_to(call.args[0], count * size_of::<libc::pollfd>())?;
        let entry = |bytes: &[u8]| {
            let fd = Some(i32::from_ne_bytes(at(bytes, 0)?)).filter(|&fd| fd >= 0)?;
            Some((fd, direction_of_events(u16::from_ne_bytes(at(bytes, 4)?).into())))
        };
        Some(entries.chunks(size_of::<libc::pollfd>()).filter_map(entry).collect())
    }

    pub(super) fn select_set(&self, call: &KernelEntry) -> Option<Set> {
        let count = usize::try_from(call.int(0)).ok()?.min(MAX_WATCHED);
        let mut wanted = BTreeMap::<usize, [bool; 3]>::new();
        for (which, &address) in call.args[1..4].iter().enumerate().filter(|(_, address)| **address != 0) {
            let bits = self.memory.up_to(address, count.div_ceil(8))?;
            for fd in (0..count).filter(|fd| bits.get(fd / 8).is_some_and(|byte| byte >> (fd % 8) & 1 == 1)) {
                wanted.entry(fd).or_default()[which] = true;
            }
        }
        Some(wanted.into_iter().map(|(fd, [read, write, _])| (fd as i32, direction(read, write))).collect())
    }

    pub(super) fn epoll_set(&self, fd: i32) -> Option<Set> {
        let info = Fields::fdinfo(self.live_tid, u32::try_from(fd).ok()?).ok()?;
        // Each is `tfd: 5 events: 19 data: ...`.
        let entry = |line: &str| {
            let mut words = line.split_whitespace();
            Some((
                words.next()?.parse().ok()?,
                direction_of_events(u32::from_str_radix(words.nth(1)?, 16).ok()?),
            ))
        };
        let mut set: Set = info.all("tfd").filter_map(entry).collect();
        set.sort_by_key(|&(fd, _)| fd);
        // Another thread may add to an empty set, so waiting on one is not a plain sleep.
        Some(if set.is_empty() { vec![(fd, Direction::Read)] } else { set })
    }

    pub(super) fn descriptors(&self, mut set: Set) -> WaitOn {
        if set.len() <= MAX_DESCRIBED {
            // Event loops nest one `epoll` set in another, or `poll` it.
            let members =
                |fd| self.file(fd).filter(|file| file.link == EPOLL).and_then(|_| self.epoll_set(fd));
            set = set.into_iter().flat_map(|entry| members(entry.0).unwrap_or_else(|| vec![entry])).collect();
        }
        let more = set.len().saturating_sub(MAX_DESCRIBED) as u32;
        let describe = |(fd, direction): (i32, Direction)| {
            let (object, peers) = self.file(fd).map(|file| self.object(&file)).unwrap_or_default();
            Descriptor { fd: fd.cast_unsigned(), direction, object, peers }
        };
        WaitOn::Descriptors { descriptors: set.into_iter().take(MAX_DESCRIBED).map(describe).collect(), more }
    }

    fn object(&self, file: &OpenFile) -> (Object, Vec<Peer>) {
        if let Some(inode) = file.inode("socket") {
            return self.socket(inode);
        }
        if let Some(inode) = file.inode("pipe") {
            return (Object::Pipe { inode, path: None }, self.other_end(file));
        }
        if !file.link.starts_with('/') {
            let name = file.link.trim_start_matches("anon_inode:").trim_matches(['[', ']']);
            let name = name.split(':').next().unwrap_or(name).to_owned();
            let watched = file.info().number::<u32>("Pid").filter(|&pid| pid != 0).map(proc::peer);
            return (Object::Kernel { name }, watched.into_iter().collect());
        }
        let path = file.link.clone();
        let object = match file.attributes().map(|it| (it.kind, it.major, it.id.2)) {
            Some((libc::S_IFIFO, _, inode)) => {
                return (Object::Pipe { inode, path: Some(path) }, self.other_end(file));
            }
            // Consoles and serial lines, `/dev/tty` and `/dev/ptmx`, and pseudo-terminals.
            Some((libc::S_IFCHR, 4 | 5 | 136..=143, _)) => Object::Terminal { path },
            Some((libc::S_IFCHR | libc::S_IFBLK, ..)) => Object::Device { path },
            _ => Object::File { path },
        };
        (object, Vec::new())
    }

    /// The processes that write to the pipe that `own` reads, or the reverse.
    fn other_end(&self, own: &OpenFile) -> Vec<Peer> {
        self.peers(|all_files| {
            let access = own.access();
            let opposite =
                |file: &&OpenFile| file.access().is_some_and(|it| it == libc::O_RDWR || Some(it) != access);
            all_files.sharing(own).filter(opposite).map(|file| file.pid).collect()
        })
    }
}
