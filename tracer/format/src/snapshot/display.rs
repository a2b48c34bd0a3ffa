//! How the parts of a snapshot print. Text from the target is cleaned here, so all of it is safe to print.

use std::fmt::{self, Display, Formatter};

use crate::catalogue::base_name;

use super::{
    Descriptor, Direction, FutexKind, InFlight, Object, Owner, Part, Peer, Protocol, Reason, StackFrame,
    State, Unread, Wait, WaitOn,
};
use crate::text::clean;
use crate::text::file_name;

const MAX_LISTED: usize = 3;

/// `a, b, c and 4 more`, where `more` were left out already.
pub fn list<T: Display>(items: &[T], more: usize) -> String {
    let shown: Vec<String> = items.iter().take(MAX_LISTED).map(T::to_string).collect();
    match items.len() - shown.len() + more {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

impl Display for Peer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => write!(f, "process {}", self.pid),
            name => write!(f, "{}[{}]", clean(name), self.pid),
        }
    }
}

impl Display for State {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "running",
            Self::Sleeping => "asleep",
            Self::Uninterruptible => "in uninterruptible sleep",
            Self::Stopped => "stopped by a signal",
            Self::Traced => "stopped by a debugger",
            Self::Zombie => "ended",
            Self::Unknown => "in an unknown state",
        })
    }
}

/// `recvmsg on Unix socket /run/a, whose other end is server[7]`.
impl Display for Wait {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let syscall = clean(&self.syscall);
        match &self.on {
            WaitOn::Other | WaitOn::Sleep => write!(f, "{syscall}")?,
            WaitOn::Child { .. } | WaitOn::Signal => write!(f, "{syscall} for {}", self.on)?,
            on => write!(f, "{syscall} on {on}")?,
        }
        if self.timed && !matches!(self.on, WaitOn::Sleep | WaitOn::Gil) {
            f.write_str(", with a timeout")?;
        }
        Ok(())
    }
}

/// A noun phrase that can follow "waits for".
impl Display for WaitOn {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let place = |symbol: &Option<String>, address: &u64| match symbol {
            Some(symbol) => clean(symbol).into_owned(),
            None => format!("{address:#x}"),
        };
        match self {
            Self::Mutex { address, symbol, owner } => write!(f, "mutex {}, {owner}", place(symbol, address)),
            Self::Futex { address, symbol, role } => {
                let place = place(symbol, address);
                match role {
                    FutexKind::Condition => write!(f, "condition variable {place}"),
                    FutexKind::Semaphore => write!(f, "semaphore {place}"),
                    FutexKind::ReadWriteLock => write!(f, "read-write lock {place}"),
                    FutexKind::Barrier => write!(f, "barrier {place}"),
                    FutexKind::Lock => write!(f, "lock {place}, owner unknown"),
                    FutexKind::Join { tid } => write!(f, "the end of thread {tid}"),
                    FutexKind::Unknown => write!(f, "lock or condition {place}"),
                }
            }
            Self::Gil => f.write_str("Python's GIL"),
            Self::Descriptors { descriptors, more } => {
                let shown: Vec<_> = descriptors.iter().take(MAX_LISTED).map(Descriptor::to_string).collect();
                f.write_str(&shown.join("; or "))?;
                match descriptors.len() - shown.len() + *more as usize {
                    0 => Ok(()),
                    rest => write!(f, "; or {rest} more"),
                }
            }
            Self::Child { pids } => match pids.as_slice() {
                [] => f.write_str("a child"),
                [pid] => write!(f, "child {pid}"),
                pids => write!(f, "any of children {}", list(pids, 0)),
            },
            Self::FileLock { path, holders, .. } if holders.is_empty() => {
                write!(f, "the lock of {}", clean(path))
            }
            Self::FileLock { path, holders, .. } => {
                write!(f, "the lock of {}, held by {}", clean(path), list(holders, 0))
            }
            Self::Sleep => f.write_str("time to pass"),
            Self::Signal => f.write_str("a signal"),
            Self::Path { path } => f.write_str(&clean(path)),
            Self::Other => f.write_str("the kernel"),
        }
    }
}

impl Display for Owner {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Thread { tid } => write!(f, "held by thread {tid}"),
            Self::Process { pid, tid } => write!(f, "held by thread {tid} of process {pid}"),
            Self::Parent { pid, tid } => write!(f, "held at the fork by thread {tid} of parent {pid}"),
            Self::Gone { inner_tid } => write!(f, "held by a thread that is gone (its id was {inner_tid})"),
            Self::Unknown => f.write_str("owner unknown"),
        }
    }
}

impl Display for Descriptor {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut is_pending = false;
        match &self.object {
            Object::File { path } | Object::Device { path } => f.write_str(&clean(path))?,
            Object::Terminal { path } => write!(f, "terminal {}", clean(path))?,
            Object::Pipe { path: Some(path), .. } => write!(f, "FIFO {}", clean(path))?,
            Object::Pipe { path: None, .. } => write!(f, "a pipe (fd {})", self.fd)?,
            Object::Unix { path: None, .. } => write!(f, "a Unix socket (fd {})", self.fd)?,
            Object::Unix { path: Some(path), listening, pending, .. } => {
                is_pending = *pending;
                write!(f, "{}Unix socket {}", if *listening { "listening " } else { "" }, clean(path))?;
            }
            Object::Inet { protocol, local, remote, accepted, pending, .. } => {
                is_pending = *pending;
                let protocol = if *protocol == Protocol::Tcp { "TCP" } else { "UDP" };
                match remote {
                    Some(remote) if *accepted => write!(f, "{protocol} connection from {remote} to {local}")?,
                    Some(remote) => write!(f, "{protocol} connection to {remote}")?,
                    None => write!(f, "listening {protocol} socket {local}")?,
                }
            }
            Object::Socket { .. } => write!(f, "a socket (fd {})", self.fd)?,
            Object::Kernel { name } => write!(f, "{} (fd {})", clean(name), self.fd)?,
            Object::Unknown => write!(f, "fd {}", self.fd)?,
        }
        let relation = match (&self.object, self.direction) {
            _ if self.peers.is_empty() => {
                return f.write_str(if is_pending { ", not yet accepted" } else { "" });
            }
            _ if is_pending => "not yet accepted by",
            (Object::Pipe { .. }, Direction::Read) => "written by",
            (Object::Pipe { .. }, Direction::Write) => "read by",
            (Object::Kernel { .. }, _) => "which stands for",
            _ => "whose other end is",
        };
        write!(f, ", {relation} {}", list(&self.peers, 0))
    }
}

/// `train.py:88 in step: loss.item()`, `cuInit (libcuda.so.1)` or `libcuda.so.1+0x1a2b`. With `{:#}`, paths are whole.
impl Display for StackFrame {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let whole = f.alternate();
        let path = |path| clean(if whole { path } else { file_name(path) });
        let place = |file, line: Option<u32>| match line.filter(|&line| line != 0) {
            Some(line) => format!("{}:{line}", path(file)),
            None => path(file).into_owned(),
        };
        match self {
            Self::Python(frame) => {
                write!(f, "{} in {}", place(&frame.file, Some(frame.line)), clean(&frame.function))?;
                frame.text.as_ref().map_or(Ok(()), |text| write!(f, ": {}", clean(text)))
            }
            Self::Native(frame) => {
                match (frame.function.as_deref().map(clean), frame.file.as_deref(), frame.module.as_deref()) {
                    (Some(function), Some(file), _) => {
                        write!(f, "{} in {function}", place(file, frame.line))?
                    }
                    (Some(function), None, Some(module)) => write!(f, "{function} ({})", path(module))?,
                    (Some(function), None, None) => f.write_str(&function)?,
                    (None, _, Some(module)) => write!(f, "{}+{:#x}", path(module), frame.offset)?,
                    (None, _, None) => write!(f, "{:#x}", frame.address)?,
                }
                f.write_str(if frame.inlined && whole { " [inlined]" } else { "" })?;
                f.write_str(if frame.guessed { " [guessed]" } else { "" })
            }
            Self::Other => f.write_str("?"),
        }
    }
}

impl Display for InFlight {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.symbol {
            Some(symbol) => f.write_str(&clean(base_name(symbol))),
            None => write!(f, "somewhere inside {}", self.api.family().title),
        }
    }
}

impl Display for Part {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Threads => "threads",
            Self::Children => "children",
            Self::KernelStacks => "kernel stacks",
            Self::KernelLog => "the kernel log",
            Self::Waits => "system calls",
            Self::Files => "open files",
            Self::Libraries => "libraries",
            Self::Peers => "the other ends of waits",
            Self::NativeStacks => "native stacks",
            Self::PythonStacks => "Python stacks",
            Self::SourceLines => "source lines",
            Self::Other => "other details",
        })
    }
}

impl Display for Reason {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused => f.write_str("permission denied"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Failed { message } => f.write_str(&clean(message)),
            Self::Other => f.write_str("failed"),
        }
    }
}

impl Display for Unread {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.what, self.why)
    }
}
