//! What OpenCL's calls do to the ledger and the streams.
//!
//! A queue is a stream. Whatever can finish by itself has a stream of its own, under its event's handle: a user
//! event, which is work until it is set, and a command on a queue that runs out of order.

use std::collections::hash_map::Entry;

use cuspy_format::catalogue::{Args, MemoryKind, Op, Role};
use cuspy_format::checkpoint::{self as stored, MemoryView, StreamKey, WaitTarget};
use rustc_hash::{FxHashMap, FxHashSet};

use super::checkpoint::Checkpointed;
use super::effects::{is_activity, work_of};
use super::thread::Marks;
use super::{Call, Process, Scope, Wanted, Work};
use crate::MILLISECOND;
use cuspy_format::event::{Function, Nanos, SiteId};

/// OpenCL's devices have no numbers, and no CUDA call waits for their work or frees their memory.
const SCOPE: Scope = Scope { device: None, context: u64::MAX };
const OUT_OF_ORDER: u64 = 1;
const HOST_TO_DEVICE: u64 = 1;

/// A process's OpenCL objects, as far as the ledger and the streams do not hold them.
#[derive(Debug, Default)]
pub struct OpenCl {
    /// Whether it has done more with OpenCL than to list the devices.
    pub is_used: bool,
    out_of_order: FxHashSet<u64>,
    /// The memory objects that are no block of the ledger.
    views: FxHashMap<u64, MemoryView>,
    /// How many references an event has besides its first.
    retained_events: FxHashMap<u64, u64>,
    /// Who created each user event that is yet to be set.
    unset: FxHashMap<u64, Option<SiteId>>,
}

impl OpenCl {
    /// Who created a user event that is yet to be set.
    pub fn creator_of(&self, event: u64) -> Option<SiteId> {
        *self.unset.get(&event)?
    }

    /// What has finished when a call that waits returns.
    pub(super) fn target(&self, function: &Function, args: &Args) -> WaitTarget {
        let value = |role| function.arg(args, role).unwrap_or(0);
        let queue = value(Role::Stream);
        let follows_queue = function.op == Op::SyncStream || !self.out_of_order.contains(&queue);
        match function.op {
            Op::QueryEvent => WaitTarget::Event(value(Role::Event)),
            _ => WaitTarget::Commands(if follows_queue { queue } else { 0 }, Role::AFTER.map(value)),
        }
    }
}

impl Process {
    /// Follows a call that succeeded, or whose return is never probed. Says whether it achieved something.
    pub(super) fn follow_opencl(&mut self, call: &Call, function: &Function, marks: Marks) -> bool {
        let value = |role| function.arg(&call.args, role).unwrap_or(0);
        let (time, address, event) = (call.end, value(Role::Address), value(Role::Event));
        match function.op {
            Op::Allocate(kind) if value(Role::Parent) == 0 => {
                self.opencl.views.remove(&address);
                self.allocate(call, function, kind, SCOPE);
            }
            Op::Allocate(_) | Op::ViewMemory => {
                let parent = Some(value(Role::Parent)).filter(|&parent| parent != 0);
                parent.into_iter().for_each(|parent| self.retain_memory(parent));
                self.opencl.views.insert(address, MemoryView { parent, references: 1 });
            }
            Op::RetainMemory => self.retain_memory(address),
            // A free that is queued with a callback leaves the freeing to that.
            Op::Free(kind) if address != 0 && value(Role::Callback) == 0 => {
                self.release_memory(kind, address, marks.block, time);
            }
            Op::CreateStream => {
                let queue = value(Role::Stream);
                self.streams.create(StreamKey::Created(queue), SCOPE, false, time);
                self.opencl.out_of_order.remove(&queue);
                if value(Role::Flags) & OUT_OF_ORDER != 0 {
                    self.opencl.out_of_order.insert(queue);
                }
            }
            // If the queue has other references, its next command creates the stream again.
            Op::DestroyStream => self.streams.destroy(StreamKey::Created(value(Role::Stream)), call.start),
            Op::CreateUserEvent if event != 0 => {
                self.queue_apart(event, &[], Work { handle: event, ..work_of(call, function) });
                self.opencl.unset.insert(event, call.site);
            }
            Op::SetUserEvent if self.opencl.unset.remove(&event).is_some() => {
                self.streams.retire(Wanted(WaitTarget::Stream(StreamKey::Created(event))), marks.work, time);
            }
            Op::RetainEvent => *self.opencl.retained_events.entry(event).or_default() += 1,
            Op::DestroyEvent => self.release_event(event),
            Op::SyncStream | Op::SyncEvent => {
                let is_partly_known = value(Role::Waits) > Role::AFTER.len() as u64;
                let may_have_waited =
                    time - call.start >= MILLISECOND || self.predates_trace() || self.has_losses;
                let wanted = self.wanted(call.tid, function, &call.args);
                return self.streams.retire(wanted, marks.work, time) || may_have_waited || is_partly_known;
            }
            Op::QueryEvent => return self.query_event(call, function, marks.work),
            _ => {}
        }
        if value(Role::Stream) != 0
            && !matches!(function.op, Op::CreateStream | Op::DestroyStream | Op::Other)
        {
            self.enqueue(call, function, marks.work);
        }
        self.has_initialised |= is_activity(function.op);
        is_activity(function.op)
    }

    fn enqueue(&mut self, call: &Call, function: &Function, mark: u64) {
        let value = |role| function.arg(&call.args, role).unwrap_or(0);
        let (queue, event, work) = (value(Role::Stream), value(Role::Event), work_of(call, function));
        let (key, after) = (StreamKey::Created(queue), Role::AFTER.map(value));
        if work.is_launch {
            self.end_memory_pressure();
        } else if matches!(function.op, Op::Copy(_) | Op::Memset(_)) {
            self.struggle.copied = self.struggle.copied.saturating_add(value(Role::Bytes));
        }
        // A blocking write may return once it has taken a copy of the data, and so proves nothing.
        if value(Role::IsBlocking) != 0 && value(Role::Direction) != HOST_TO_DEVICE {
            self.streams.retire(self.wanted(call.tid, function, &call.args), mark, call.end);
            return self.streams.forget_event(event);
        }
        let follows_all = function.op == Op::Marker && value(Role::Waits) == 0;
        if event != 0 && !follows_all && self.opencl.out_of_order.contains(&queue) {
            self.queue_apart(event, &after, work.clone());
            self.streams.prune(key);
            self.streams.wait_for_event(key, SCOPE, event, Work { is_launch: false, ..work });
        } else {
            self.queue_after(key, event, &after, work);
        }
    }

    /// `event` is 0 if the program did not ask for one.
    fn queue_after(&mut self, key: StreamKey, event: u64, after: &[u64], work: Work) {
        for &earlier in after.iter().filter(|&&earlier| earlier != 0) {
            self.streams.wait_for_event(key, SCOPE, earlier, Work { is_launch: false, ..work.clone() });
        }
        self.streams.queue(key, SCOPE, work);
        if event != 0 {
            self.streams.record_event(event, key, self.streams.mark());
        }
    }

    /// Gives work a stream of its own, which goes when that is finished.
    fn queue_apart(&mut self, event: u64, after: &[u64], work: Work) {
        let key = StreamKey::Created(event);
        self.streams.create(key, SCOPE, false, 0);
        self.queue_after(key, event, after, work);
        self.streams.destroy(key, 0);
    }

    fn query_event(&mut self, call: &Call, function: &Function, mark: u64) -> bool {
        let Some(status) = function.arg(&call.args, Role::Status) else { return false };
        if status.cast_signed() > 0 {
            self.note_poll(call, function);
            return false;
        }
        let event = |args| function.arg(args, Role::Event);
        let poll = self.threads[&call.tid].poll.as_ref();
        let was_waiting =
            poll.is_some_and(|poll| poll.function == function.id && event(&poll.args) == event(&call.args));
        self.streams.retire(self.wanted(call.tid, function, &call.args), mark, call.end) || was_waiting
    }

    fn release_event(&mut self, event: u64) {
        match self.opencl.retained_events.remove(&event) {
            None => self.streams.forget_event(event),
            Some(0 | 1) => {}
            Some(count) => drop(self.opencl.retained_events.insert(event, count - 1)),
        }
    }

    fn retain_memory(&mut self, handle: u64) {
        if self.opencl.views.contains_key(&handle) || !self.ledger.retain(MemoryKind::Buffer, handle) {
            self.opencl
                .views
                .entry(handle)
                .or_insert(MemoryView { parent: None, references: 0 })
                .references += 1;
        }
    }

    fn release_memory(&mut self, kind: MemoryKind, mut handle: u64, mark: u64, time: Nanos) {
        while let Entry::Occupied(mut view) = self.opencl.views.entry(handle) {
            view.get_mut().references = view.get().references.saturating_sub(1);
            let parent = (view.get().references == 0).then(|| view.remove().parent).flatten();
            let Some(parent) = parent else { return };
            handle = parent;
        }
        let held = self.ledger.held();
        self.ledger.free(kind, handle, mark, time);
        // Dropping one of several references frees nothing.
        if self.ledger.held() != held {
            self.memory_pressure(time).frees += 1;
        }
    }
}

impl Checkpointed for OpenCl {
    type Stored = stored::OpenCl;

    fn save(&self) -> Self::Stored {
        let Self { is_used, out_of_order, views, retained_events, unset } = self;
        stored::OpenCl {
            is_used: *is_used,
            out_of_order: out_of_order.iter().copied().collect(),
            views: views.iter().map(|(&key, &value)| (key, value)).collect(),
            retained_events: retained_events.iter().map(|(&key, &value)| (key, value)).collect(),
            unset: unset.iter().map(|(&key, &value)| (key, value)).collect(),
        }
    }

    fn restore(saved: Self::Stored) -> Self {
        let stored::OpenCl { is_used, out_of_order, views, retained_events, unset } = saved;
        Self {
            is_used,
            out_of_order: out_of_order.into_iter().collect(),
            views: views.into_iter().collect(),
            retained_events: retained_events.into_iter().collect(),
            unset: unset.into_iter().collect(),
        }
    }
}
