//! What a sleeping thread waits for, and who could end the wait.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::Peer;
use crate::file::unknown::or_default;
use crate::is_default;

/// A system call in progress.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    /// Its name.
    pub syscall: String,
    /// Whether its arguments hold a timeout. A socket's own timeout does not show.
    #[serde(skip_serializing_if = "is_default")]
    pub timed: bool,
    /// What its arguments refer to.
    #[serde(deserialize_with = "or_default")]
    pub on: WaitOn,
}

/// What a system call waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum WaitOn {
    /// A glibc `pthread_mutex_t`, whose layout was checked and read the same twice.
    Mutex {
        /// Where it is.
        address: u64,
        /// The variable that holds it.
        #[serde(default, skip_serializing_if = "is_default")]
        symbol: Option<String>,
        /// Who holds it.
        #[serde(default)]
        owner: Owner,
    },
    /// Any other futex.
    Futex {
        /// Where its word is.
        address: u64,
        /// The variable that holds it.
        #[serde(default, skip_serializing_if = "is_default")]
        symbol: Option<String>,
        /// What it is part of. Without a stack, only a join is recognised.
        #[serde(default, skip_serializing_if = "is_default")]
        role: FutexKind,
    },
    /// Python's global interpreter lock. Without stacks, this shows as a timed `Futex` in the lock's addresses.
    Gil,
    /// Any of these descriptors.
    Descriptors {
        /// At most 64 of them.
        #[serde(default)]
        descriptors: Vec<Descriptor>,
        /// How many more there are.
        #[serde(default, skip_serializing_if = "is_default")]
        more: u32,
    },
    /// Any of these children: to end or, after `vfork`, to call `exec`.
    Child {
        /// Their ids. [`super::Snapshot::children`] has the rest.
        #[serde(default)]
        pids: Vec<u32>,
    },
    /// A lock on a file.
    FileLock {
        /// The file.
        path: String,
        /// Which call took it.
        lock: LockKind,
        /// The processes that hold a lock in the way.
        #[serde(default, skip_serializing_if = "is_default")]
        holders: Vec<Peer>,
    },
    /// Time to pass.
    Sleep,
    /// A signal.
    Signal,
    /// A call that takes a path.
    Path {
        /// The path, made absolute where possible.
        path: String,
    },
    /// Something else.
    #[default]
    #[serde(other)]
    Other,
}

/// Who holds a mutex.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Owner {
    /// A living thread of this process, perhaps the waiter itself.
    Thread {
        /// Its id.
        tid: u32,
    },
    /// A thread of another process that shares the mutex's memory.
    Process {
        /// The process.
        pid: u32,
        /// Its thread.
        tid: u32,
    },
    /// A thread of the parent, which held it during `fork`. Nothing will unlock this copy.
    Parent {
        /// The parent.
        pid: u32,
        /// Its thread.
        tid: u32,
    },
    /// No thread of this process or its parent: the owner ended, or was left behind by an earlier `fork`.
    Gone {
        /// The id that the mutex records, in the process's own PID namespace.
        inner_tid: u32,
    },
    /// It cannot be told.
    #[default]
    #[serde(other)]
    Unknown,
}

/// What a futex is part of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum FutexKind {
    /// A condition variable.
    Condition,
    /// A semaphore, which is also what Python's locks are made of.
    Semaphore,
    /// A read-write lock.
    ReadWriteLock,
    /// A barrier.
    Barrier,
    /// A lock whose owner is unknown, such as one inside the C library.
    Lock,
    /// The end of another thread.
    Join {
        /// That thread.
        tid: u32,
    },
    /// It cannot be told.
    #[default]
    #[serde(other)]
    Unknown,
}

/// The families of file lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LockKind {
    /// `flock`.
    Flock,
    /// `fcntl` with `F_SETLKW`, or `lockf`.
    Posix,
    /// `fcntl` with `F_OFD_SETLKW`.
    OpenFile,
}

/// A descriptor that a thread waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Descriptor {
    /// Its number.
    pub fd: u32,
    /// What the thread wants of it.
    pub direction: Direction,
    /// What it refers to.
    #[serde(deserialize_with = "or_default")]
    pub object: Object,
    /// The processes at the other end of a pipe or a socket, which may include this one.
    /// Read with [`super::Detail::Stacks`] only.
    #[serde(skip_serializing_if = "is_default")]
    pub peers: Vec<Peer>,
}

/// What a thread wants of a descriptor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// Data, or a new connection.
    Read,
    /// Room for data, or a connection to be made.
    Write,
    /// Whichever comes first.
    Either,
    /// Neither, as in an `ioctl`.
    #[default]
    #[serde(other)]
    Other,
}

/// The transport of an Internet socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// TCP.
    Tcp,
    /// UDP.
    Udp,
}

/// What a descriptor refers to. Paths are as the process sees them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Object {
    /// A file or a folder.
    File {
        /// Its path.
        path: String,
    },
    /// A device other than a terminal.
    Device {
        /// Its path.
        path: String,
    },
    /// A terminal.
    Terminal {
        /// Its path.
        path: String,
    },
    /// A pipe or a FIFO.
    Pipe {
        /// Its inode, the same at both ends.
        inode: u64,
        /// A FIFO's path.
        #[serde(default, skip_serializing_if = "is_default")]
        path: Option<String>,
    },
    /// A Unix socket.
    Unix {
        /// Its own name or else its peer's. An abstract one begins with `@`.
        #[serde(default, skip_serializing_if = "is_default")]
        path: Option<String>,
        /// Whether it awaits connections, or is a named datagram socket with no peer.
        #[serde(default, skip_serializing_if = "is_default")]
        listening: bool,
        /// Whether this is the server's end of a connection.
        #[serde(default, skip_serializing_if = "is_default")]
        accepted: bool,
        /// Whether the server has yet to accept the connection. The peers are then those that listen.
        #[serde(default, skip_serializing_if = "is_default")]
        pending: bool,
    },
    /// A TCP or UDP socket.
    Inet {
        /// Which of the two.
        protocol: Protocol,
        /// This end.
        local: SocketAddr,
        /// The other end.
        #[serde(default, skip_serializing_if = "is_default")]
        remote: Option<SocketAddr>,
        /// Whether it awaits connections, or is a UDP socket with no peer.
        #[serde(default, skip_serializing_if = "is_default")]
        listening: bool,
        /// Whether it was accepted from one of the process's own listeners.
        #[serde(default, skip_serializing_if = "is_default")]
        accepted: bool,
        /// Whether the handshake is unfinished, or a local server has yet to accept the connection.
        #[serde(default, skip_serializing_if = "is_default")]
        pending: bool,
    },
    /// A socket of another family, or any socket in a snapshot of counters.
    Socket {
        /// Its inode.
        inode: u64,
    },
    /// A kernel object with no path.
    Kernel {
        /// `eventfd`, `timerfd`, `inotify` and so on.
        name: String,
    },
    /// It could not be read.
    #[default]
    #[serde(other)]
    Unknown,
}
