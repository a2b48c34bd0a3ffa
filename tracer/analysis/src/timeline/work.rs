//! The work on each stream that has been queued, and not yet proven finished by a synchronise or a query.
//!
//! Probes on the host never see when a kernel really runs, so without markers this errs on the side of listing too much.

pub(super) mod graphs;
pub(super) mod markers;
pub(super) mod queues;
mod saving;
mod waits;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;

use rustc_hash::FxHashMap;

use self::graphs::Graphs;
use super::Scope;
use cuspy_format::checkpoint::{StreamKey, StreamPoint, WaitTarget};
use cuspy_format::event::{FunctionId, NameId, Nanos, SiteId};

/// How much of one stream's work is remembered in full. A real queue blocks its caller long before this.
pub(crate) const MAX_QUEUED: usize = 4096;

/// With more streams than this, a stream that is destroyed or falls idle gives up its memory at once.
const MANY_STREAMS: usize = 4096;

/// Something queued on a stream.
#[derive(Clone, Debug)]
pub struct Work {
    /// The call that queued it.
    pub function: FunctionId,
    /// The kernel, if it is a launch.
    pub name: Option<NameId>,
    /// The kernel's, graph's, communicator's or user event's handle.
    pub handle: u64,
    /// The stream, as the call gave it.
    pub stream: u64,
    /// When it was queued.
    pub time: Nanos,
    /// Whether it is a kernel, a graph, a host function or a collective, rather than a copy or a wait.
    pub is_launch: bool,
    /// Its place among all the process's work.
    pub serial: u64,
    /// Where it was queued, if that is known.
    pub site: Option<SiteId>,
    /// For a wait on an event: the point in another stream that it waits for.
    pub(super) after: Option<StreamPoint>,
    /// The thread that queued it, and when that call began.
    pub(super) tid: u32,
    pub(super) began: Nanos,
    /// If a marker shows it to be its stream's first unfinished work: since when it has been that.
    pub(super) first_since: Option<Nanos>,
}

/// What a synchronise or a query is about.
#[derive(Clone, Copy, Debug)]
pub struct Wanted(pub(super) WaitTarget);

impl Wanted {
    /// All the process's work.
    pub const EVERYTHING: Wanted = Wanted(WaitTarget::Everything);
}

/// The work that stands between a wait and its end.
#[derive(Debug, Default)]
pub struct Outstanding<'a> {
    /// Oldest first, without the waits for events.
    pub work: Vec<&'a Work>,
    /// How much older work there is that is no longer remembered.
    pub forgotten: u64,
}

/// Work that is only counted.
#[derive(Clone, Copy, Debug, Default)]
struct Forgotten {
    count: u64,
    last_serial: u64,
}

impl Forgotten {
    fn add(&mut self, count: u64, last_serial: u64) {
        *self = Forgotten {
            count: self.count.saturating_add(count),
            last_serial: self.last_serial.max(last_serial),
        };
    }
}

#[derive(Debug)]
struct Stream {
    scope: Scope,
    /// Whether it is known to synchronise implicitly with the legacy default stream.
    blocking: bool,
    /// When its creation returned, or 0 if that was not seen.
    created: Nanos,
    destroyed: bool,
    /// The stream on which the graph capture that it is part of began.
    capture: Option<StreamKey>,
    queue: VecDeque<Work>,
    /// What has dropped off the front of the queue.
    forgotten: Forgotten,
    /// No work up to this serial number is among what is forgotten.
    finished_up_to: u64,
    /// Whether it is in [`Index::busy`].
    is_indexed: Derived<bool>,
}

impl Stream {
    fn new(scope: Scope, blocking: bool, created: Nanos) -> Self {
        let (queue, forgotten, finished_up_to, is_indexed) = Default::default();
        Stream {
            scope,
            blocking,
            created,
            destroyed: false,
            capture: None,
            queue,
            forgotten,
            finished_up_to,
            is_indexed,
        }
    }

    fn index_entry(&self, key: StreamKey) -> BusyStream {
        BusyStream { scope: self.scope, blocking: self.blocking, key }
    }

    fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.forgotten.count == 0
    }

    /// Whether some work with this serial number or a lower one may be unfinished.
    fn has_work_up_to(&self, serial: u64) -> bool {
        self.forgotten.count > 0 && serial > self.finished_up_to
            || self.queue.front().is_some_and(|oldest| oldest.serial <= serial)
    }

    fn last_serial(&self) -> u64 {
        self.queue.back().map_or(self.forgotten.last_serial, |work| work.serial)
    }

    fn forget_oldest(&mut self, count: usize) {
        if let Some(oldest) = self.queue.front().filter(|_| self.forgotten.count == 0) {
            self.finished_up_to = oldest.serial.saturating_sub(1);
        }
        self.queue.drain(..count).for_each(|work| self.forgotten.add(1, work.serial));
    }
}

/// Ordered so that a context's streams, and its blocking ones, are each one range.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct BusyStream {
    scope: Scope,
    blocking: bool,
    key: StreamKey,
}

/// Spares each call a visit to every stream, of which a program may leave tens of thousands behind.
#[derive(Default)]
struct Index {
    /// Every stream that has work. One that falls idle stays until a wait for many streams comes across it, so that
    /// a loop on one stream never changes this set.
    busy: BTreeSet<BusyStream>,
    /// The streams that are part of a capture.
    capturing: Vec<StreamKey>,
    /// The stream that was last given work.
    latest: Option<StreamKey>,
    /// Reused by each wait.
    points: Vec<StreamPoint>,
}

/// State that follows from the rest, or only saves time. It is not printed and not stored.
#[derive(Default)]
struct Derived<T>(T);

impl<T> fmt::Debug for Derived<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// A process's streams and events.
#[derive(Debug, Default)]
pub struct Streams {
    streams: FxHashMap<StreamKey, Stream>,
    events: FxHashMap<u64, StreamPoint>,
    /// For each context, the work of the streams that were dropped to save memory.
    forgotten: BTreeMap<Scope, Forgotten>,
    index: Derived<Index>,
    serial: u64,
    /// How many kernels, graphs and host functions have been launched.
    pub launches: u64,
    /// The latest of them.
    pub last_launch: Option<Work>,
    /// When a launch was last made, or proven finished.
    pub last_progress: Option<Nanos>,
    /// Why `--device-progress` has been turned off for the process, if it has.
    pub markers_off: Option<String>,
    /// What has been captured.
    pub graphs: Graphs,
}

impl Streams {
    /// How many streams are known.
    pub fn count(&self) -> usize {
        self.streams.len()
    }

    #[cfg(test)]
    pub(super) fn indexed_count(&self) -> usize {
        self.index.0.busy.len()
    }

    /// How much work is remembered in full.
    pub(super) fn work_count(&self) -> usize {
        self.streams.values().map(|stream| stream.queue.len()).sum()
    }

    /// Whether all the work that was seen has been proven finished.
    pub fn are_idle(&self) -> bool {
        const MAX_VISITED: usize = 64;
        let busy = &self.index.0.busy;
        self.forgotten.is_empty()
            && busy.len() <= MAX_VISITED
            && busy.iter().all(|busy| self.streams.get(&busy.key).is_none_or(Stream::is_idle))
    }

    /// A number that all work queued from now on exceeds.
    pub(super) fn mark(&self) -> u64 {
        self.serial
    }

    /// A stream whose creation was not seen is assumed not to block, which proves the least.
    fn stream(streams: &mut FxHashMap<StreamKey, Stream>, key: StreamKey, scope: Scope) -> &mut Stream {
        streams.entry(key).or_insert_with(|| Stream::new(scope, !matches!(key, StreamKey::Created(_)), 0))
    }

    fn remove(&mut self, key: StreamKey) -> Option<Stream> {
        let stream = self.streams.remove(&key)?;
        self.index.0.busy.remove(&stream.index_entry(key));
        Some(stream)
    }

    /// Drops a stream, and keeps a count of its work.
    fn forget(&mut self, key: StreamKey) {
        if let Some(stream) = self.remove(key).filter(|stream| !stream.is_idle()) {
            let count = stream.forgotten.count.saturating_add(stream.queue.len() as u64);
            self.forgotten.entry(stream.scope).or_default().add(count, stream.last_serial());
        }
    }

    /// Drops half of the streams: first the idle ones, and then those with the oldest work.
    pub(super) fn forget_half(&mut self) {
        let droppable = self.streams.iter().filter(|(_, stream)| stream.capture.is_none());
        let mut keys: Vec<_> =
            droppable.map(|(&key, stream)| (stream.last_serial(), stream.created, key)).collect();
        keys.sort_unstable();
        keys[..keys.len() / 2].iter().for_each(|&(.., key)| self.forget(key));
        self.streams.shrink_to_fit();
    }

    /// Keeps only a count of the older half of each stream's work.
    pub(super) fn forget_older_work(&mut self) {
        for stream in self.streams.values_mut() {
            stream.forget_oldest(stream.queue.len() / 2);
            stream.queue.shrink_to_fit();
        }
    }

    pub(super) fn create(&mut self, key: StreamKey, scope: Scope, blocking: bool, time: Nanos) {
        self.remove(key);
        self.streams.insert(key, Stream::new(scope, blocking, time));
    }

    /// The stream's work goes on, so the stream is kept until that has been waited for. `began` is when the call did:
    /// another thread may have been given the same handle since.
    pub(super) fn destroy(&mut self, key: StreamKey, began: Nanos) {
        let is_crowded = self.streams.len() > MANY_STREAMS;
        let Some(stream) = self.streams.get_mut(&key).filter(|stream| stream.created <= began) else {
            return;
        };
        stream.destroyed = true;
        if stream.queue.is_empty() || is_crowded {
            self.forget(key);
        }
    }

    pub(super) fn destroy_scope(&mut self, scope: Scope) {
        self.streams.retain(|_, stream| stream.scope != scope);
        self.index.0.busy.retain(|stream| stream.scope != scope);
        self.forgotten.remove(&scope);
    }

    #[inline]
    pub(super) fn queue(&mut self, key: StreamKey, scope: Scope, mut work: Work) {
        self.serial += 1;
        work.serial = self.serial;
        let stream = match self.streams.get_mut(&key) {
            Some(stream) => stream,
            None => Self::stream(&mut self.streams, key, scope),
        };
        if let Some(origin) = stream.capture {
            return self.graphs.add(origin, &work);
        }
        if !std::mem::replace(&mut stream.is_indexed.0, true) {
            self.index.0.busy.insert(stream.index_entry(key));
        }
        self.index.0.latest = Some(key);
        if stream.queue.len() >= MAX_QUEUED {
            stream.forget_oldest(1);
        }
        stream.queue.push_back(work.clone());
        if work.is_launch {
            self.launches += 1;
            self.last_progress = Some(work.time);
            self.last_launch = Some(work);
        }
    }

    pub(super) fn record_event(&mut self, event: u64, key: StreamKey, mark: u64) {
        self.events.insert(event, StreamPoint(key, mark));
    }

    pub(super) fn forget_event(&mut self, event: u64) {
        self.events.remove(&event);
    }

    /// `mark` is from when the call began. A later recording belongs to a new event that was given the same handle.
    pub(super) fn destroy_event(&mut self, event: u64, mark: u64) {
        if self.events.get(&event).is_some_and(|point| point.1 <= mark) {
            self.forget_event(event);
        }
    }

    pub(super) fn wait_for_event(&mut self, key: StreamKey, scope: Scope, event: u64, work: Work) {
        let Some(&point) = self.events.get(&event) else { return };
        let Some(other) = self.streams.get(&point.0) else { return };
        // Waiting for an event of a capture joins that capture.
        if let Some(origin) = other.capture {
            self.join_capture(key, scope, origin);
        } else if other.has_work_up_to(point.1) {
            self.queue(key, scope, Work { after: Some(point), ..work });
        }
    }

    /// Drops the waits at the front of a stream that are for finished work.
    pub(super) fn prune(&mut self, key: StreamKey) {
        while let Some(StreamPoint(other, upto)) =
            self.streams.get(&key).and_then(|stream| stream.queue.front()?.after)
            && !self.streams.get(&other).is_some_and(|other| other.has_work_up_to(upto))
        {
            self.streams.get_mut(&key).and_then(|stream| stream.queue.pop_front());
        }
    }

    /// The stream becomes part of the graph capture that began on `origin`, which may be itself.
    pub(super) fn join_capture(&mut self, key: StreamKey, scope: Scope, origin: StreamKey) {
        if Self::stream(&mut self.streams, key, scope).capture.replace(origin).is_none() {
            self.index.0.capturing.push(key);
        }
    }

    pub(super) fn end_capture(&mut self, origin: StreamKey, graph: Option<u64>) {
        self.graphs.end(origin, graph);
        self.index.0.capturing.retain(|key| {
            self.streams.get_mut(key).is_some_and(|stream| {
                stream.capture.take_if(|capture| *capture == origin);
                stream.capture.is_some()
            })
        });
    }
}
