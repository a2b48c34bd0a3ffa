//! What Python's objects say about its threads. Nothing is read that the program stored, except the threads' names.

use super::heap::{HEADER, Heap};

/// The object that a thread waits on is named within this many words of the top of its native stack.
const STACK_WORDS: u64 = 160;
/// From 3.13, a thread that joins another waits on a field within this many bytes of the other's handle.
const HANDLE_BYTES: u64 = 128;
const MAX_THREADS: usize = 1024;

/// What a sleeping thread waits on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Awaited {
    /// A `threading.Lock`.
    Lock,
    /// A `threading.RLock`.
    RecursiveLock {
        /// The owner's id in its own PID namespace, or none if the interpreter has no such thread.
        owner: Option<u32>,
    },
    /// A `queue.SimpleQueue`.
    SimpleQueue,
    /// A lock or a semaphore of `multiprocessing`.
    SharedLock,
    /// The end of a thread.
    Thread {
        /// That thread's id in its own PID namespace.
        inner_tid: u32,
    },
}

/// The dictionaries of the modules that are looked into. They do not move once they exist.
#[derive(Clone, Copy, Default)]
pub(super) struct Modules {
    sys: Option<u64>,
    threading: Option<u64>,
}

impl Modules {
    /// `imported` is where the interpreter keeps `sys.modules`.
    pub fn find(&mut self, heap: &Heap, imported: u64) {
        if self.threading.is_none() {
            let modules = heap.word(imported, 0).and_then(|dict| heap.items(dict)).unwrap_or_default();
            [self.sys, self.threading] =
                heap.lookup(&modules, ["sys", "threading"]).map(|module| heap.word(module?, HEADER));
        }
    }
}

/// A `threading.Thread`.
struct NamedThread {
    inner_tid: u32,
    name: String,
    is_daemon: bool,
    /// What `join` waits on: a semaphore, or from 3.13 the thread's handle.
    end: Option<u64>,
}

/// One reading of the interpreter's objects.
pub struct Objects<'a> {
    heap: Heap<'a>,
    modules: Modules,
    idents: &'a [(u64, Option<u32>)],
    threads: Vec<NamedThread>,
}

impl<'a> Objects<'a> {
    pub(super) fn read(heap: Heap<'a>, modules: Modules, idents: &'a [(u64, Option<u32>)]) -> Self {
        let mut objects = Objects { heap, modules, idents, threads: Vec::new() };
        let active =
            modules.threading.and_then(|dict| heap.items(heap.lookup(&heap.items(dict)?, ["_active"])[0]?));
        let active = active.into_iter().flatten().take(MAX_THREADS);
        objects.threads = active.filter_map(|(ident, thread)| objects.named_thread(ident, thread)).collect();
        objects
    }

    fn named_thread(&self, ident: u64, thread: u64) -> Option<NamedThread> {
        let heap = &self.heap;
        let end = match heap.minor {
            ..13 => "_tstate_lock",
            13 => "_handle",
            _ => "_os_thread_handle",
        };
        let ident = heap.number(ident)?;
        let [name, is_daemon, end] = heap.lookup(&heap.attributes(thread)?, ["_name", "_daemonic", end]);
        Some(NamedThread {
            inner_tid: self.idents.iter().find(|(known, _)| *known == ident)?.1?,
            name: heap.string(name?)?,
            is_daemon: heap.number(is_daemon?) == Some(1),
            end: end.and_then(|object| heap.word(object, HEADER)).filter(|&end| end != 0),
        })
    }

    /// Whether the thread runs Python, in a version whose objects can be read.
    pub fn knows(&self, inner_tid: u32) -> bool {
        self.modules.sys.is_some() && self.idents.iter().any(|(_, tid)| *tid == Some(inner_tid))
    }

    /// A thread's name in `threading`, and whether the thread is a daemon.
    pub fn thread(&self, inner_tid: u32) -> Option<(&str, bool)> {
        self.threads.iter().find(|it| it.inner_tid == inner_tid).map(|it| (it.name.as_str(), it.is_daemon))
    }

    /// The object behind the `futex` on which a thread sleeps, given the thread's stack pointer.
    ///
    /// The C functions that wait keep the object's address, so it is among the words at the top of the stack. Up to
    /// 3.12 the object's first field points to the futex. Later versions park the thread on that field's own address.
    pub fn awaited(&self, futex: u64, stack_pointer: u64) -> Option<Awaited> {
        let heap = &self.heap;
        let joined = |is_end: &dyn Fn(u64) -> bool| {
            let thread = self.threads.iter().find(|thread| thread.end.is_some_and(is_end))?;
            Some(Awaited::Thread { inner_tid: thread.inner_tid })
        };
        let by_semaphore = |word| (heap.word(word, HEADER)? == futex).then(|| self.lock(word))?;
        let by_field = |word: u64| {
            joined(&|handle| word.wrapping_sub(handle) < HANDLE_BYTES)
                .or_else(|| self.lock(word.checked_sub(HEADER)?))
        };
        let words = heap.words(stack_pointer, 0, STACK_WORDS)?;
        joined(&|end| end == futex)
            .or_else(|| words.iter().copied().find_map(by_semaphore))
            .or_else(|| words.iter().copied().filter(|_| heap.minor >= 13).find_map(by_field))
    }

    fn lock(&self, object: u64) -> Option<Awaited> {
        Some(match self.heap.type_name(object)?.as_str() {
            "_thread.lock" => Awaited::Lock,
            "_queue.SimpleQueue" => Awaited::SimpleQueue,
            "_multiprocessing.SemLock" => Awaited::SharedLock,
            "_thread.RLock" => match self.heap.word(object, HEADER + 8)? {
                // The lock has just been released.
                0 => Awaited::Lock,
                ident => match self.idents.iter().find(|(known, _)| *known == ident) {
                    Some((_, owner)) => Awaited::RecursiveLock { owner: Some((*owner)?) },
                    None => Awaited::RecursiveLock { owner: None },
                },
            },
            _ => return None,
        })
    }

    /// The type of the last exception that the interpreter printed because nothing caught it.
    pub fn uncaught_exception(&self) -> Option<String> {
        let [exception] = self.heap.lookup(&self.heap.items(self.modules.sys?)?, ["last_value"]);
        self.heap.type_name(exception?)
    }
}
