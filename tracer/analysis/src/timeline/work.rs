//! The work on each stream that has been queued, and not yet proven finished by a synchronise or a query.
//!
//! Probes on the host never see when a kernel really runs, so this can only err on the side of listing too much.

pub(super) mod queues;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::Scope;
use cuspy_format::event::{FunctionId, NameId, Nanos};

/// How much of one stream's work is remembered in full. A real queue blocks its caller long before this.
const MAX_QUEUED: usize = 4096;

/// A stream. The default ones exist once in each context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Key {
    Legacy(Scope),
    PerThread(Scope, u32),
    Created(u64),
}

impl Key {
    #[inline]
    pub fn new(handle: u64, per_thread_default: bool, scope: Scope, tid: u32) -> Self {
        match (handle, per_thread_default) {
            (0, false) | (1, _) => Key::Legacy(scope),
            (0, true) | (2, _) => Key::PerThread(scope, tid),
            _ => Key::Created(handle),
        }
    }
}

/// Something queued on a stream.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// For a wait on an event: the point in another stream that it waits for.
    pub(super) after: Option<Point>,
}

/// All of a stream's work up to a serial number.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Point(pub Key, pub u64);

/// What a synchronise or a query is about.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Wanted(pub(super) Target);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) enum Target {
    Stream(Key),
    Event(u64),
    /// What an OpenCL call waits for: all that is on a queue, and some events. 0 is none.
    Commands(u64, [u64; 4]),
    Scope(Scope),
    Everything,
}

impl Wanted {
    /// All the process's work.
    pub const EVERYTHING: Wanted = Wanted(Target::Everything);
}

/// The work that stands between a wait and its end.
#[derive(Debug, Default)]
pub struct Outstanding<'a> {
    /// Oldest first, without the waits for events.
    pub work: Vec<&'a Work>,
    /// How much older work there is that is no longer remembered.
    pub forgotten: u64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Stream {
    scope: Scope,
    /// Whether it is known to take turns with the legacy default stream.
    blocking: bool,
    destroyed: bool,
    /// The stream on which the capture that it is part of began.
    capture: Option<Key>,
    queue: VecDeque<Work>,
    /// How much has dropped off the front of the queue, and the last of it.
    forgotten: (u64, u64),
}

/// A process's streams and events.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Streams {
    streams: FxHashMap<Key, Stream>,
    events: FxHashMap<u64, Point>,
    serial: u64,
    /// How many kernels, graphs and host functions have been launched.
    pub launches: u64,
    /// The latest of them.
    pub last_launch: Option<Work>,
    /// When a launch was last made, or proven finished.
    pub last_progress: Option<Nanos>,
}

impl Streams {
    /// How many streams are known.
    pub fn count(&self) -> usize {
        self.streams.len()
    }

    /// A number that all work queued from now on exceeds.
    pub(super) fn mark(&self) -> u64 {
        self.serial
    }

    fn stream(&mut self, key: Key, scope: Scope) -> &mut Stream {
        let blocking = !matches!(key, Key::Created(_));
        let new = || Stream {
            scope,
            blocking,
            destroyed: false,
            capture: None,
            queue: VecDeque::new(),
            forgotten: (0, 0),
        };
        self.streams.entry(key).or_insert_with(new)
    }

    pub(super) fn create(&mut self, key: Key, scope: Scope, blocking: bool) {
        self.streams.remove(&key);
        self.stream(key, scope).blocking = blocking;
    }

    /// Its work goes on, so it is kept until that has been waited for.
    pub(super) fn destroy(&mut self, key: Key) {
        self.streams.entry(key).and_modify(|stream| stream.destroyed = true);
        if self.streams.get(&key).is_some_and(|stream| stream.queue.is_empty())
            || self.streams.len() > MAX_QUEUED
        {
            self.streams.remove(&key);
        }
    }

    pub(super) fn destroy_scope(&mut self, scope: Scope) {
        self.streams.retain(|_, stream| stream.scope != scope);
    }

    #[inline]
    pub(super) fn queue(&mut self, key: Key, scope: Scope, mut work: Work) {
        self.serial += 1;
        work.serial = self.serial;
        let stream = match self.streams.get_mut(&key) {
            Some(stream) => stream,
            None => self.stream(key, scope),
        };
        if stream.capture.is_some() {
            return;
        }
        if stream.queue.len() == MAX_QUEUED {
            stream.forgotten =
                (stream.forgotten.0 + 1, stream.queue.pop_front().map_or(0, |work| work.serial));
        }
        stream.queue.push_back(work.clone());
        if work.is_launch {
            self.launches += 1;
            self.last_progress = Some(work.time);
            self.last_launch = Some(work);
        }
    }

    pub(super) fn record_event(&mut self, event: u64, key: Key, mark: u64) {
        self.events.insert(event, Point(key, mark));
    }

    pub(super) fn forget_event(&mut self, event: u64) {
        self.events.remove(&event);
    }

    pub(super) fn wait_for_event(&mut self, key: Key, scope: Scope, event: u64, work: Work) {
        let Some(&point) = self.events.get(&event) else { return };
        let Some(other) = self.streams.get(&point.0) else { return };
        // Waiting for an event of a capture joins that capture.
        if let Some(origin) = other.capture {
            self.stream(key, scope).capture = Some(origin);
        } else if other.queue.front().is_some_and(|oldest| oldest.serial <= point.1) {
            self.queue(key, scope, Work { after: Some(point), ..work });
        }
    }

    /// Drops the waits at the front of a stream that are for finished work.
    pub(super) fn prune(&mut self, key: Key) {
        let oldest = |streams: &Self, key| {
            streams.streams.get(&key)?.queue.front().map(|work| (work.serial, work.after))
        };
        while let Some((_, Some(Point(other, upto)))) = oldest(self, key)
            && oldest(self, other).is_none_or(|(serial, _)| serial > upto)
        {
            self.streams.get_mut(&key).and_then(|stream| stream.queue.pop_front());
        }
    }

    pub(super) fn begin_capture(&mut self, key: Key, scope: Scope) {
        self.stream(key, scope).capture = Some(key);
    }

    pub(super) fn end_capture(&mut self, key: Key) {
        self.streams
            .values_mut()
            .filter(|stream| stream.capture == Some(key))
            .for_each(|stream| stream.capture = None);
    }

    fn points(&self, wanted: Wanted, mark: u64) -> Vec<Point> {
        let streams = |scope: Option<Scope>| {
            let within = self
                .streams
                .iter()
                .filter(move |(_, stream)| scope.is_none_or(|scope| stream.scope == scope));
            within.map(|(&key, _)| Point(key, mark)).collect()
        };
        // An event that was recorded again meanwhile stands for more than was waited for.
        let point = |event: &u64| self.events.get(event).filter(|point| point.1 <= mark).copied();
        match wanted.0 {
            Target::Stream(key) => vec![Point(key, mark)],
            Target::Event(event) => point(&event).into_iter().collect(),
            Target::Commands(queue, events) => {
                events.iter().filter_map(point).chain([Point(Key::Created(queue), mark)]).collect()
            }
            Target::Scope(scope) => streams(Some(scope)),
            Target::Everything => streams(None),
        }
    }

    /// The streams that take turns with `key`: the legacy stream with all blocking ones, and they with it.
    fn partners(&self, key: Key) -> impl Iterator<Item = Key> {
        let own = self.streams.get(&key).filter(|stream| stream.blocking).map(|stream| stream.scope);
        let all_of = if let Key::Legacy(scope) = key { Some(scope) } else { None };
        let blocking = all_of.into_iter().flat_map(move |scope| {
            self.streams
                .iter()
                .filter(move |(_, stream)| stream.blocking && stream.scope == scope)
                .map(|(&key, _)| key)
        });
        blocking.chain(own.map(Key::Legacy)).filter(move |&other| other != key)
    }

    /// A blocking copy that began at `mark` is done. It ran on its stream, and so after those that take turns with it.
    pub(super) fn finish_copy(&mut self, key: Key, mark: u64, time: Nanos) {
        for key in self.partners(key).chain([key]).collect::<Vec<_>>() {
            self.retire(Wanted(Target::Stream(key)), mark, time);
        }
    }

    /// A wait that began at `mark` has succeeded. Says whether that proved any work finished.
    pub(super) fn retire(&mut self, wanted: Wanted, mark: u64, time: Nanos) -> bool {
        let (mut points, mut any) = (self.points(wanted, mark), false);
        while let Some(Point(key, upto)) = points.pop() {
            let Some(stream) = self.streams.get_mut(&key) else { continue };
            let mut newest = None;
            while let Some(work) = stream.queue.pop_front_if(|work| work.serial <= upto) {
                newest = Some(work.serial);
                points.extend(work.after);
                // Copies alone are no progress: a program that thrashes makes many.
                if work.is_launch {
                    self.last_progress = Some(time);
                }
            }
            if stream.forgotten.1 <= upto {
                stream.forgotten = (0, 0);
            }
            let is_spent = stream.destroyed && stream.queue.is_empty();
            if let Some(newest) = newest {
                any = true;
                points.extend(self.partners(key).map(|partner| Point(partner, newest)));
            }
            if is_spent {
                self.streams.remove(&key);
            }
        }
        any
    }

    /// What a wait that began at `mark` may be waiting for.
    pub(super) fn outstanding(&self, wanted: Wanted, mark: u64) -> Outstanding<'_> {
        let (mut points, mut reached) = (self.points(wanted, mark), FxHashMap::<Key, u64>::default());
        if let Target::Stream(key @ Key::Legacy(_)) = wanted.0 {
            points.extend(self.partners(key).map(|partner| Point(partner, mark)));
        }
        let mut outstanding = Outstanding::default();
        while let Some(Point(key, upto)) = points.pop() {
            let (Some(stream), from) = (self.streams.get(&key), reached.get(&key).copied()) else { continue };
            if from >= Some(upto) {
                continue;
            }
            reached.insert(key, upto);
            outstanding.forgotten += if from.is_none() { stream.forgotten.0 } else { 0 };
            let new = stream.queue.iter().filter(|work| Some(work.serial) > from && work.serial <= upto);
            points.extend(new.clone().filter_map(|work| work.after));
            if let Some(newest) = new.clone().next_back() {
                points.extend(self.partners(key).map(|partner| Point(partner, newest.serial)));
            }
            outstanding.work.extend(new.filter(|work| work.after.is_none()));
        }
        outstanding.work.sort_by_key(|work| work.serial);
        outstanding
    }

    /// What a wait that began now would be waiting for.
    pub fn pending(&self, wanted: Wanted) -> Outstanding<'_> {
        self.outstanding(wanted, self.serial)
    }
}
